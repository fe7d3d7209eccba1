"""One query against the index: visit leaves until those left cannot move the estimate by `tol`.

Skipped rows change an estimate e by Σ K (y − e) / S. A box's *pull* bounds its part of that sum.
Boxes nest on three levels, and are opened while their pull is above a threshold, which falls until
the rest is small enough.

Under a heavy-tailed kernel no box is light enough to skip. One that is not visited counts as a
whole instead, with the K halfway between its bounds, and its pull is what that may be wrong by.
"""

import math
from typing import NamedTuple

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.kernel.blocks import (
    ZERO,
    Query,
    Scale,
    Space,
    arrange,
    set_factors,
    squared_distances,
)
from kernreg.compute.kernel.criteria import ESTIMATE, TWIN, Task, remaining, twins_left
from kernreg.compute.kernel.index.boxes import Tiles, greatest_distances, least_distances, masses
from kernreg.compute.kernel.kernels import (
    GAUSSIAN,
    HYPERBOLA,
    is_rough_enough,
    lift,
    plain_weights,
    relative_weights,
    rough_weights,
    single_limits,
    unit_length,
)
from kernreg.compute.simd import (
    LANES,
    Vector,
    bits,
    filled,
    first_lane,
    fma,
    is_single,
    least,
    load,
    maximum,
    minimum,
    select,
    store,
    total,
)

_PRUNING_SHARE = 0.5  # of `tol`; float32 may use the rest
_LEAVES, _REGIONS, _TOPS = range(3)  # the levels of boxes


class Weighting(NamedTuple):
    kernel: int
    anchor: float  # the rounding margin in float32, and the nearest row's D² in float64
    bandwidth: float
    summarise: bool
    rough: bool  # float64 distances with float32's exponential


class Scratch(NamedTuple):
    figures: np.ndarray  # for each opened block: its pulls, and if it is summarised Σ k and Σ k y
    opened: np.ndarray  # the level and the number of each
    visited: np.ndarray  # leaves


@compiled
def scratch_for(tiles: Tiles) -> Scratch:
    blocks = len(tiles.tops) + len(tiles.regions) + len(tiles.leaves)
    return Scratch(
        np.empty(3 * blocks * LANES, tiles.blocks.dtype),
        np.empty((blocks, 2), np.int64),
        np.empty(len(tiles.blocks), np.int64),
    )


@inlined
def _weights(how: Weighting, squared: Vector) -> Vector:
    if is_single(squared):
        return plain_weights(how.kernel, squared, how.anchor)
    if how.rough:
        return rough_weights(squared, how.anchor, how.bandwidth)
    return relative_weights(how.kernel, squared, how.anchor, how.bandwidth)[0]


@inlined
def _store_pulls(
    boxes: np.ndarray, block: int, query: Query, how: Weighting, into: np.ndarray, at: int
) -> None:
    mass = masses(boxes, block)
    nearest = least_distances(boxes, block, query)
    weights = _weights(how, nearest)
    if how.summarise:
        halfway = (weights + _weights(how, greatest_distances(boxes, block, query))) * 0.5
        for line in range(2):
            sums = load(boxes, ((block + 1) * boxes.shape[1] - 3 + line) * LANES)
            store(into, (3 * at + 1 + line) * LANES, halfway * sums)
        # A pull of 0 would mark the box as visited. The box around a left-out row is opened.
        weights = select(nearest > 0.0, maximum(1e-30, weights - halfway), np.inf)
    pulls = select(mass > 0.0, minimum(weights * mass, 1e30), 0.0)  # a doubtful box pulls hard
    store(into, 3 * at * LANES, pulls)


