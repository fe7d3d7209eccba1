"""Leave-one-out over every pair of rows, in O(n) memory.

A symmetric sweep weighs each pair once and adds it to both rows. The few rows that this cannot
serve (underflow, exact matches, an empty neighbourhood, nearly equal coefficients) are then done
again one by one, in float64 and relative to their nearest row.
"""

import math

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.kernel.blocks import (
    Space,
    narrow,
    set_factors,
    squared_distances,
    two_squared_distances,
)
from kernreg.compute.kernel.criteria import STEPSS, Task, criterion_value, record, remaining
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
# The least share of Σ K² that a row's variance may be before cancellation spoils it.
_FLATTEST_SINGLE, _FLATTEST_DOUBLE = 4e-3, 1e-4


@compiled
def prepare(
    exact: np.ndarray,
    space: Space,
    weights: np.ndarray,
    bandwidth: float,
    task: Task,
    fast: np.ndarray,
) -> tuple[bool, float, float]:
    """Whether float32 will do, with its limits; if so, `fast` is filled with scaled blocks."""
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
    doubt, floor = single_limits(task.kernel, math.sqrt(size) / length, m, task.tol)
    if floor < np.inf:
        narrow(exact, origin, factor, fast)
        return True, doubt, floor
    doubt, floor = double_limits(task.kernel)
    return False, doubt, floor


@compiled
def sweep(
    blocks: np.ndarray,
    space: Space,
    weights: np.ndarray,
    bandwidth: float,
    task: Task,
    doubt: float,
    first: int,
    last: int,
    columns: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Weigh each pair i < j with i in [first, last), and add Σ K, Σ K y and Σ K² to both rows.

    `sums` (3 × rows) starts at row `first`, a multiple of LANES. `columns` (3 × TILE) is scratch.
    """
    m, n = len(weights), first + sums.shape[1]
    query, factors = np.empty((2, m), blocks.dtype), np.empty(2 * m, blocks.dtype)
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
            _sweep_tile(
                blocks, space, factors, task, doubt, rows, tile, stop, query, columns, first, sums
            )
            for line in range(lines):
                factor = lowered * lowered if line == 2 else lowered
                into, part = sums[line, tile - first : stop - first], columns[line]
                for j in range(len(into)):
                    into[j] += part[j] * factor


@inner
def _sweep_tile(
    blocks: np.ndarray,
    space: Space,
    factors: np.ndarray,
    task: Task,
    doubt: float,
    rows: tuple[int, int],
    tile: int,
    stop: int,
    query: np.ndarray,
    columns: np.ndarray,
    first: int,
    sums: np.ndarray,
) -> None:
    """Two rows at a time, as loads and stores, not arithmetic, are what the processor lacks."""
    m, single, squares = query.shape[1], is_single(blocks), task.criterion == STEPSS
    lowered = 1 / lift(task.kernel, single)
    one, other = query[0], query[1]
    for i in range(rows[0], rows[1], 2):
        home, lane = i // LANES, i % LANES
        for p in range(m):
            one[p], other[p] = blocks[home, p, lane], blocks[home, p, lane + 1]
        count_a, total_a = blocks[home, m, lane], blocks[home, m + 1, lane]
        count_b, total_b = blocks[home, m, lane + 1], blocks[home, m + 1, lane + 1]
        weight_a = weighted_a = squared_a = filled(blocks, 0.0)
        weight_b = weighted_b = squared_b = filled(blocks, 0.0)
        for block in range(max(home, tile // LANES), (stop + LANES - 1) // LANES):
            a, b = two_squared_distances(
                blocks, block, one, other, space.complete, space.numeric, factors, single
            )
            a, b = plain_weights(task.kernel, a, doubt), plain_weights(task.kernel, b, doubt)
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
    everyone: float,
    sums: np.ndarray,
    first: int,
    last: int,
    outcomes: np.ndarray,
) -> None:
    """Turn the sums of rows [first, last) into outcomes, doing doubtful rows again."""
    m = len(weights)
    query, factors, distances = np.empty(m), np.empty(2 * m), np.empty(len(exact) * LANES)
    set_factors(space, weights, 1.0, False, factors)
    flattest = _FLATTEST_SINGLE if single else _FLATTEST_DOUBLE
    for i in range(first, last):
        count = exact[i // LANES, m, i % LANES]
        twins = 0.0 if task.together else count - 1
        value = exact[i // LANES, m + 1, i % LANES] / count if twins else 0.0
        others = everyone - count + twins
        weight, weighted = sums[0, i] + twins, sums[1, i] + twins * value
        trusted = floor * others < weight < np.inf and not (twins and task.kernel == HYPERBOLA)
        spread = 0.0
        if task.criterion == STEPSS:
            spread = sums[2, i] + twins - weight * weight / others
            trusted = trusted and flattest * (sums[2, i] + twins) < spread < np.inf
            trusted = trusted and (not single or weight > 2.0**-60)
        peak = 1.0
        if not trusted:
            for p in range(m):
                query[p] = exact[i // LANES, p, i % LANES]
            nearest = _measure_row(exact, space, factors, query, i, twins, distances)
            weight, weighted, spread = _weigh_row(
                exact, distances, nearest, bandwidth, task, i, twins, value, others
            )
            peak = weight_at(task.kernel, nearest, bandwidth)
        record(outcomes[i], weight, weighted, spread, peak, twins)


@inner
def _measure_row(
    exact: np.ndarray,
    space: Space,
    factors: np.ndarray,
    query: np.ndarray,
    own: int,
    twins: float,
    distances: np.ndarray,
) -> float:
    nearest = filled(exact, np.inf)
    for block in range(len(exact)):
        squared = squared_distances(exact, block, query, space.complete, space.numeric, factors)
        store(distances, block * LANES, squared)
        counts, _ = remaining(exact, block, own, twins, 0.0)
        nearest = minimum(select(counts > 0.0, squared, np.inf), nearest)
    return least(nearest)


@inner
def _weigh_row(
    exact: np.ndarray,
    distances: np.ndarray,
    nearest: float,
    bandwidth: float,
    task: Task,
    own: int,
    twins: float,
    value: float,
    others: float,
) -> tuple[float, float, float]:
    weight = weighted = short = squared = filled(exact, 0.0)
    for block in range(len(exact)):
        k, u = relative_weights(task.kernel, load(distances, block * LANES), nearest, bandwidth)
        counts, totals = remaining(exact, block, own, twins, value)
        weight, weighted = fma(k, counts, weight), fma(k, totals, weighted)
        short, squared = fma(u, counts, short), fma(u * u, counts, squared)
    return total(weight), total(weighted), total(squared) - total(short) ** 2 / others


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
    n, everyone = len(counts), 0.0
    for count in counts:
        everyone += count
    scores, outcomes = np.empty(len(bandwidths)), np.empty((n, 4))
    first = n - n  # not a literal, for which Numba would compile the callees again
    for c in range(len(bandwidths)):
        w, h, sums = weights[c], bandwidths[c], np.zeros((3, n))
        single, doubt, floor = prepare(exact, space, w, h, task, fast)
        if single:
            sweep(fast, space, w, h, task, doubt, first, n, single_columns, sums)
        else:
            sweep(exact, space, w, h, task, doubt, first, n, double_columns, sums)
        finish(exact, space, w, h, task, single, floor, everyone, sums, first, n, outcomes)
        scores[c] = criterion_value(outcomes, counts, means, scatter, everyone, task)
    return scores
