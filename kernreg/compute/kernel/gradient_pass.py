"""The criterion with its gradient: some left-out rows against an index of all, on threads."""

import copy
from typing import Any, NamedTuple

import numpy as np

from kernreg.common.units import ceil_div
from kernreg.compute.kernel.blocks import aligned
from kernreg.compute.kernel.criteria import (
    DISPERSION,
    ESTIMATE,
    FREEDOM,
    PRESS,
    PRESS_STAR,
    STEPSS,
    TWIN,
    Task,
    criterion_value,
)
from kernreg.compute.kernel.gradient import OF_ESTIMATE, OF_SQUARES, OF_WEIGHT, differentiate
from kernreg.compute.kernel.index.tiles import Index
from kernreg.compute.kernel.kernels import GAUSSIAN, UNIFORM
from kernreg.compute.kernel.rows import Rows
from kernreg.compute.simd import LANES
from kernreg.compute.threads import run_chunks, spans

_DEPTH, _EXACT_DEPTH = 6.5, 28.0  # in D² / h²: a block with no row nearer than this is skipped
_ROUGH_DEPTH = 2.0
_MIN_ROWS_FOR_STAND_INS = 4096
_MIN_WORK, _MAX_WORK = 3e6, 1e9  # feature comparisons in a chunk: worth a thread, short for Ctrl-C


class Slopes(NamedTuple):
    """A criterion, and derivatives of its logarithm by the θ_p = w_p / h² of k features."""

    score: float
    gradient: np.ndarray  # (k,)
    noise: np.ndarray  # (k,): the standard error of PRESS's part of the gradient
    jacobian: np.ndarray  # (n, k): JᵀJ is Gauss and Newton's approximation of the Hessian
    weight: float  # the mean of Σ K
    weight_gradient: np.ndarray  # (k,): of its logarithm; zeros unless asked for


