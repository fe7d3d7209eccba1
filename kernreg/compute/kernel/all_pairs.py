"""Leave-one-out over every pair of rows, in O(n) memory.

A symmetric sweep weighs each pair once and adds it to both rows. The few rows that this cannot
serve (underflow, exact matches, an empty neighbourhood, nearly equal coefficients) are then done
again one by one, in float64 and relative to their nearest row.
"""

import math

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.kernel.blocks import (
    ZERO,
    Query,
    Space,
    narrow,
    set_factors,
    squared_distances,
    two_squared_distances,
)
from kernreg.compute.kernel.criteria import (
    STEPSS,
    Task,
    criterion_value,
    fill_outcome,
    remaining,
    twins_left,
)
from kernreg.compute.kernel.kernels import (
    HYPERBOLA,
    double_limits,
    lift,
    plain_weights,
    relative_weights,
    single_limits,
    unit_length,
    weight_at,
)
from kernreg.compute.simd import (
    LANES,
    Vector,
    filled,
    fma,
    is_single,
    lane_numbers,
    least,
    load,
    minimum,
    select,
    store,
    total,
)

TILE = 512  # columns that stay in the nearest caches while a band of rows passes over them
_BAND = 256  # rows summed in the blocks' precision before they are added up in float64
_MAX_FLOOR = 2.0**-14  # of the mean weight: above it, too many rows would have to be done again
# The least share of Σ K² that a row's variance may be before cancellation spoils it.
_MIN_VARIANCE_F32, _MIN_VARIANCE_F64 = 4e-3, 1e-4


@compiled
def prepare(
    exact: np.ndarray,
    space: Space,
    weights: np.ndarray,
    bandwidth: float,
    task: Task,
    fast: np.ndarray,
) -> tuple[bool, float, float]:
    """Whether float32 will do, the rounding margin and the least weight. If so, fills `fast`."""
    m = len(weights)
    length = unit_length(task.kernel, bandwidth)
    origin, factor = np.zeros(m + 2), np.empty(m + 2)
    size = 0.0
    for p in range(m + 2):
        factor[p] = 1.0
        if p < m:
            size += weights[p] / (4 if p < space.numeric else 1e12)  # mismatches must stay finite
        if p < space.numeric:
            origin[p] = space.centre[p]
            factor[p] = math.sqrt(weights[p]) / length * space.per_unit[p]
    margin, floor = single_limits(task.kernel, math.sqrt(size) / length, m, task.tol)
    if floor < _MAX_FLOOR:
        narrow(exact, origin, factor, fast)
        return True, margin, floor
    margin, floor = double_limits(task.kernel)
    return False, margin, floor


