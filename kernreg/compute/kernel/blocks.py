"""Rows packed into blocks of LANES, and the distance from a query to a whole block.

A block has a line of LANES values for each feature, then one of counts (0 pads a block) and one of
count × target. Float64 blocks hold the features as given, so that they subtract before they scale;
float32 blocks hold them centred and scaled.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kernreg.common.units import ceil_div
from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.kernel.rows import Rows, column_ranges
from kernreg.compute.simd import LANES, Vector, filled, fma, load, peek, select

MISSING_CODE = -2.0  # missing is one more category
ZERO: Any = np.int64(0)  # not a literal, for which Numba would compile a callee once more


class Space(NamedTuple):
    """How features are measured. Arrays are in packed order: complete, with gaps, nominal."""

    order: np.ndarray  # the column of each packed feature
    complete: int  # numeric features without missing values
    numeric: int
    centre: np.ndarray
    per_unit: np.ndarray  # 1 / range; 0 for a constant or a nominal feature
    # Values are brought within so many ranges: beyond, float64 cannot tell which row is nearest.
    farthest: float = 1e9

    @classmethod
    def of(cls, points: np.ndarray, nominal: np.ndarray, n_jobs: int | None = 1) -> "Space":
        """From the ranges of `points` (n_rows, n_features) and the mask of nominal columns."""
        low, high, _, missing = column_ranges(points, n_jobs)
        kinds = np.where(nominal, 2, missing > 0)
        order = kinds.argsort(kind="stable")
        low, high = np.where(nominal | (high < low), 0.0, [low, high])[:, order]
        per_unit = 1 / np.where(high - low > 1e-150, high - low, np.inf)
        complete, numeric = kinds[order].searchsorted([1, 2]).tolist()
        return cls(order, complete, numeric, (low + high) / 2, per_unit)

    def subset(self, kept: np.ndarray) -> "Space":
        """Only the packed features that the mask `kept` marks; the rest are not even packed."""
        complete, numeric = (int(kept[:stop].sum()) for stop in (self.complete, self.numeric))
        return Space(self.order[kept], complete, numeric, self.centre[kept], self.per_unit[kept])

    def centred_on(self, sample: np.ndarray) -> "Space":
        """On the medians of some rows, near which float32 then has the most digits."""
        ordered = np.sort(sample[:, self.order], axis=0)
        medians = ordered[(ordered == ordered).sum(axis=0) // 2, range(len(self.order))]
        known = (self.per_unit > 0) & (medians == medians)
        return self._replace(centre=np.where(known, medians, self.centre))

    def with_missing_from(self, points: np.ndarray) -> "Space":
        """The same ranges, for more rows, which may have gaps in complete features."""
        has_gaps = np.isnan(points[:, self.order[: self.complete]]).any(axis=0)
        return self._replace(complete=int(has_gaps.argmax())) if has_gaps.any() else self

    def metric(self, weights: np.ndarray, bandwidth: float) -> tuple[np.ndarray, float]:
        """The same kernel with packed weights of at most 1, so that distances cannot overflow."""
        largest = float(weights.max()) or 1.0
        width = min(max(bandwidth / math.sqrt(largest), 1e-140), 1e140)
        return weights[self.order] / largest, width


class Scale(NamedTuple):
    """Targets are packed as (y − origin) / unit, which lies within [-1, 1]."""

    origin: float
    unit: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Scale":
        low, high = float(values.min()), float(values.max())
        # The origin nearest to 0 keeps the digits both of small values and of small differences.
        return cls(min(max(0.0, low), high), math.ldexp(1.0, math.frexp(high - low)[1]))


class Query(NamedTuple):
    """One row whose distances to blocks are measured."""

    values: np.ndarray  # packed, in the precision of the blocks
    factors: np.ndarray  # from `set_factors`
    complete: int  # leading features that are missing neither here nor in the blocks
    numeric: int
    own: int  # the slot of a left-out row, or -1
    twins: float  # the rows that remain in that slot
    value: float  # and their mean target


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array that starts on a cache line: a vector load across two costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def pack_in_order(rows: Rows, space: Space, scale: Scale) -> np.ndarray:
    """Float64 blocks (n_blocks, n_features + 2, LANES) of the distinct rows."""
    count = len(rows.heads)
    slots = np.arange(ceil_div(count, LANES) * LANES)
    slots[count:] = -1
    blocks = aligned((len(slots) // LANES, len(space.order) + 2, LANES), np.float64)
    pack(rows, slots, space, scale, blocks)
    return blocks


@compiled
def pack(rows: Rows, slots: np.ndarray, space: Space, scale: Scale, blocks: np.ndarray) -> None:
    """Fill float64 blocks. `slots` names the distinct row of each lane; -1 pads."""
    m = len(space.order)
    heads = np.empty(LANES, np.int64)
    for block in range(len(blocks)):
        # Short loops, one array at a time, let the scattered reads overlap.
        rows_here = slots[block * LANES : (block + 1) * LANES]
        for lane in range(LANES):
            heads[lane] = rows.heads[max(rows_here[lane], 0)]
        for lane in range(LANES):
            row = max(rows_here[lane], 0)
            count = rows.counts[row] * (rows_here[lane] >= 0)
            blocks[block, m, lane] = count
            blocks[block, m + 1, lane] = count * ((rows.means[row] - scale.origin) / scale.unit)
        for p in range(m):
            for lane in range(LANES):
                blocks[block, p, lane] = rows.points[heads[lane], space.order[p]]
            for lane in range(LANES):
                blocks[block, p, lane] = _packed(blocks[block, p, lane], p, space)


@inlined
def _packed(x: float, p: int, space: Space) -> float:
    if p >= space.numeric:
        return MISSING_CODE if x != x else x
    if abs(x - space.centre[p]) * space.per_unit[p] > space.farthest:
        limit = space.farthest / space.per_unit[p]
        return space.centre[p] + math.copysign(limit, x - space.centre[p])
    return x


@inner
def arrange(points: np.ndarray, row: int, space: Space, values: np.ndarray) -> int:
    """Copy a row into packed order, and return its `Query.complete`."""
    complete = space.complete
    for p in range(len(values)):
        values[p] = _packed(points[row, space.order[p]], p, space)
        if values[p] != values[p]:
            complete = min(complete, p)
    return complete


@compiled
def narrow(exact: np.ndarray, origin: np.ndarray, factor: np.ndarray, fast: np.ndarray) -> None:
    """Float32 blocks from float64 ones: each line becomes (x − origin) × factor."""
    for block in range(len(exact)):
        for line in range(exact.shape[1]):
            shift, stretch = origin[line], factor[line]
            for lane in range(LANES):
                fast[block, line, lane] = (exact[block, line, lane] - shift) * stretch


@inner
def set_factors(
    space: Space, weights: np.ndarray, length: float, centred: bool, factors: np.ndarray
) -> None:
    """For distances in units of `length`: what multiplies each difference, then each mismatch."""
    m = len(weights)
    for p in range(m):
        root = math.sqrt(weights[p]) / length
        factors[p] = root if centred else root * space.per_unit[p]
        factors[m + p] = root * root


@inlined
def squared_distances(blocks: np.ndarray, block: int, query: Query) -> Vector:
    """D² = Σ w_p d_p² from a query to each row of a block."""
    return two_squared_distances(blocks, block, query, query.values, False)[0]


@inlined
def two_squared_distances(
    blocks: np.ndarray, block: int, query: Query, other: np.ndarray, prescaled: bool
) -> tuple[Vector, Vector]:
    """For a query and the values of another, which share each load. An unused one costs nothing."""
    one, factors, complete, numeric = query.values, query.factors, query.complete, query.numeric
    m = len(one)
    start = block * (m + 2) * LANES
    first = second = filled(blocks, 0.0)
    for p in range(complete):
        x, factor = load(blocks, start + p * LANES), 1.0 if prescaled else peek(factors, p)
        first = _plus_gap(first, x, peek(one, p), factor)
        second = _plus_gap(second, x, peek(other, p), factor)
    for p in range(complete, numeric):
        x, factor = load(blocks, start + p * LANES), 1.0 if prescaled else peek(factors, p)
        first = _plus_gap_or_miss(first, x, peek(one, p), factor, peek(factors, m + p))
        second = _plus_gap_or_miss(second, x, peek(other, p), factor, peek(factors, m + p))
    for p in range(numeric, m):
        x, mismatch = load(blocks, start + p * LANES), peek(factors, m + p)
        first = select(x != peek(one, p), first + mismatch, first)
        second = select(x != peek(other, p), second + mismatch, second)
    return first, second


@inlined
def _plus_gap(squared: Vector, x: Vector, q: float, factor: float) -> Vector:
    gap = (x - q) * factor
    return fma(gap, gap, squared)


@inlined
def _plus_gap_or_miss(squared: Vector, x: Vector, q: float, factor: float, miss: float) -> Vector:
    if q != q:
        return select(x == x, squared + miss, squared)
    return select(x == x, _plus_gap(squared, x, q, factor), squared + miss)