@inner
def find_nearest(tiles: Tiles, query: Query, scratch: Scratch) -> float:
    """The least D² to any row that is not left out: depth first, and nearest boxes first."""
    stack, nearest = scratch.opened, np.inf
    for top in range(len(tiles.tops)):
        depth, stack[0, 0], stack[0, 1] = 0, _TOPS, top
        store(scratch.figures, 0, least_distances(tiles.tops, top, query))
        while depth >= 0:
            bounds, level = load(scratch.figures, depth * LANES), stack[depth, 0]
            if not least(bounds) < nearest:
                depth -= 1
                continue
            lane = first_lane(bits(bounds == least(bounds)))
            scratch.figures[depth * LANES + lane] = np.inf
            if level == _LEAVES:
                leaf = tiles.first_leaves[stack[depth, 1]] + lane
                counts, _ = remaining(tiles.blocks, leaf, query)
                squared = select(counts > 0.0, squared_distances(tiles.blocks, leaf, query), np.inf)
                nearest = min(nearest, least(squared))
            else:
                block, depth = stack[depth, 1] * LANES + lane, depth + 1
                boxes = tiles.regions if level == _TOPS else tiles.leaves
                stack[depth, 0], stack[depth, 1] = level - 1, block
                store(scratch.figures, depth * LANES, least_distances(boxes, block, query))
    return nearest


@inner
def walk(
    tiles: Tiles, query: Query, how: Weighting, budget: float, floor: float, scratch: Scratch
) -> tuple[float, float, int]:
    """Σ k and Σ k y over enough leaves that the rest move the estimate by at most `budget`.

    Also how many leaves were visited; `scratch.visited` lists them. Σ k below `floor` is of no use
    to the caller, so it is not worked out closely.
    """
    figures, opened, listed = scratch.figures, ZERO, len(tiles.tops)
    for block in range(listed):
        scratch.opened[block, 0], scratch.opened[block, 1] = _TOPS, block
    threshold = 1e29 if budget else 0.0  # the first round only weighs the tops
    weight = weighted = 0.0
    visited = 0
    while True:
        skipped, done, at = filled(tiles.blocks, 0.0), visited, ZERO
        while at < listed:
            level, block = scratch.opened[at, 0], scratch.opened[at, 1]
            if at == opened:
                upper = tiles.regions if level == _REGIONS else tiles.tops
                _store_pulls(upper if level else tiles.leaves, block, query, how, figures, at)
                opened += 1
            pulls = load(figures, 3 * at * LANES)
            lanes, pulls = bits(pulls > threshold), select(pulls > threshold, 0.0, pulls)
            store(figures, 3 * at * LANES, pulls)
            skipped = skipped + pulls
            while lanes:
                lane = first_lane(lanes)
                lanes &= lanes - 1
                if level == _LEAVES:
                    scratch.visited[visited] = tiles.first_leaves[block] + lane
                    visited += 1
                else:
                    scratch.opened[listed, 0] = level - 1
                    scratch.opened[listed, 1] = block * LANES + lane
                    listed += 1
            at += 1
        rest = total(skipped)
        for start in range(done, visited, 64):  # short sums, as they may be float32
            leaves = start, min(start + 64, visited)
            sums = _weigh_leaves(tiles, query, how, scratch.visited, leaves)
            weight, weighted = weight + sums[0], weighted + sums[1]
        whole, whole_y, sure = weight, weighted, weight
        if how.summarise:
            for at in range(0, 3 * opened * LANES, 3 * LANES):
                unvisited = load(figures, at) > 0.0
                whole += total(select(unvisited, load(figures, at + LANES), 0.0))
                whole_y += total(select(unvisited, load(figures, at + 2 * LANES), 0.0))
            sure = max(weight, whole - rest / tiles.typical)  # the true Σ k is no less
        stray = abs(whole_y / whole - tiles.middle) / tiles.typical if whole > 0 else 1.0
        allowed = budget * max(sure, floor) / max(stray, 1.0)
        if rest <= allowed or weight != weight or threshold == 0:
            return whole, whole_y, visited
        least_step = 1 / 256 if visited else 1 / 256 / min(len(tiles.leaves), 4 * LANES)
        threshold = min(threshold, rest) * min(max(0.8 * allowed / rest, least_step), 0.6)


@inner
def _weigh_leaves(
    tiles: Tiles, query: Query, how: Weighting, visited: np.ndarray, span: tuple[int, int]
) -> tuple[float, float]:
    if how.kernel == GAUSSIAN and query.own < 0:  # a loop of its own, which keeps its registers
        plain = Query(query.values, query.factors, query.complete, query.numeric, -1, 0.0, 0.0)
        gaussian = Weighting(GAUSSIAN, how.anchor, how.bandwidth, False, how.rough)
        return _sum_leaves(tiles, plain, gaussian, visited, span)
    return _sum_leaves(tiles, query, how, visited, span)


