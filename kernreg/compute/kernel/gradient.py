"""Leave-one-out estimates with their derivatives by each feature's θ_p = w_p / h².

With D² = Σ θ_p d_p², S = Σ K_j and K' = dK / dD², an estimate has the derivative
Σ K'_j (y_j − ŷ) d_jp² / S. That is one more loop over the rows in reach for each feature, where a
finite difference takes two passes over all features. Weights are taken relative to the nearest
row's, so none underflows. This pass serves the search alone, and does not promise `tol`.
"""

import math

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.kernel.blocks import Query
from kernreg.compute.kernel.criteria import fill_outcome, remaining, twins_left
from kernreg.compute.kernel.index.boxes import least_distances
from kernreg.compute.kernel.kernels import (
    GAUSSIAN,
    HYPERBOLA,
    LOG2_E,
    UNIFORM,
    exp2_neg,
    weight_at,
)
from kernreg.compute.simd import (
    LANES,
    Vector,
    bits,
    filled,
    first_lane,
    fma,
    least,
    load,
    peek,
    select,
    sqrt,
    store,
    total,
)

# The lines of derivatives for each left-out row: of ŷ, of log S, and of Σ K² over 2 S².
OF_ESTIMATE, OF_WEIGHT, OF_SQUARES = range(3)