@compiled
def sweep(
    blocks: np.ndarray,
    space: Space,
    weights: np.ndarray,
    bandwidth: float,
    task: Task,
    margin: float,
    first: int,
    last: int,
    columns: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Weigh each pair i < j with i in [first, last), and add Σ K, Σ K y and Σ K² to both rows.

    `sums` (3 × rows) starts at row `first`, a multiple of LANES. `columns` (3 × TILE) is scratch.
    """
    m, n = len(weights), first + sums.shape[1]
    one, other = np.empty(m, blocks.dtype), np.empty(m, blocks.dtype)
    factors = np.empty(2 * m, blocks.dtype)
    query = Query(one, factors, space.complete, space.numeric, -1, 0.0, 0.0)
    set_factors(space, weights, unit_length(task.kernel, bandwidth), False, factors)
    lowered = 1 / lift(task.kernel, is_single(blocks))
    lines = 3 if task.criterion == STEPSS else 2
    for band in range(first, last, _BAND):
        for tile in range(band, n, TILE):
            stop = min(tile + TILE, n)
            for line in range(lines):
                for j in range(0, stop - tile, LANES):
                    store(columns, line * TILE + j, filled(blocks, 0.0))
            rows = band, min(band + _BAND, last)
            _sweep_tile(blocks, query, other, task, margin, rows, tile, stop, columns, first, sums)
            for line in range(lines):
                factor = lowered * lowered if line == 2 else lowered
                into, part = sums[line, tile - first : stop - first], columns[line]
                for j in range(len(into)):
                    into[j] += part[j] * factor


@inner
def _sweep_tile(
    blocks: np.ndarray,
    query: Query,
    other: np.ndarray,
    task: Task,
    margin: float,
    rows: tuple[int, int],
    tile: int,
    stop: int,
    columns: np.ndarray,
    first: int,
    sums: np.ndarray,
) -> None:
    """Two rows at a time, as loads and stores, not arithmetic, are what the processor lacks."""
    m, single, squares = len(other), is_single(blocks), task.criterion == STEPSS
    lowered, one = 1 / lift(task.kernel, single), query.values
    for i in range(rows[0], rows[1], 2):
        home, lane = i // LANES, i % LANES
        for p in range(m):
            one[p], other[p] = blocks[home, p, lane], blocks[home, p, lane + 1]
        count_a, total_a = blocks[home, m, lane], blocks[home, m + 1, lane]
        count_b, total_b = blocks[home, m, lane + 1], blocks[home, m + 1, lane + 1]
        weight_a = weighted_a = squared_a = filled(blocks, 0.0)
        weight_b = weighted_b = squared_b = filled(blocks, 0.0)
        for block in range(max(home, tile // LANES), (stop + LANES - 1) // LANES):
            a, b = two_squared_distances(blocks, block, query, other, single)
            a, b = plain_weights(task.kernel, a, margin), plain_weights(task.kernel, b, margin)
            start = (block * (m + 2) + m) * LANES
            counts = load(blocks, start)
            if block == home or block == len(blocks) - 1:
                after = lane if block == home else -2
                a = select(counts > 0.0, select(lane_numbers(blocks) > after, a, 0.0), 0.0)
                b = select(counts > 0.0, select(lane_numbers(blocks) > after + 1, b, 0.0), 0.0)
            totals = load(blocks, start + LANES)
            weight_a, weight_b = fma(a, counts, weight_a), fma(b, counts, weight_b)
            weighted_a, weighted_b = fma(a, totals, weighted_a), fma(b, totals, weighted_b)
            at = block * LANES - tile
            store(columns, at, fma(b, count_b, fma(a, count_a, load(columns, at))))
            at += TILE
            store(columns, at, fma(b, total_b, fma(a, total_a, load(columns, at))))
            if squares:
                a, b, at = a * a, b * b, at + TILE
                squared_a, squared_b = fma(a, counts, squared_a), fma(b, counts, squared_b)
                store(columns, at, fma(b, count_b, fma(a, count_a, load(columns, at))))
        _add_row(sums, i - first, weight_a, weighted_a, squared_a, lowered, squares)
        if i + 1 < rows[1]:
            _add_row(sums, i + 1 - first, weight_b, weighted_b, squared_b, lowered, squares)


@inlined
def _add_row(
    sums: np.ndarray,
    i: int,
    weight: Vector,
    weighted: Vector,
    squared: Vector,
    lowered: float,
    squares: bool,
) -> None:
    sums[0, i] += total(weight) * lowered
    sums[1, i] += total(weighted) * lowered
    if squares:
        sums[2, i] += total(squared) * lowered * lowered


@compiled
def finish(
    exact: np.ndarray,
    space: Space,
    weights: np.ndarray,
    bandwidth: float,
    task: Task,
    single: bool,
    floor: float,
    n_rows: float,
    sums: np.ndarray,
    first: int,
    last: int,
    outcomes: np.ndarray,
) -> None:
    """Turn the sums of rows [first, last) into outcomes, doing doubtful rows again."""
    m = len(weights)
    values, factors, distances = np.empty(m), np.empty(2 * m), np.empty(len(exact) * LANES)
    set_factors(space, weights, 1.0, False, factors)
    min_variance = _MIN_VARIANCE_F32 if single else _MIN_VARIANCE_F64
    for i in range(first, last):
        count = exact[i // LANES, m, i % LANES]
        twins = twins_left(count, task.leave_out_duplicates)
        value = exact[i // LANES, m + 1, i % LANES] / count if twins else 0.0
        others = n_rows - count + twins
        weight, weighted = sums[0, i] + twins, sums[1, i] + twins * value
        trusted = floor * others < weight < np.inf and not (twins and task.kernel == HYPERBOLA)
        dispersion = 0.0
        if task.criterion == STEPSS:
            dispersion = sums[2, i] + twins - weight * weight / others
            trusted = trusted and min_variance * (sums[2, i] + twins) < dispersion < np.inf
            trusted = trusted and (not single or weight > 2.0**-60)
        peak = 1.0
        if not trusted:
            for p in range(m):
                values[p] = exact[i // LANES, p, i % LANES]
            query = Query(values, factors, space.complete, space.numeric, i, twins, value)
            nearest = _measure_row(exact, query, distances)
            sums_i = _weigh_row(exact, query, distances, nearest, bandwidth, task.kernel)
            weight, weighted, dispersion = sums_i[0], sums_i[1], sums_i[3] - sums_i[2] ** 2 / others
            peak = weight_at(task.kernel, nearest, bandwidth)
        fill_outcome(outcomes[i], weight, weighted, dispersion, peak, twins)


@inner
def _measure_row(exact: np.ndarray, query: Query, distances: np.ndarray) -> float:
    nearest = filled(exact, np.inf)
    for block in range(len(exact)):
        squared = squared_distances(exact, block, query)
        store(distances, block * LANES, squared)
        counts, _ = remaining(exact, block, query)
        nearest = minimum(select(counts > 0.0, squared, np.inf), nearest)
    return least(nearest)


@inner
def _weigh_row(
    exact: np.ndarray, query: Query, distances: np.ndarray, nearest: float, h: float, kernel: int
) -> tuple[float, float, float, float]:
    """Σ k, Σ k y, Σ (k − 1) and Σ (k − 1)², with k relative to the nearest row."""
    weight = weighted = short = squared = filled(exact, 0.0)
    for block in range(len(exact)):
        k, u = relative_weights(kernel, load(distances, block * LANES), nearest, h)
        counts, totals = remaining(exact, block, query)
        weight, weighted = fma(k, counts, weight), fma(k, totals, weighted)
        short, squared = fma(u, counts, short), fma(u * u, counts, squared)
    return total(weight), total(weighted), total(short), total(squared)


@compiled
def score_each(
    exact: np.ndarray,
    fast: np.ndarray,
    space: Space,
    weights: np.ndarray,
    bandwidths: np.ndarray,
    task: Task,
    counts: np.ndarray,
    means: np.ndarray,
    scatter: np.ndarray,
    single_columns: np.ndarray,
    double_columns: np.ndarray,
) -> np.ndarray:
    """Whole passes for several metrics in one call: a small pass costs less than a Python call."""
    n, n_rows = len(counts), 0.0
    for count in counts:
        n_rows += count
    scores, outcomes = np.empty(len(bandwidths)), np.empty((n, 4))
    for c in range(len(bandwidths)):
        w, h, sums = weights[c], bandwidths[c], np.zeros((3, n))
        single, margin, floor = prepare(exact, space, w, h, task, fast)
        if single:
            sweep(fast, space, w, h, task, margin, ZERO, n, single_columns, sums)
        else:
            sweep(exact, space, w, h, task, margin, ZERO, n, double_columns, sums)
        finish(exact, space, w, h, task, single, floor, n_rows, sums, ZERO, n, outcomes)
        scores[c] = criterion_value(outcomes, counts, means, scatter, n_rows, task)
    return scores
