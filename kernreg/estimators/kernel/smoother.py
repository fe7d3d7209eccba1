"""A fitted kernel regression on encoded rows: its training rows, its metric and its index."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Self

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.model_file import State
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.criteria import Task
from kernreg.compute.kernel.index.growable import GrowableArray
from kernreg.compute.kernel.index.tiles import Index
from kernreg.compute.kernel.kernels import KERNELS, PRUNABLE
from kernreg.compute.kernel.rows import Rows, chain_twins, number_distinct
from kernreg.compute.threads import run_chunks
from kernreg.estimators.encoding import are_weights
from kernreg.estimators.kernel.examples import Examples
from kernreg.estimators.kernel.settings import read_bandwidth, read_task, refuse_hours
from kernreg.estimators.kernel.spread import Spread
from kernreg.estimators.kernel.transforms import Transforms

# The index, each row's residual, and the chains of twins; not stored, but built on first use.
Indexed = tuple[Index, GrowableArray, GrowableArray]


class Smoother:
    """Estimates for encoded rows (n_rows, n_features), in the target's units."""

    def __init__(
        self,
        examples: Examples,
        transforms: Transforms,
        space: Space,
        weights: np.ndarray,
        bandwidth: float,
        task: Task,
    ) -> None:
        self.features, self.targets = map(GrowableArray, examples[:2])
        self.counts = None if examples.counts is None else GrowableArray(examples.counts)
        self.transforms, self.space, self.task = transforms, space, task
        self.weights, self.bandwidth = weights, bandwidth
        self.metric = space.metric(weights, bandwidth)
        # What the index is built from, so that a loaded model gives the same bits.
        self._sorting, self._run_starts = self.metric[0], [0]
        self.signed = bool(examples.targets.min() < 0)
        self.spread: Spread | None = None
        self.calibrated = False  # whether quantiles come from `spread`, not from the neighbours
        self._built: Indexed | None = None

    @property
    def examples(self) -> Examples:
        counts = None if self.counts is None else self.counts.values
        return Examples(self.features.values, self.targets.values, counts)

    def smoothed(self, examples: Examples, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The points and the residuals of training rows."""
        points = self.transforms.points(examples.features, n_jobs)
        return points, self.transforms.residuals(points, examples.targets, n_jobs)

    def adopt(self, index: Index, residuals: np.ndarray, groups: np.ndarray) -> None:
        """Take the index of all rows from the fit, which has the parts at hand."""
        self._sorting = index.weights
        self._built = index, GrowableArray(residuals), GrowableArray(chain_twins(groups))

    def append(self, examples: Examples, n_jobs: int | None) -> None:
        size, (features, targets, counts) = len(self.targets), examples
        # Like a binary counter: a run is sorted anew only together with as many rows again.
        start, starts = size, list(self._run_starts)
        while len(starts) > 1 and start - starts[-1] <= 2 * (size + len(targets) - start):
            start = starts.pop()
        built, self._built = self._built, None  # if interrupted, the next query builds afresh
        self.features.put(size, features)
        if counts is not None and self.counts is None:
            self.counts = GrowableArray(np.ones(size))
        if self.counts is not None:
            self.counts.put(size, examples.each_count)
        self.targets.put(size, targets)
        self._run_starts = [*starts, start]
        self.signed |= bool(targets.min() < 0)
        if built:
            self._built = self._index_run(built, start, len(self.targets), n_jobs)

    def estimates(self, features: np.ndarray, n_jobs: int | None) -> np.ndarray:
        points = self.transforms.points(features, n_jobs)
        index = self._index(len(points), n_jobs)
        return self.means(points, index.estimates(points, self.metric, self.task, n_jobs), n_jobs)

    def means(self, points: np.ndarray, residuals: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """In the target's units, from the smoothed residuals."""
        values = self.transforms.with_trend(points, residuals, n_jobs)
        if self.spread and self.transforms.target_floor:
            values = self.spread.log_mean(points, values, n_jobs)
        return self.in_units(values)

    def quantiles(self, features: np.ndarray, levels: np.ndarray, n_jobs: int | None) -> np.ndarray:
        points, transforms = self.transforms.points(features, n_jobs), self.transforms
        if self.spread and self.calibrated:
            found = self._index(len(points), n_jobs).estimates(
                points, self.metric, self.task, n_jobs
            )
            centres = transforms.with_trend(points, found, n_jobs)
            return self.in_units(self.spread.quantile(points, centres, levels, n_jobs))
        index, out = self._index(10 * len(points), n_jobs), np.empty((len(points), len(levels)))
        residuals = self._parts(n_jobs)[1].values

        def select(span: tuple[int, int]) -> None:
            found = self._neighbours(points[slice(*span)], self.task)
            for i, (rows, b) in enumerate(found, span[0]):
                order = (values := residuals[rows]).argsort()
                ends = b[order].cumsum()
                out[i] = values[order[ends.searchsorted(levels * ends[-1] * (1 - 1e-12))]]
                out[i] += (transforms.optimism - 1) * (out[i] - (b * values).sum() / ends[-1])

        run_chunks(select, index.chunks(len(points), 32), n_jobs, "Predicting")
        return self.in_units(transforms.with_trend(points, out, n_jobs))

    def in_units(self, values: np.ndarray) -> np.ndarray:
        """A trend must not take a time or a size below 0."""
        targets = self.transforms.targets(values)
        return targets if self.signed else np.maximum(targets, 0)

    def strongest(
        self, features: np.ndarray, count: int, n_jobs: int | None
    ) -> list[tuple[np.ndarray, np.ndarray, float]]:
        """For each query: the rows that weigh most, their coefficients, and 1 / Σ b² over all."""
        self._parts(n_jobs)
        task, found = self.task._replace(tol=min(self.task.tol, 1e-12)), []
        for rows, b in self._neighbours(self.transforms.points(features), task):
            kept = np.flatnonzero(b >= np.partition(b, -min(count, len(b)))[-min(count, len(b))])
            kept = kept[np.lexsort((rows[kept], -b[kept]))][:count]
            squares = b * b / self.examples.each_count[rows]
            found.append((rows[kept], b[kept], 1 / float(squares.sum())))
        return found

    def _neighbours(
        self, points: np.ndarray, task: Task
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        index, _, twins = self._parts(1)
        for rows, b in index.neighbours(points, twins.values, self.metric, task):
            yield rows, b if self.counts is None else b * self.counts.values[rows]

    def _index(self, queries: int, n_jobs: int | None) -> Index:
        if not (self.task.tol and self.task.kernel in PRUNABLE):
            refuse_hours(
                len(self.targets) * queries,
                len(self.space.order),
                n_jobs,
                "fit with the exponential_quadratic kernel and tol above 0, which skip far rows, "
                "or predict the table in parts",
            )
        return self._parts(n_jobs)[0]

    def _parts(self, n_jobs: int | None) -> Indexed:
        built = self._built
        if built is None:
            for start, stop in pairwise([*self._run_starts, len(self.targets)]):
                built = self._index_run(built, start, stop, n_jobs)
            assert built
            self._built = built
        return built

    def _index_run(
        self, built: Indexed | None, start: int, stop: int, n_jobs: int | None
    ) -> Indexed:
        examples = self.examples.take(slice(start, stop))
        points, residuals = self.smoothed(examples, n_jobs)
        if not (np.abs(residuals) < 1e307).all():  # the kernels would find no neighbour at all
            raise InputError("the model is damaged: its trend overflows on its own rows")
        groups = number_distinct(points, n_jobs)
        rows = Rows.merged(points, residuals, groups, examples.counts)
        if built is None:
            index = Index(rows, self.space, self._sorting, n_jobs)
            return index, GrowableArray(residuals), GrowableArray(chain_twins(groups))
        built[0].add_run(rows, start, n_jobs)
        built[1].put(start, residuals)
        built[2].put(start, chain_twins(groups))
        return built

    def __getstate__(self) -> State:
        return vars(self) | {"_built": None}  # the index suits this processor only

    def to_state(self) -> State:
        return {
            "features": self.features.values,
            "targets": self.targets.values[: len(self.features)],
            "counts": self.examples.counts,
            "spread": self.spread and self.spread.to_state(),
            "calibrated": self.calibrated,
            "transforms": self.transforms.to_state(),
            "space": self.space._asdict(),
            "weights": self.weights,
            "bandwidth": self.bandwidth,
            "kernel": KERNELS[self.task.kernel],
            "tol": self.task.tol,
            "summarise": self.task.summarise,
            "sorting": self._sorting,
            "run_starts": self._run_starts,
        }

    @classmethod
    def from_state(cls, state: State, nominal: np.ndarray) -> Self:
        features, targets, weights, sorting = (
            np.ascontiguousarray(state[name], np.float64)
            for name in ("features", "targets", "weights", "sorting")
        )
        counts = None if state["counts"] is None else np.array(state["counts"], np.float64)
        starts = [int(start) for start in state["run_starts"]]
        space = _checked_space(state["space"], nominal)
        task = read_task(state["kernel"], "press", state["tol"])
        if not (
            targets.ndim == 1
            and features.shape == (len(targets), len(nominal))
            and weights.shape == nominal.shape
            and sorting.shape == space.order.shape
            and starts[0] == 0
            and (np.diff([*starts, len(targets)]) > 0).all()
            and np.isfinite(targets).all()
            and (counts is None or (counts.shape == targets.shape and are_weights(counts).all()))
            and not np.isinf(features).any()
            and ((weights >= 0) & (weights < np.inf)).all()
        ):
            raise ValueError("the training rows do not match the features")
        smoother = cls(
            Examples(features, targets, counts),
            Transforms.from_state(state["transforms"], nominal),
            space,
            weights,
            read_bandwidth(state["bandwidth"]),
            task._replace(summarise=bool(state["summarise"]) and task.kernel not in PRUNABLE),
        )
        smoother._sorting, smoother._run_starts = sorting, starts
        smoother.spread = (
            None if state["spread"] is None else Spread.from_state(state["spread"], nominal)
        )
        smoother.calibrated = bool(state["calibrated"])
        return smoother


def _checked_space(state: State, nominal: np.ndarray) -> Space:
    space = Space(
        np.array(state["order"], np.int64),
        int(state["complete"]),
        int(state["numeric"]),
        np.array(state["centre"], np.float64),
        np.array(state["per_unit"], np.float64),
    )
    if not (
        space.order.ndim == 1
        and 0 < len(space.order) == len(set(space.order.tolist()) & set(range(len(nominal))))
        and 0 <= space.complete <= space.numeric == (~nominal[space.order]).sum()
        and space.centre.shape == space.per_unit.shape == space.order.shape
        and np.isfinite([space.centre, space.per_unit]).all()
    ):
        raise ValueError("the ranges do not match the features")
    return space