class GradientPass:
    """Leave-one-out scores and slopes of fixed rows. No result depends on the threads."""

    def __init__(
        self, rows: Rows, index: Index, task: Task, chosen: np.ndarray, n_jobs: int | None
    ) -> None:
        """`chosen` are the distinct rows to leave out, in order; `index` holds all of `rows`.

        With a `task.tol` of 0 the pass is in float64 and weighs every row that counts.
        """
        self.index, self._task, self._n_jobs = index, task, n_jobs
        self._slots, heads = index.slots_of(rows.heads[chosen])
        chosen, scale = chosen[np.searchsorted(rows.heads[chosen], heads)], index.scale
        self._counts, self._n_rows = rows.counts[chosen], float(rows.counts.sum())
        self._means = (rows.means[chosen] - scale.origin) / scale.unit
        self._scatter = rows.scatter[chosen] / scale.unit / scale.unit
        # STEPSS divides by a variance of coefficients, which float32 may cancel away.
        double = not task.tol or task.criterion == STEPSS
        blocks, *self._boxes = index.scaled(double)
        gaussian = _DEPTH if task.tol else _EXACT_DEPTH
        self._depth = {GAUSSIAN: gaussian, UNIFORM: 1.0}.get(task.kernel, np.inf)
        far = task.tol and self._depth == np.inf and len(rows.heads) > _MIN_ROWS_FOR_STAND_INS
        self._stand_ins = len(blocks) if far else 0
        self._blocks = _with_stand_ins(blocks, self._boxes[-1]) if far else blocks

    def rough(self) -> "GradientPass":
        """The same pass over the nearest rows only, which still shows a gradient's sign."""
        twin = copy.copy(self)
        twin._depth = (
            min(self._depth, _ROUGH_DEPTH) if self._task.kernel == GAUSSIAN else self._depth
        )
        return twin

    def scores(self, weights: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
        """The criterion for each row of packed `weights`."""

        def score(theta: np.ndarray, n_jobs: int | None = 1) -> float:
            return self._score(self._run(theta, np.empty(0, np.int64), 0, n_jobs)[0])

        work = self._work(weights.shape[1]) * len(self._slots)
        thetas = weights / bandwidths[:, None] ** 2
        if work > 16 * _MIN_WORK:  # threads share out the rows of a long pass, else the metrics
            return np.array([score(theta, self._n_jobs) for theta in thetas])
        return np.array(run_chunks(score, thetas, self._n_jobs if work > _MIN_WORK / 3 else 1))

    def slopes(self, theta: np.ndarray, wanted: np.ndarray, of_weight: bool = False) -> Slopes:
        """At the packed `theta`, by the packed features `wanted`; also of Σ K if `of_weight`."""
        lines = {PRESS: 1 + of_weight, PRESS_STAR: 2, STEPSS: 3}[self._task.criterion]
        outcomes, slopes = self._run(theta, wanted, lines, self._n_jobs)
        counts, twin, freedom = self._counts, outcomes[:, TWIN], outcomes[:, FREEDOM]
        errors, score = self._means - outcomes[:, ESTIMATE], self._score(outcomes)
        press = (counts * errors**2 + self._scatter * (1 + twin) ** 2).sum() + 1e-300
        parts = slopes[OF_ESTIMATE] * (-2 * counts * errors / press)[:, None]
        if twin.any():
            parts -= slopes[OF_WEIGHT] * (2 * self._scatter * (1 + twin) * twin / press)[:, None]
        gradient = np.einsum("ip->p", parts)

        def summed(factors: np.ndarray, line: int) -> np.ndarray:
            return np.einsum("i,ip->p", factors, slopes[line])

        with np.errstate(all="ignore"):  # where a divisor is 0 the score is infinite
            if self._task.criterion == PRESS_STAR:
                gradient -= (
                    summed(counts * freedom * (1 - freedom), OF_WEIGHT) / (counts * freedom).sum()
                )
            elif self._task.criterion == STEPSS:
                others = self._n_rows - (
                    counts if self._task.leave_out_duplicates else counts.clip(0, 1)
                )
                squares = outcomes[:, DISPERSION] + 1 / others
                divisor = press * self.index.scale.unit**2 / score / counts.sum()
                rise = summed(counts, OF_SQUARES) - summed(counts * squares, OF_WEIGHT)
                gradient -= rise / (divisor**2 * (counts * others).sum())
            sums = freedom / (1 - freedom)
            weight_gradient = summed(sums / (sums.sum() + 1e-300), OF_WEIGHT)
        noise = np.sqrt(np.einsum("ip,ip->p", parts, parts))
        jacobian = slopes[OF_ESTIMATE] * np.sqrt(2 * counts / press)[:, None]
        return Slopes(score, gradient, noise, jacobian, float(sums.mean()), weight_gradient)

    def _score(self, outcomes: np.ndarray) -> float:
        targets = self._counts, self._means, self._scatter
        unit = self.index.scale.unit
        return criterion_value(outcomes, *targets, self._n_rows, self._task) * unit * unit

    def _work(self, features: int) -> int:
        """Feature comparisons for one left-out row, if nothing can be skipped."""
        return (len(self._blocks) - self._stand_ins) * LANES * (features + 4)

    def _run(
        self, theta: np.ndarray, wanted: np.ndarray, lines: int, n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        n, space, task = len(self._slots), self.index.space, self._task
        outcomes, slopes = np.empty((n, 4)), np.zeros((3, n, len(wanted)))
        options = space.complete, space.numeric, task.kernel, lines, task.leave_out_duplicates
        factors = np.append(np.sqrt(theta), theta).astype(self._blocks.dtype)
        active = np.flatnonzero(theta)
        settings = *options, self._stand_ins, self._n_rows, self._depth
        fixed: Any = self._blocks, *self._boxes, settings, factors, active, wanted, self._slots
        work = self._work(len(active) + lines * len(wanted))
        size = min(
            max(min(ceil_div(n, 16), 128), int(_MIN_WORK / work)), int(_MAX_WORK / work) + 64
        )
        calls: list[Any] = [(*fixed, span, outcomes, slopes) for span in spans(n, size)]
        run_chunks(lambda arguments: differentiate(*arguments), calls, n_jobs)
        return outcomes, slopes


def _with_stand_ins(blocks: np.ndarray, first_leaves: np.ndarray) -> np.ndarray:
    """The blocks, then one for each region, in which one row of each leaf weighs for all of it."""
    joined = aligned((len(blocks) + len(first_leaves), *blocks.shape[1:]), blocks.dtype)
    joined[: len(blocks)], joined[len(blocks) :] = blocks, 0
    leaves = np.arange(len(blocks))
    regions = np.searchsorted(first_leaves, leaves, side="right") - 1
    lanes = leaves * 13 % np.count_nonzero(blocks[:, -2], axis=1)  # the first lies at an edge
    rows = np.hstack([blocks[leaves, :-2, lanes], blocks[:, -2:].sum(axis=2)])
    joined[len(blocks) + regions, :, leaves - first_leaves[regions]] = rows
    return joined