@compiled
def differentiate(
    blocks: np.ndarray,
    leaves: np.ndarray,
    regions: np.ndarray,
    first_leaves: np.ndarray,
    options: tuple[int, int, int, int, bool, int, float, float],
    factors: np.ndarray,
    active: np.ndarray,
    wanted: np.ndarray,
    slots: np.ndarray,
    span: tuple[int, int],
    outcomes: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Leave out the row in each of `slots`, and fill its outcome and derivatives.

    Args:
        blocks, leaves, regions, first_leaves: An index, with features in units of their range.
            For a heavy-tailed kernel, `blocks` may end with a block of stand-ins for each region.
        options: `Space.complete` and `numeric`, the kernel, the lines wanted of every row,
            `leave_out_duplicates`, the first block of stand-ins or 0, the number of rows, and
            the depth: how far in D² beyond the nearest row others still count.
        factors: √θ of each packed feature, then θ.
        active: The features with θ above 0.
        wanted: The features by which to differentiate.
        slots: Shape (n,).
        span: The part of `slots` to do.
        outcomes: Shape (n, 4), as in `criteria`.
        slopes: Shape (3, n, len(wanted)). A row with twins gets its second line in any case.
    """
    complete, numeric, kernel, lines, leave_out_duplicates, stand_ins, n_rows, depth = options
    m, size = blocks.shape[1] - 2, len(blocks) * LANES
    values, work = np.empty(m, blocks.dtype), np.empty(3 * size, blocks.dtype)
    visited = np.empty(len(blocks), np.int64)
    for i in range(span[0], span[1]):
        home, lane = slots[i] // LANES, slots[i] % LANES
        for p in range(m):
            values[p] = blocks[home, p, lane]
        count = np.float64(blocks[home, m, lane])
        twins = twins_left(count, leave_out_duplicates)
        value = blocks[home, m + 1, lane] / count
        query = Query(values, factors, complete, numeric, slots[i], twins, value)
        found, nearest = _rows_in_reach(
            blocks, leaves, regions, first_leaves, stand_ins, query, active, depth, visited, work
        )
        weight = weighted = squared = filled(blocks, 0.0)
        for at in range(found):
            k, slope = _weigh(kernel, load(work, at * LANES), nearest)
            store(work, at * LANES, k)
            store(work, size + at * LANES, slope)
            counts, totals = remaining(blocks, visited[at], query)
            weight, weighted = fma(k, counts, weight), fma(k, totals, weighted)
            squared = fma(k * k, counts, squared)
        whole = np.float64(total(weight))
        estimate = total(weighted) / whole
        dispersion = total(squared) - whole * whole / (n_rows - count + twins)
        peak = weight_at(kernel, nearest, 1.0)
        fill_outcome(outcomes[i], whole, estimate * whole, dispersion, peak, twins)

        for line in range(2 if lines == 1 and twins else lines):
            for at in range(found):
                counts, totals = remaining(blocks, visited[at], query)
                if line == OF_ESTIMATE:
                    counts = totals - counts * estimate
                elif line == OF_SQUARES:
                    counts = counts * load(work, at * LANES) / whole
                store(work, 2 * size + at * LANES, counts * load(work, size + at * LANES))
            for q in range(len(wanted)):
                sums = filled(blocks, 0.0)
                for at in range(found):
                    gaps = _squared_gaps(blocks, visited[at], query, wanted[q])
                    sums = fma(gaps, load(work, 2 * size + at * LANES), sums)
                slopes[line, i, q] = total(sums) / whole


@inlined
def _squared_gaps(blocks: np.ndarray, block: int, query: Query, p: int) -> Vector:
    """d_p² from the query to each row of a block."""
    x, q = load(blocks, (block * blocks.shape[1] + p) * LANES), peek(query.values, p)
    if p < query.complete:
        return (x - q) * (x - q)
    if p >= query.numeric:
        return select(x != q, filled(x, 1.0), 0.0)
    if q != q:
        return select(x == x, filled(x, 1.0), 0.0)
    return select(x == x, (x - q) * (x - q), 1.0)


@inlined
def _distances(blocks: np.ndarray, block: int, query: Query, active: np.ndarray) -> Vector:
    """D², which is infinite for padding and for the row that is left out."""
    squared = filled(blocks, 0.0)
    for a in range(len(active)):
        p = peek(active, a)
        theta = peek(query.factors, len(query.values) + p)
        squared = fma(_squared_gaps(blocks, block, query, p), theta, squared)
    return select(remaining(blocks, block, query)[0] > 0.0, squared, np.inf)


@inner
def _rows_in_reach(
    blocks: np.ndarray,
    leaves: np.ndarray,
    regions: np.ndarray,
    first_leaves: np.ndarray,
    stand_ins: int,
    query: Query,
    active: np.ndarray,
    depth: float,
    visited: np.ndarray,
    distances: np.ndarray,
) -> tuple[int, float]:
    """List the blocks that count, with their D²; return how many there are, and the least D²."""
    squared = _distances(blocks, query.own // LANES, query, active)
    nearest, found = np.float64(least(squared)), 0
    reach = nearest + depth
    if stand_ins:  # the leaves around the row's own are opened, and stand-ins speak for the rest
        reach = 6.0 * total(select(squared < np.inf, squared, 0.0)) / LANES
    for top in range(len(regions)):
        near = bits(least_distances(regions, top, query) <= reach)
        for region in range(top * LANES, len(leaves)):
            if region == (top + 1) * LANES:
                break
            bounds = filled(blocks, np.inf)
            if near >> (region % LANES) & 1:
                bounds = least_distances(leaves, region, query)
            opened = select(bounds <= reach, bounds, np.inf) < np.inf
            lanes, block = bits(opened), stand_ins + region if stand_ins else -1
            while lanes or block >= 0:
                is_leaf = block < 0
                if is_leaf:
                    block = first_leaves[region] + first_lane(lanes)
                    lanes &= lanes - 1
                squared = _distances(blocks, block, query, active)
                if not is_leaf:
                    squared = select(opened, np.inf, squared)
                closest = least(squared)
                if closest < nearest:
                    nearest = closest
                    reach = reach if stand_ins else nearest + depth
                if closest <= nearest + depth:
                    store(distances, found * LANES, squared)
                    visited[found] = block
                    found += 1
                block = -1
    return found, nearest


@inlined
def _weigh(kernel: int, squared: Vector, nearest: float) -> tuple[Vector, Vector]:
    """K and K', both over the K of the nearest row."""
    if kernel == GAUSSIAN:
        k = exp2_neg((squared - nearest) * LOG2_E)
        return k, 0.0 - k
    if kernel == UNIFORM:
        inside = squared <= (nearest if nearest > 1 else 1.0)
        return select(inside, filled(squared, 1.0), 0.0), filled(squared, 0.0)
    if kernel == HYPERBOLA:
        k = select(squared > nearest, nearest / squared, 1.0)
        return k, select(squared > 0.0, (0.0 - k) / squared, 0.0)
    distance = sqrt(squared)
    k = (1 + math.sqrt(nearest)) / (1.0 + distance)
    return k, select(squared > 0.0, k * -0.5 / (distance + squared), 0.0)
