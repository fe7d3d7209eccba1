"""The tile index: every training row, sorted so that a query can skip most of them.

Rows come in runs, each sorted on its own, so adding rows does not rebuild everything.
"""

from collections.abc import Iterator

import numpy as np

from kernreg.compute.jit import read_only
from kernreg.compute.kernel.blocks import Scale, Space, aligned, narrow, pack
from kernreg.compute.kernel.criteria import ESTIMATE, Task
from kernreg.compute.kernel.index.boxes import Tiles, bound_blocks, bound_leaves, in_blocks
from kernreg.compute.kernel.index.growable import GrowableArray
from kernreg.compute.kernel.index.neighbours import gather
from kernreg.compute.kernel.index.partition import REGION_ROWS, Partition, sort_into_leaves
from kernreg.compute.kernel.index.walk import estimate
from kernreg.compute.kernel.rows import Rows
from kernreg.compute.simd import LANES
from kernreg.compute.threads import run_chunks, spans

_BATCH_SIZE = 16  # regions
_CACHED_ROWS = 20_000
_CHUNK_PAIRS = 3e8

Metric = tuple[np.ndarray, float]  # packed weights and the bandwidth


class Index:
    def __init__(
        self,
        rows: Rows,
        space: Space,
        weights: np.ndarray,
        n_jobs: int | None,
        partition: Partition | None = None,
    ) -> None:
        """Index the first run. `weights` (packed) guide the sorting; any metric can be queried."""
        m = len(space.order)
        space = space.centred_on(rows.points[rows.heads[:: len(rows.heads) // 128 + 1]])
        self.space, self.weights, self.scale = space, weights, Scale.of(rows.means)
        some = rows.means[:: max(len(rows.means) // _CACHED_ROWS, 1)]
        packed = (some - self.scale.origin) / self.scale.unit
        self._middle = float(packed.mean())
        self._typical = max(float(np.abs(packed - self._middle).mean()), 1e-4)
        self._low, self._high = np.inf, -np.inf
        self._runs: list[tuple[int, int, int, float]] = []  # first row, leaf, region; weight
        self.size = 0
        kinds = np.float64, np.float32
        self._blocks = [GrowableArray(np.empty((0, m + 2, LANES), kind)) for kind in kinds]
        self._leaves = [GrowableArray(np.empty((0, 2 * m + 3, LANES), kind)) for kind in kinds]
        self._regions = GrowableArray(np.empty((0, 2 * m + 3)))
        self._first_leaves = GrowableArray(np.empty(0, np.int64))
        self.heads = GrowableArray(np.empty((0, LANES), np.int32))  # each slot's first row, or -1
        self._slots = GrowableArray(np.empty(0, np.int32))  # the other way round
        self.add_run(rows, 0, n_jobs, partition)

    def add_run(
        self, rows: Rows, start: int, n_jobs: int | None, partition: Partition | None = None
    ) -> None:
        """Let `rows`, numbered from `start`, replace all rows from there on."""
        dropped = [run for run in self._runs if run[0] >= start]
        _, leaf, region, _ = dropped[0] if dropped else (0, len(self.heads), len(self._regions), 0)
        space = self.space.with_missing_from(rows.points) if start else self.space
        order, cuts = partition or sort_into_leaves(*rows[:2], space, self.weights, n_jobs)
        starts, bounds = _lay_out(cuts)

        m, count = len(space.order), len(starts) - 1
        origin = np.append(space.centre, [0.0, 0.0])
        factor = np.append(space.per_unit[: space.numeric], np.ones(m + 2 - space.numeric))
        box_lines = [*range(m), *range(m), m, m, m]
        self._scaling = origin, factor
        # An empty box runs from +inf to -inf, which a factor of 0 must not turn into NaN.
        self._box_scaling = origin[box_lines], np.maximum(factor[box_lines], 1e-300)

        exact, fast = (array.resize_tail(leaf, count) for array in self._blocks)
        boxes, fast_boxes = (array.resize_tail(region, len(bounds) - 1) for array in self._leaves)
        heads = self.heads.resize_tail(leaf, count)
        slot_of = self._slots.resize_tail(start, len(rows.points))
        around = self._regions.resize_tail(region, len(boxes))

        def fill(span: tuple[int, int]) -> None:
            some, own = slice(*span), bounds[span[0] : span[1] + 1]
            part, edges = slice(own[0], own[-1]), starts[own[0] : own[-1] + 1]
            slots = np.full(heads[part].shape, -1)
            used, found = np.arange(LANES) < np.diff(edges)[:, None], order[edges[0] : edges[-1]]
            slots[used] = found
            slot_of[rows.heads[found]] = (leaf + own[0]) * LANES + np.flatnonzero(used)
            pack(rows, slots.ravel(), space, self.scale, exact[part])
            narrow(exact[part], origin, factor, fast[part])
            bound_leaves(exact[part], own - own[0], self._middle, self._typical, boxes[some])
            narrow(boxes[some], *self._box_scaling, fast_boxes[some])
            around[some] = bound_blocks(boxes[some])
            heads[part] = np.where(slots < 0, -1, start + rows.heads[slots])

        run_chunks(fill, spans(len(boxes), _BATCH_SIZE), n_jobs)
        self._first_leaves.put(region, leaf + bounds[:-1])
        regions = in_blocks(self._regions.values)
        upper = [regions, in_blocks(bound_blocks(regions))]
        fast_upper = [aligned(level.shape, np.float32) for level in upper]
        for level, narrowed in zip(upper, fast_upper, strict=True):
            narrow(level, *self._box_scaling, narrowed)
        heaviest = float(self._leaves[0].values[:, -3].max())
        rest, sizes = self._first_leaves.values, (self._middle, self._typical, heaviest)
        self._exact, self._fast = (
            Tiles(blocks.values, leaves.values, regions, rest, tops, *sizes)
            for blocks, leaves, (regions, tops) in zip(
                self._blocks, self._leaves, (upper, fast_upper), strict=True
            )
        )

        kept = self._runs[: len(self._runs) - len(dropped)]
        self._runs = [*kept, (start, leaf, region, float(rows.counts.sum()))]
        self._low, self._high = min(self._low, rows.means.min()), max(self._high, rows.means.max())
        self.space, self.size = space, start + len(rows.points)
        self._n_rows = sum(run[-1] for run in self._runs)

    def estimates(
        self, points: np.ndarray, metric: Metric, task: Task, n_jobs: int | None
    ) -> np.ndarray:
        """For each of `points` (n_rows, n_features)."""
        n = len(points)
        if n == 1:
            return self.outcomes(points, np.array([-1]), metric, task)[:, ESTIMATE]
        order, out = np.arange(n), np.empty(n)
        if self.size >= _CACHED_ROWS and n > LANES:  # so that a query finds its leaves in the cache
            order = sort_into_leaves(points, order, self.space, self.weights, n_jobs, 4)[0]

        def fill(span: tuple[int, int]) -> None:
            chosen = order[slice(*span)]
            found = self.outcomes(points[chosen], np.full(len(chosen), -1), metric, task)
            out[chosen] = found[:, ESTIMATE]

        run_chunks(fill, self.chunks(n), n_jobs, "Predicting")
        return out

    def chunks(self, queries: int, most: int = 1024) -> list[tuple[int, int]]:
        """Even if nothing can be pruned, each ends soon after Ctrl-C."""
        return spans(queries, min(max(int(_CHUNK_PAIRS / self.size), 1), most))

    def slots_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slots of these first rows, in the order that suits the cache, and the row in each."""
        slots = np.sort(self._slots.values[rows]).astype(np.int64)
        return slots, self.heads.values.ravel()[slots]

    def scaled(self, double: bool) -> tuple[np.ndarray, ...]:
        """The first four fields of `Tiles`, with features centred and in units of their range."""
        if not double:
            return self._fast[:4]
        *arrays, first_leaves = self._exact[:4]
        scalings = self._scaling, self._box_scaling, self._box_scaling
        pairs = zip(arrays, scalings, strict=True)
        return *((a - at[:, None]) * by[:, None] for a, (at, by) in pairs), first_leaves

    def outcomes(
        self, points: np.ndarray, slots: np.ndarray, metric: Metric, task: Task
    ) -> np.ndarray:
        """Each point's estimate and twin's coefficient (n, 2); one with a slot is left out."""
        outcomes = np.empty((len(points), 2))
        if len(self.heads) == 1:  # float32 would save nothing
            task = task._replace(tol=0.0)
        span = (self._high - self._low) / self.scale.unit
        fixed = self._exact, self._fast, self.space, *metric, task
        estimate(*fixed, self.scale, span, self._n_rows, read_only(points), slots, outcomes)
        return outcomes

    def neighbours(
        self, points: np.ndarray, twins: np.ndarray, metric: Metric, task: Task
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each point, the rows that count and their coefficients, valid until the next."""
        rows, coefficients = np.empty(self.size, np.int64), np.empty(self.size)
        fixed = self._exact, self.heads.values, read_only(twins, np.int32), self.space
        points = read_only(points)
        for i in range(len(points)):
            found = gather(*fixed, *metric, task, self._n_rows, points, i, rows, coefficients)
            yield rows[:found], coefficients[:found]


def _lay_out(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions at which leaves begin, and the leaves at which regions do, with ends."""
    starts = np.flatnonzero(cuts > LANES)
    numbers = np.arange(len(starts))
    region_start = np.maximum.accumulate(np.where(cuts[starts] > REGION_ROWS, numbers, 0))
    firsts = np.flatnonzero((numbers - region_start) % LANES == 0)
    return np.append(starts, len(cuts)), np.append(firsts, len(starts))
