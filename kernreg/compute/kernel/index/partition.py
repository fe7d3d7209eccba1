"""Sorting rows into leaves of neighbours, and leaves into regions, by a k-d tree's splits."""

import numpy as np

from kernreg.compute.jit import compiled, inner
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.prefetch import prefetch
from kernreg.compute.simd import LANES
from kernreg.compute.threads import run_chunks

LEAF, REGION = 1, 2  # marks on the first row of each

_WHOLE = 1 << 16  # a node of at most so many rows is finished in one call
_REGION_ROWS = LANES * LANES * 7 // 8  # leaves are not all full
_EVEN_ROWS = 16 * LANES  # below this, cut at multiples of LANES, so that leaves are full
_SAMPLE = 48


def sort_into_leaves(
    points: np.ndarray, heads: np.ndarray, space: Space, weights: np.ndarray, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The order of `heads` that makes neighbours adjacent, and the mark of each position."""
    n = len(heads)
    order, keys, marks = np.arange(n), np.empty(n, np.float32), np.zeros(n, np.uint8)
    nodes = [(0, n)]
    while nodes:
        cuts = run_chunks(
            lambda node: _split(points, heads, space, weights, order, keys, marks, *node),
            nodes,
            n_jobs,
        )
        nodes = [
            half
            for (start, stop), cut in zip(nodes, cuts, strict=True)
            if cut
            for half in ((start, cut), (cut, stop))
        ]
    return order, marks


@compiled
def _split(
    points: np.ndarray,
    heads: np.ndarray,
    space: Space,
    weights: np.ndarray,
    order: np.ndarray,
    keys: np.ndarray,
    marks: np.ndarray,
    start: int,
    stop: int,
) -> int:
    """Cut a large node once and return where, or a small one down to its leaves and return 0."""
    spreads = np.empty(len(weights))
    waiting = np.empty((min(stop - start, _WHOLE) + 2, 3), np.int64)
    waiting[0, 0], waiting[0, 1], waiting[0, 2] = start, stop, 0
    depth = 1
    while depth:
        depth -= 1
        low, high, in_region = waiting[depth, 0], waiting[depth, 1], waiting[depth, 2]
        if not in_region and high - low <= _REGION_ROWS:
            marks[low], in_region = REGION, 1
        if high - low <= LANES:
            marks[low] = max(marks[low], LEAF)
            continue
        p = _widest(points, heads, space, weights, order, low, high, spreads)
        column, centre = space.order[p], space.centre[p]
        per_unit = space.per_unit[p] if p < space.numeric else 1.0
        for i in range(low, high):
            prefetch(points, heads[order[min(i + 24, high - 1)]] * len(weights) + column)
            x = points[heads[order[i]], column]
            keys[i] = (x - centre) * per_unit if x == x else -np.inf
        cut = _cut(keys, order, low, high)
        if high - low > _WHOLE:
            return cut
        waiting[depth, 0], waiting[depth, 2] = cut, in_region
        waiting[depth + 1, 0], waiting[depth + 1, 1], waiting[depth + 1, 2] = low, cut, in_region
        depth += 2
    return 0


@inner
def _widest(
    points: np.ndarray,
    heads: np.ndarray,
    space: Space,
    weights: np.ndarray,
    order: np.ndarray,
    low: int,
    high: int,
    spreads: np.ndarray,
) -> int:
    """The packed feature that adds most to the squared distances between sampled rows."""
    half = (high - low) // 2
    for p in range(len(weights)):
        spreads[p] = 0.0
    for k in range(0, _SAMPLE, 1 if high - low > _EVEN_ROWS else 2):
        a = heads[order[low + k * half // _SAMPLE]]
        # 29 and _SAMPLE have no common factor, so this shuffles the second half.
        b = heads[order[low + half + k * 29 % _SAMPLE * half // _SAMPLE]]
        for p in range(len(weights)):
            x, y = points[a, space.order[p]], points[b, space.order[p]]
            if x != x or y != y:
                spreads[p] += (x == x) != (y == y)
            elif p < space.numeric:
                spreads[p] += ((x - y) * space.per_unit[p]) ** 2
            else:
                spreads[p] += x != y
    widest = 0
    for p in range(len(weights)):
        if spreads[p] * weights[p] > spreads[widest] * weights[widest]:
            widest = p
    return widest


@inner
def _cut(keys: np.ndarray, order: np.ndarray, low: int, high: int) -> int:
    """Put lesser keys before greater ones, and return a place near the middle that parts them."""
    size = high - low
    if size > _EVEN_ROWS:
        # Between two values, so that a category stays on one side and boxes stay pure.
        pivot, inclusive = _balanced_pivot(keys, low, high)
        cut = _partition(keys, order, low, high, pivot, inclusive)
        if low < cut < high:
            return cut
    target = low + (size + 2 * LANES - 1) // (2 * LANES) * LANES
    while low < target < high:
        a, b, c = keys[low], keys[(low + high) // 2], keys[high - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        cut = _partition(keys, order, low, high, pivot, False)
        if cut > target:
            high = cut
        else:
            low = cut if cut > low else _partition(keys, order, low, high, pivot, True)
    return target


@inner
def _balanced_pivot(keys: np.ndarray, low: int, high: int) -> tuple[float, bool]:
    step = (high - low) // _SAMPLE
    pivot, inclusive, imbalance = keys[low], False, 2 * _SAMPLE
    for i in range(_SAMPLE):
        key = keys[low + i * step]
        below = up_to = 0
        for j in range(_SAMPLE):
            below += keys[low + j * step] < key
            up_to += keys[low + j * step] <= key
        if abs(2 * below - _SAMPLE) < imbalance:
            pivot, inclusive, imbalance = key, False, abs(2 * below - _SAMPLE)
        if abs(2 * up_to - _SAMPLE) < imbalance:
            pivot, inclusive, imbalance = key, True, abs(2 * up_to - _SAMPLE)
    return pivot, inclusive


@inner
def _partition(
    keys: np.ndarray, order: np.ndarray, low: int, high: int, pivot: float, inclusive: bool
) -> int:
    """Swaps always and advances sometimes, as a branch would be mispredicted half the time."""
    cut = np.uint64(low)
    for i in range(np.uint64(low), np.uint64(high)):
        key, row = keys[i], order[i]
        keys[i], order[i] = keys[cut], order[cut]
        keys[cut], order[cut] = key, row
        cut += np.uint64((key < pivot) | (inclusive & (key == pivot)))
    return np.int64(cut)  # type: ignore[return-value]
