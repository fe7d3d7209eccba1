"""Bounding boxes, LANES to a block, and how near a query can be to a row inside each.

A block of boxes has a line of lows for each feature, a line of highs for each, and lines of
counts, of count × target and of masses. A box's mass is Σ (|y − middle| + typical) over its rows,
so that mass × the kernel's weight at the box bounds how far these rows can pull an estimate. A mass
of 0 pads a block.
"""

from typing import NamedTuple

import numpy as np

from kernreg.compute.jit import compiled, inlined
from kernreg.compute.kernel.blocks import Query, aligned
from kernreg.compute.simd import (
    LANES,
    Vector,
    filled,
    fma,
    greatest,
    least,
    load,
    maximum,
    minimum,
    peek,
    select,
    total,
)


class Tiles(NamedTuple):
    """The index in one precision."""

    blocks: np.ndarray  # one for each leaf
    leaves: np.ndarray  # for each region, the boxes of its leaves
    regions: np.ndarray  # the boxes of the regions
    first_leaves: np.ndarray  # for each region
    tops: np.ndarray  # a box around each block of `regions`
    middle: float  # the mean target
    typical: float  # the mean distance of targets from it
    heaviest: float  # the greatest count of a leaf


@compiled
def bound_leaves(
    blocks: np.ndarray, bounds: np.ndarray, middle: float, typical: float, leaves: np.ndarray
) -> None:
    """Box the leaves bounds[r] to bounds[r + 1] into leaves[r]. Missing values are left out."""
    m = blocks.shape[1] - 2
    for region in range(len(leaves)):
        for lane in range(LANES):
            leaf = bounds[region] + lane
            real = leaf < bounds[region + 1]
            start = leaf * (m + 2) * LANES if real else 0
            counts = load(blocks, start + m * LANES) * real
            for p in range(m):
                x = select(counts > 0.0, load(blocks, start + p * LANES), np.nan)
                leaves[region, p, lane] = least(minimum(x, np.inf))
                leaves[region, m + p, lane] = greatest(maximum(x, -np.inf))
            totals = load(blocks, start + (m + 1) * LANES) * real
            pull = totals - counts * middle
            leaves[region, 2 * m, lane], leaves[region, 2 * m + 1, lane] = (
                total(counts),
                total(totals),
            )
            leaves[region, 2 * m + 2, lane] = total(fma(counts, typical, maximum(pull, 0.0 - pull)))


def bound_blocks(boxes: np.ndarray) -> np.ndarray:
    """For each block of boxes, a row of its lows, highs and sums."""
    m = boxes.shape[1] // 2 - 1
    return np.hstack([boxes[:, :m].min(2), boxes[:, m:-3].max(2), boxes[:, -3:].sum(2)])


def in_blocks(boxes: np.ndarray) -> np.ndarray:
    """Such rows, LANES to a block."""
    count, lines = boxes.shape
    empty = np.repeat([np.inf, -np.inf, 0.0], [lines // 2 - 1, lines // 2 - 1, 3])
    padded = np.vstack([boxes, np.broadcast_to(empty, (-count % LANES, lines))])
    blocks = aligned((len(padded) // LANES, lines, LANES), np.float64)
    blocks[:] = padded.reshape(-1, LANES, lines).transpose(0, 2, 1)
    return blocks


@inlined
def masses(boxes: np.ndarray, block: int) -> Vector:
    return load(boxes, ((block + 1) * boxes.shape[1] - 1) * LANES)


@inlined
def least_distances(boxes: np.ndarray, block: int, query: Query) -> Vector:
    """For each box, a D² that none of its rows undercuts; infinite for padding."""
    m, factors = len(query.values), query.factors
    start = block * boxes.shape[1] * LANES
    squared = filled(boxes, 0.0)
    for p in range(m):
        if not peek(factors, m + p):
            continue
        q = peek(query.values, p)
        below, above = load(boxes, start + p * LANES) - q, q - load(boxes, start + (m + p) * LANES)
        gap = maximum(maximum(below, above), 0.0)  # 0 if the query's value is missing
        if p < query.complete:
            gap = gap * peek(factors, p)
            squared = fma(gap, gap, squared)
        elif p < query.numeric:
            gap = gap * peek(factors, p)
            squared = minimum(fma(gap, gap, squared), squared + peek(factors, m + p))
        else:
            squared = select(gap > 0.0, squared + peek(factors, m + p), squared)
    return select(masses(boxes, block) > 0.0, squared, np.inf)


@inlined
def greatest_distances(boxes: np.ndarray, block: int, query: Query) -> Vector:
    """For each box, a D² that none of its rows exceeds."""
    m, factors = len(query.values), query.factors
    start = block * boxes.shape[1] * LANES
    squared = filled(boxes, 0.0)
    for p in range(m):
        q, miss = peek(query.values, p), peek(factors, m + p)
        below, above = q - load(boxes, start + p * LANES), load(boxes, start + (m + p) * LANES) - q
        gap = maximum(maximum(below, above), 0.0)
        if p < query.numeric:  # a box does not know whether one of its rows lacks the value
            gap = gap * peek(factors, p)
            squared = squared + maximum(gap * gap, miss * (p >= query.complete))
        else:
            squared = select(gap > 0.0, squared + miss, squared)
    return squared
