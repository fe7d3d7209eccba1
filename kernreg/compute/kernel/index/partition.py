"""Sorting rows into leaves of neighbours, and leaves into regions, by a k-d tree's splits."""

import numpy as np

from kernreg.common.units import ceil_div
from kernreg.compute.jit import compiled, inner
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.prefetch import prefetch
from kernreg.compute.simd import LANES
from kernreg.compute.threads import run_chunks, spans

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
    packed = np.empty((n, len(weights)))

    def gather(span: tuple[int, int]) -> None:
        packed[slice(*span)] = points.take(heads[slice(*span)], axis=0)[:, space.order]

    def split(node: tuple[int, int]) -> int:
        part, fixed = slice(*node), (space.centre, space.per_unit, space.numeric, weights)
        if node[1] - node[0] > _WHOLE:
            return node[0] + _split(packed, *fixed, order[part], keys[part], marks[part])
        own = np.arange(node[1] - node[0])  # on a copy of its rows, which stays in the cache
        _split(packed.take(order[part], axis=0), *fixed, own, keys[part], marks[part])
        order[part] = order[part][own]
        return 0

    run_chunks(gather, spans(n, ceil_div(4 * _WHOLE, points.shape[1])), n_jobs)
    nodes = [(0, n)]
    while nodes:
        cuts = run_chunks(split, nodes, n_jobs)
        nodes = [
            half
            for (start, stop), cut in zip(nodes, cuts, strict=True)
            if cut
            for half in ((start, cut), (cut, stop))
        ]
    return order, marks


@compiled
def _split(
    packed: np.ndarray,
    centre: np.ndarray,
    per_unit: np.ndarray,
    numeric: int,
    weights: np.ndarray,
    order: np.ndarray,
    keys: np.ndarray,
    marks: np.ndarray,
) -> int:
    """Cut a large node once and return where, or a small one down to its leaves and return 0."""
    waiting = np.empty((min(len(order), _WHOLE) + 2, 3), np.int64)
    waiting[0, 0], waiting[0, 1], waiting[0, 2] = 0, len(order), 0
    depth = 1
    while depth:
        depth -= 1
        low, high, in_region = waiting[depth, 0], waiting[depth, 1], waiting[depth, 2]
        if not in_region and high - low <= _REGION_ROWS:
            marks[low], in_region = REGION, 1
        if high - low <= LANES:
            marks[low] = max(marks[low], LEAF)
            continue
        p = _widest(packed, per_unit, numeric, weights, order, low, high)
        origin, factor = centre[p], per_unit[p] if p < numeric else 1.0
        for i in range(low, high):
            prefetch(packed, order[min(i + 24, high - 1)] * len(weights) + p)
            x = packed[order[i], p]
            keys[i] = (x - origin) * factor if x == x else -np.inf
        cut = _cut(keys, order, low, high)
        if high - low > _WHOLE:
            return cut
        waiting[depth, 0], waiting[depth, 2] = cut, in_region
        waiting[depth + 1, 0], waiting[depth + 1, 1], waiting[depth + 1, 2] = low, cut, in_region
        depth += 2
    return 0


@inner
def _widest(
    packed: np.ndarray,
    per_unit: np.ndarray,
    numeric: int,
    weights: np.ndarray,
    order: np.ndarray,
    low: int,
    high: int,
) -> int:
    """The packed feature that adds most to the squared distances between sampled rows."""
    half, widest, most = (high - low) // 2, 0, 0.0
    for p in range(len(weights)):
        spread = 0.0
        for k in range(0, _SAMPLE, 1 if high - low > _EVEN_ROWS else 2):
            x = packed[order[low + k * half // _SAMPLE], p]
            # 29 and _SAMPLE have no common factor, so this shuffles the second half.
            y = packed[order[low + half + k * 29 % _SAMPLE * half // _SAMPLE], p]
            if x != x or y != y:
                spread += (x == x) != (y == y)
            else:
                spread += ((x - y) * per_unit[p]) ** 2 if p < numeric else x != y
        if spread * weights[p] > most:
            widest, most = p, spread * weights[p]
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
        never = low == high  # not a literal, for which Numba would compile the callee again
        cut = _partition(keys, order, low, high, pivot, never)
        if cut > target:
            high = cut
        else:
            low = cut if cut > low else _partition(keys, order, low, high, pivot, not never)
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
