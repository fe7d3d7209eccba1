"""Sorting rows into leaves of neighbours, and leaves into regions, by a k-d tree's splits."""

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner, read_only
from kernreg.compute.kernel.blocks import ZERO, Space
from kernreg.compute.simd import LANES
from kernreg.compute.threads import run_chunks, spans

REGION_ROWS = LANES * LANES * 7 // 8  # leaves are not all full

_PART, _SAMPLED_PER_PART, _MAX_DEPTH = 1 << 12, 128, 8
_CHUNK = 1 << 14
_EVEN_ROWS = 16 * LANES  # below this, cut at multiples of a leaf's rows, so that leaves are full
_SAMPLE = 48

Partition = tuple[np.ndarray, np.ndarray]


def sort_into_leaves(
    points: np.ndarray,
    heads: np.ndarray,
    space: Space,
    weights: np.ndarray,
    n_jobs: int | None,
    leaf: int = LANES,
) -> Partition:
    """The order of `heads` that makes neighbours adjacent, in leaves of at most `leaf` rows.

    Also, for each position in it, the size of the node that was cut there, or 0. So the largest
    nodes of at most k rows begin where that exceeds k.
    """
    n, points = len(heads), read_only(points)
    order, cuts = np.empty(n, np.int64), np.zeros(n, np.int32)
    metric = space.centre, space.per_unit, space.numeric, weights

    def packed(rows: np.ndarray) -> np.ndarray:
        return points.take(heads[rows], axis=0).take(space.order, axis=1)

    # The first cuts are chosen on a sample, so that threads can deal the rows out into parts.
    parts = 1 << min(max((n // _PART).bit_length() - 1, 0), _MAX_DEPTH)
    features, pivots = np.zeros(parts, np.int64), np.full(parts, -np.inf, np.float32)

    def deal(span: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        found = np.zeros(span[1] - span[0], np.uint8)
        _descend(points, heads[slice(*span)], space, features, pivots, found)
        ends = np.cumsum(np.bincount(found, minlength=parts))
        return span[0] + found.argsort(kind="stable"), np.append(0, ends)

    def finish(part: int) -> None:
        rows = np.concatenate([some[ends[part] : ends[part + 1]] for some, ends in dealt])
        place, own = slice(*starts[part : part + 2]), np.arange(len(rows))
        _split(packed(rows), *metric, leaf, own, np.empty(len(rows), np.float32), cuts[place])
        order[place], cuts[place][:1] = rows[own], 2**31 - 1

    dealt = [(np.arange(n if parts == 1 else 0), np.array([0, n]))]
    if parts > 1:
        sample = packed(np.random.default_rng(0).integers(n, size=parts * _SAMPLED_PER_PART))
        _choose_cuts(sample, *metric, features, pivots)
        dealt = run_chunks(deal, spans(n, _CHUNK), n_jobs)
    starts = np.sum([ends for _, ends in dealt], axis=0)
    run_chunks(finish, range(parts), n_jobs)
    return order, cuts


@compiled
def _choose_cuts(
    packed: np.ndarray,
    centre: np.ndarray,
    per_unit: np.ndarray,
    numeric: int,
    weights: np.ndarray,
    features: np.ndarray,
    pivots: np.ndarray,
) -> None:
    """Node k has the children 2 k and 2 k + 1; rows with a key below its pivot go to the first."""
    order, keys = np.arange(len(packed)), np.empty(len(packed), np.float32)
    lows, highs = np.zeros(2 * len(pivots), np.int64), np.zeros(2 * len(pivots), np.int64)
    highs[1] = len(packed)
    for node in range(1, len(pivots)):
        low, high = lows[node], highs[node]
        if high - low >= _SAMPLE:
            p = features[node] = _widest(packed, per_unit, numeric, weights, order, low, high)
            for i in range(low, high):
                keys[i] = _key(packed[order[i], p], p, centre, per_unit, numeric)
            pivot, inclusive = _balanced_pivot(keys, low, high)
            cut = _partition(keys, order, low, high, pivot, inclusive)
            pivots[node] = np.inf
            for i in range(cut, high):
                pivots[node] = min(pivots[node], keys[i])
            lows[2 * node], highs[2 * node] = low, cut
            lows[2 * node + 1], highs[2 * node + 1] = cut, high


@compiled
def _descend(
    points: np.ndarray,
    heads: np.ndarray,
    space: Space,
    features: np.ndarray,
    pivots: np.ndarray,
    parts: np.ndarray,
) -> None:
    first = 1
    while first < len(pivots):  # a level at a time, so that the rows' loads overlap
        for i in range(len(heads)):
            p, pivot = features[first + parts[i]], pivots[first + parts[i]]
            x = points[heads[i], space.order[p]]
            key = _key(x, p, space.centre, space.per_unit, space.numeric)
            parts[i] = 2 * parts[i] + (key >= pivot)
        first *= 2


@inlined
def _key(x: float, p: int, centre: np.ndarray, per_unit: np.ndarray, numeric: int) -> np.float32:
    factor = per_unit[p] if p < numeric else 1.0
    return np.float32((x - centre[p]) * factor if x == x else -np.inf)


@compiled
def _split(
    packed: np.ndarray,
    centre: np.ndarray,
    per_unit: np.ndarray,
    numeric: int,
    weights: np.ndarray,
    leaf: int,
    order: np.ndarray,
    keys: np.ndarray,
    cuts: np.ndarray,
) -> None:
    """Cut a node down to its leaves."""
    ends = np.empty(len(order) + 1, np.int64)  # a stack, of the nodes that hold the row `low`
    low, depth, ends[0] = ZERO, 0, len(order)
    while depth >= 0:
        high = ends[depth]
        if high - low <= leaf:
            low, depth = high, depth - 1
            continue
        p = _widest(packed, per_unit, numeric, weights, order, low, high)
        for i in range(low, high):
            keys[i] = _key(packed[order[i], p], p, centre, per_unit, numeric)
        depth += 1
        ends[depth] = _cut(keys, order, low, high, leaf)
        cuts[ends[depth]] = high - low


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
def _cut(keys: np.ndarray, order: np.ndarray, low: int, high: int, leaf: int) -> int:
    """Put lesser keys before greater ones, and return a place near the middle that parts them."""
    size = high - low
    if size > _EVEN_ROWS:
        # Between two values, so that a category stays on one side and boxes stay pure.
        pivot, inclusive = _balanced_pivot(keys, low, high)
        cut = _partition(keys, order, low, high, pivot, inclusive)
        if low < cut < high:
            return cut
    target = low + (size + 2 * leaf - 1) // (2 * leaf) * leaf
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
