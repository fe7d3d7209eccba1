"""The tile index: every training row, sorted so that a query can skip most of them.

Rows come in runs, each sorted on its own, so adding rows does not rebuild everything.
"""

from collections.abc import Iterator

import numpy as np

from kernreg.common.units import ceil_div
from kernreg.compute.jit import read_only
from kernreg.compute.kernel.blocks import Scale, Space, aligned, narrow, pack
from kernreg.compute.kernel.criteria import ESTIMATE, Task
from kernreg.compute.kernel.index.boxes import Tiles, bound_leaves, bound_regions
from kernreg.compute.kernel.index.growable import GrowableArray
from kernreg.compute.kernel.index.neighbours import gather
from kernreg.compute.kernel.index.partition import REGION, sort_into_leaves
from kernreg.compute.kernel.index.walk import estimate
from kernreg.compute.kernel.rows import Rows
from kernreg.compute.simd import LANES
from kernreg.compute.threads import run_chunks, spans

_BATCH_SIZE = 32  # regions
_CACHED_ROWS = 20_000


class Index:
    def __init__(
        self, rows: Rows, space: Space, weights: np.ndarray, n_jobs: int | None = None
    ) -> None:
        """Index the first run. `weights` (packed) guide the sorting; any metric can be queried."""
        m = len(space.order)
        self.space, self.weights, self.scale = space, weights, Scale.of(rows.means)
        packed = (rows.means - self.scale.origin) / self.scale.unit
        self._middle = float(packed.mean())
        self._typical = max(float(np.abs(packed - self._middle).mean()), 1e-4)
        self._low, self._high = np.inf, -np.inf
        self._runs: list[tuple[int, int, int]] = []  # the first row, leaf and region of each
        self.size = 0
        kinds = np.float64, np.float32
        self._blocks = [GrowableArray(np.empty((0, m + 2, LANES), kind)) for kind in kinds]
        self._leaves = [GrowableArray(np.empty((0, 2 * m + 3, LANES), kind)) for kind in kinds]
        self._regions = GrowableArray(np.empty((0, 2 * m + 3)))
        self._first_leaves = GrowableArray(np.empty(0, np.int64))
        self.heads = GrowableArray(np.empty((0, LANES), np.int32))  # each slot's first row, or -1
        self.add_run(rows, 0, n_jobs)

    def add_run(self, rows: Rows, start: int, n_jobs: int | None) -> None:
        """Let `rows`, numbered from `start`, replace all rows from there on."""
        dropped = [run for run in self._runs if run[0] >= start]
        _, leaf, region = dropped[0] if dropped else (0, len(self.heads), len(self._regions))
        space = self.space.with_missing_from(rows.points) if start else self.space
        slots, bounds = _lay_out(
            *sort_into_leaves(rows.points, rows.heads, space, self.weights, n_jobs)
        )

        exact, fast = (array.resize_tail(leaf, len(slots)) for array in self._blocks)
        origin = np.append(space.centre, [0.0, 0.0])
        factor = np.append(space.per_unit[: space.numeric], np.ones(len(origin) - space.numeric))

        boxes, fast_boxes = (array.resize_tail(region, len(bounds) - 1) for array in self._leaves)
        heads = self.heads.resize_tail(leaf, len(slots))

        def fill(span: tuple[int, int]) -> None:
            own = bounds[span[0] : span[1] + 1]
            part = slice(own[0], own[-1])
            pack(rows, slots[part].ravel(), space, self.scale, exact[part])
            narrow(exact[part], origin, factor, fast[part])
            bound_leaves(
                exact[part], own - own[0], self._middle, self._typical, boxes[slice(*span)]
            )
            heads[part] = np.where(slots[part] < 0, -1, start + rows.heads[slots[part]])

        run_chunks(fill, spans(len(boxes), _BATCH_SIZE), n_jobs)
        self._regions.put(region, bound_regions(boxes))
        self._first_leaves.put(region, leaf + bounds[:-1])

        m = len(space.order)
        box_lines = [*range(m), *range(m), m, m, m]
        # An empty box runs from +inf to -inf, which a factor of 0 must not turn into NaN.
        self._scaling = origin, factor
        self._box_scaling = origin[box_lines], np.maximum(factor[box_lines], 1e-300)
        narrow(boxes, *self._box_scaling, fast_boxes)
        regions = _in_blocks(self._regions.values)
        self._tops = regions, aligned(regions.shape, np.float32)
        narrow(regions, *self._box_scaling, self._tops[1])

        self._runs = [*self._runs[: len(self._runs) - len(dropped)], (start, leaf, region)]
        self._low, self._high = min(self._low, rows.means.min()), max(self._high, rows.means.max())
        self.space, self.size = space, start + len(rows.points)
        self._n_rows = float(rows.counts.sum()) + start

    def nearby_order(self, points: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """An order in which each query finds most of its leaves still in the cache."""
        every = np.arange(len(points))
        if self.size < _CACHED_ROWS or len(points) <= LANES:
            return every
        return sort_into_leaves(points, every, self.space, self.weights, n_jobs)[0]

    def slots_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slots of these first rows, in the order that suits the cache, and the row in each."""
        wanted = np.zeros(self.size + 1, bool)  # the last is for padding, -1
        wanted[rows] = True
        heads = self.heads.values.ravel()
        slots = np.flatnonzero(wanted[heads])
        return slots, heads[slots]

    def scaled(self, double: bool) -> tuple[np.ndarray, ...]:
        """The first four fields of `Tiles`, with features centred and in units of their range."""
        if not double:
            return self._tiles(1)[:4]
        *arrays, first_leaves = self._tiles(0)[:4]
        scalings = self._scaling, self._box_scaling, self._box_scaling
        pairs = zip(arrays, scalings, strict=True)
        return *((a - at[:, None]) * by[:, None] for a, (at, by) in pairs), first_leaves

    def outcomes(
        self, points: np.ndarray, slots: np.ndarray, metric: tuple[np.ndarray, float], task: Task
    ) -> np.ndarray:
        """Each point's estimate and twin's coefficient (n, 2); one with a slot is left out."""
        outcomes = np.empty((len(points), 2))
        span = (self._high - self._low) / self.scale.unit
        fixed = self._tiles(0), self._tiles(1), self.space, *metric, task
        estimate(*fixed, span, self._n_rows, read_only(points), slots, outcomes)
        outcomes[..., ESTIMATE] = self.scale.origin + self.scale.unit * outcomes[..., ESTIMATE]
        return outcomes

    def neighbours(
        self, points: np.ndarray, twins: np.ndarray, metric: tuple[np.ndarray, float], task: Task
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each point, the rows that count and their coefficients, valid until the next."""
        rows, coefficients = np.empty(self.size, np.int64), np.empty(self.size)
        fixed = self._tiles(0), self.heads.values, read_only(twins, np.int32), self.space
        points = read_only(points)
        for i in range(len(points)):
            found = gather(*fixed, *metric, task, points, i, rows, coefficients)
            yield rows[:found], coefficients[:found]

    def _tiles(self, precision: int) -> Tiles:
        return Tiles(
            self._blocks[precision].values,
            self._leaves[precision].values,
            self._tops[precision],
            self._first_leaves.values,
            self._middle,
            self._typical,
        )


def _lay_out(order: np.ndarray, marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct row of each slot (leaves × LANES), and the leaves at which regions begin."""
    starts = np.flatnonzero(marks)
    used = np.arange(LANES) < np.diff(starts, append=len(order))[:, None]
    slots = np.full(used.shape, -1)
    slots[used] = order
    numbers = np.arange(len(starts))
    region_start = np.maximum.accumulate(np.where(marks[starts] == REGION, numbers, 0))
    return slots, np.append(np.flatnonzero((numbers - region_start) % LANES == 0), len(starts))


def _in_blocks(boxes: np.ndarray) -> np.ndarray:
    padded = np.zeros((ceil_div(len(boxes), LANES) * LANES, boxes.shape[1]))
    padded[: len(boxes)] = boxes
    return padded.reshape(-1, LANES, boxes.shape[1]).transpose(0, 2, 1).copy()