@inlined
def _sum_leaves(
    tiles: Tiles, query: Query, how: Weighting, visited: np.ndarray, span: tuple[int, int]
) -> tuple[float, float]:
    weight = weighted = filled(tiles.blocks, 0.0)
    for at in range(span[0], span[1]):
        leaf = visited[at]
        k = _weights(how, squared_distances(tiles.blocks, leaf, query))
        counts, totals = remaining(tiles.blocks, leaf, query)
        if how.kernel == HYPERBOLA:
            k = select(counts > 0.0, k, 0.0)  # a left-out row sits on the pole
        weight, weighted = fma(k, counts, weight), fma(k, totals, weighted)
    return total(weight), total(weighted)


@compiled
def estimate(
    exact: Tiles,
    fast: Tiles,
    space: Space,
    weights: np.ndarray,
    h: float,
    task: Task,
    scale: Scale,
    span: float,
    n_rows: float,
    points: np.ndarray,
    slots: np.ndarray,
    outcomes: np.ndarray,
) -> None:
    """Fill the estimate and the twin's coefficient in each point's row of `outcomes`.

    A point with a slot (not -1) is the training row there, and is left out. `span` is the range of
    the packed targets. Float32 is tried first, wherever it may keep `tol`.
    """
    m, kernel = len(space.order), task.kernel
    values, factors = np.empty(m), np.empty(2 * m)
    values_f32, factors_f32 = np.empty(m, np.float32), np.empty(2 * m, np.float32)
    scratch, scratch32 = scratch_for(exact), scratch_for(fast)
    budget, lifted = _PRUNING_SHARE * task.tol * span, lift(kernel, True)
    rounding = (1 - _PRUNING_SHARE) * task.tol
    set_factors(space, weights, unit_length(kernel, h), True, factors_f32)
    set_factors(space, weights, 1.0, False, factors)
    for i in range(len(points)):
        complete, own = arrange(points, i, space, values), slots[i]
        others, twins, value = n_rows, 0.0, 0.0
        if own >= 0:
            count = exact.blocks[own // LANES, m, own % LANES]
            twins = twins_left(count, task.leave_out_duplicates)
            value = exact.blocks[own // LANES, m + 1, own % LANES] / count
            others += twins - count
        for p in range(m):
            centred = (values[p] - space.centre[p]) * space.per_unit[p]
            values_f32[p] = centred if p < space.numeric else values[p]
        query_f64 = Query(values, factors, complete, space.numeric, own, twins, value)
        query_f32 = Query(values_f32, factors_f32, complete, space.numeric, own, twins, value)
        size = _size(values_f32, factors_f32, space.numeric)
        margin, floor = single_limits(kernel, size, m, rounding)
        weight = weighted = 0.0
        if floor < np.inf:
            how = Weighting(kernel, margin, h, task.summarise, False)
            floor *= lifted * min(others, fast.heaviest)
            weight, weighted, leaves = walk(fast, query_f32, how, budget, floor, scratch32)
            floor *= max(min(leaves, others / fast.heaviest), 1.0)  # only these rows were rounded
        if floor < weight < np.inf and abs(weighted) < np.inf:
            weight, weighted = weight / lifted, weighted / lifted
        else:
            nearest = find_nearest(exact, query_f64, scratch)
            rough = is_rough_enough(kernel, nearest, h, rounding)
            how = Weighting(kernel, nearest, h, task.summarise, rough)
            weight, weighted, _ = walk(exact, query_f64, how, budget, 0.0, scratch)
        outcomes[i, ESTIMATE] = scale.origin + scale.unit * (weighted / weight)
        outcomes[i, TWIN] = 1 / weight if twins else 0.0


@inner
def _size(values: np.ndarray, factors: np.ndarray, numeric: int) -> float:
    """The norm of a scaled query, enlarged where a factor is too large for float32."""
    squared = 0.0
    for p in range(len(values)):
        squared += 1e-12 * factors[len(values) + p]
        if p < numeric and values[p] == values[p]:
            squared += np.float64(values[p] * factors[p]) ** 2
    return math.sqrt(squared)
