"""The single rows behind an estimate, and weighted quantiles of their targets."""

import numpy as np

from kernreg.compute.jit import compiled, inner
from kernreg.compute.kernel.blocks import Query, Space, arrange, set_factors, squared_distances
from kernreg.compute.kernel.criteria import Task
from kernreg.compute.kernel.index.boxes import Tiles
from kernreg.compute.kernel.index.walk import Weighting, find_nearest, scratch_for, walk
from kernreg.compute.kernel.kernels import relative_weights
from kernreg.compute.simd import LANES, bits, first_lane, store


@compiled
def gather(
    tiles: Tiles,
    heads: np.ndarray,
    twins: np.ndarray,
    space: Space,
    weights: np.ndarray,
    bandwidth: float,
    task: Task,
    n_rows: float,
    points: np.ndarray,
    i: int,
    rows: np.ndarray,
    coefficients: np.ndarray,
) -> int:
    """List the coefficients, for a weight of 1, of all rows but `tol`'s worth for point `i`.

    `heads` gives the first row of each slot, and `twins` the way from each row to its next twin.
    """
    m, scratch, lane_weights = len(weights), scratch_for(tiles), np.empty(LANES)
    values, factors = np.empty(m), np.empty(2 * m)
    set_factors(space, weights, 1.0, False, factors)
    query = Query(values, factors, arrange(points, i, space, values), space.numeric, -1, 0.0, 0.0)
    nearest = find_nearest(tiles, query, scratch)
    # Every row adds at least `typical` to its box's mass, so this budget bounds skipped weight.
    budget = task.tol / 2 * tiles.typical
    how = Weighting(task.kernel, nearest, bandwidth, False, False)
    weight, _, visited = walk(tiles, query, how, budget, 0.0, scratch)
    negligible = task.tol / 2 * weight / n_rows
    found = 0
    for leaf in scratch.visited[:visited]:
        distances = squared_distances(tiles.blocks, leaf, query)
        k, _ = relative_weights(task.kernel, distances, nearest, bandwidth)
        store(lane_weights, 0, k / weight)
        lanes = bits(k > negligible)
        while lanes:
            lane = first_lane(lanes)
            lanes &= lanes - 1
            row = heads[leaf, lane]
            while row >= 0:
                rows[found], coefficients[found] = row, lane_weights[lane]
                found += 1
                row = row + twins[row] if twins[row] else -1
    return found


@compiled
def weighted_quantiles(
    values: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    levels: np.ndarray,
    widening: float,
    out: np.ndarray,
) -> None:
    """For each level, the least value at which the weights up to it reach that share.

    Its distance from the weighted mean is multiplied by `widening`.
    """
    chosen, whole, weighted = np.empty(len(rows)), 0.0, 0.0
    for j in range(len(rows)):
        chosen[j] = values[rows[j]]
        whole += weights[j]
        weighted += weights[j] * chosen[j]
    for at in range(len(levels)):
        out[at] = _select(chosen, weights, levels[at] * whole * (1 - 1e-12))
        out[at] += (widening - 1) * (out[at] - weighted / whole)


@inner
def _select(values: np.ndarray, weights: np.ndarray, wanted: float) -> float:
    low, high = 0, len(values)
    while True:
        pivot = values[low + (high - low) * 5 // 13]
        cut, below, equal = low, 0.0, 0.0
        for j in range(low, high):
            value, weight = values[j], weights[j]
            values[j], weights[j] = values[cut], weights[cut]
            values[cut], weights[cut] = value, weight
            cut += value < pivot
            below += weight * (value < pivot)
            equal += weight * (value == pivot)
        if cut > low and below >= wanted:
            high = cut
            continue
        wanted -= below + equal
        low = cut
        for j in range(cut, high):
            if values[j] == pivot:
                values[j], values[low] = values[low], values[j]
                weights[j], weights[low] = weights[low], weights[j]
                low += 1
        if wanted <= 0 or low == high:
            return pivot
