"""The single rows behind an estimate."""

import numpy as np

from kernreg.compute.jit import compiled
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
