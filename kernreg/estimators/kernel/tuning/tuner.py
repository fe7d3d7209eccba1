"""Finding θ_p = w_p / h² for each feature.

A small table is searched whole. A large one is searched on a sample, and the winner is then refined
on ever more rows, as the best bandwidth shrinks with their number; the last step is against all.
Of a wide table only the likely features are searched, and the gradient names any that were missed.
"""

import math
from typing import NamedTuple

import numpy as np

from kernreg.common import progress
from kernreg.common.lazy import cached_property
from kernreg.common.units import ceil_div
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.criteria import Task
from kernreg.compute.kernel.index.tiles import Index
from kernreg.compute.kernel.kernels import GAUSSIAN, UNIFORM
from kernreg.compute.kernel.rows import Rows
from kernreg.estimators.kernel.plan import Plan
from kernreg.estimators.kernel.screening import Screen, neighbours_resemble
from kernreg.estimators.kernel.tuning.evolution import evolve
from kernreg.estimators.kernel.tuning.genes import Genome, spreads_of
from kernreg.estimators.kernel.tuning.stage import SMALL_TABLE, Stage
from kernreg.search.local import polish
from kernreg.search.objective import Optimum

LARGE_TABLE = 8192  # distinct rows, beyond which a wide kernel has a price
_LEFT_OUT_PER_FEATURE, _MIN_LEFT_OUT, _MAX_LEFT_OUT = 700, 2048, 8192
_FIRST_ROWS, _FIRST_LEFT_OUT = 1024, 512
_GROWTH = 12  # at most, from one sample to the next
_MAX_SEARCHED_ROWS = 1 << 17  # on more, one index serves the search and the model
_NARROW, _MAX_CANDIDATES = 12, 24  # features
_NARROWING = 3.0  # in genes
_FAINT, _APART, _PARTING_LOSS = 3.0, 30.0, 5e-4  # two θ of a nominal feature; a share of the score
_ADDED_PER_ROUND, _ROUNDS = 4, 3
_MAX_NEUTRAL_IN_FLOAT32 = 17.0  # beyond, outliers crowd most values into 1/5,000 of the range


class Tuned(NamedTuple):
    """Packed weights, the largest at 1; the bandwidth; the scores; an index of all rows, if any."""

    weights: np.ndarray
    bandwidth: float
    history: list[float]
    row_index: Index | None


class Tuner:
    """The search on `rows`, in a `space` whose features all vary."""

    def __init__(
        self, rows: Rows, space: Space, task: Task, given: np.ndarray | None, plan: Plan
    ) -> None:
        """With `given` packed weights, only the bandwidth is searched."""
        self._rows, self._space, self._given, self._plan = rows, space, given, plan
        self._size, self._spreads = len(rows.heads), spreads_of(rows, space)
        self._rng = np.random.default_rng(plan.seed)
        exact = not task.tol or -np.log(self._spreads.min()) > _MAX_NEUTRAL_IN_FLOAT32
        # Scores need fewer digits than estimates: their errors average out.
        self._task = task._replace(tol=0.0 if exact else max(task.tol, 1e-2))
        # The uniform kernel has no gradient, and on many rows the Gaussian's weights suit it.
        self._as_gaussian = task.kernel == UNIFORM and self._size > SMALL_TABLE
        self._theta = np.zeros(len(space.order))
        self._history: list[float] = []
        values = rows.means[:: ceil_div(self._size, 20_000)]
        squares = ((values - values.mean()) / (np.ptp(values) or 1.0)) ** 2
        # Heavy tails make a sum of squares noisier. This is 1 for a Gaussian.
        self._tails = max(squares.var() / (2 * squares.mean() ** 2 + 1e-300), 1.0)

    def search(self, previous: np.ndarray | None, in_trend: np.ndarray) -> Tuned:
        """From rules of thumb and a `previous` θ. `in_trend` marks the trend's packed features."""
        sizes = self._sizes()
        marks = np.linspace(0, 1, len(sizes) + 1)
        with progress.portion("Searching", *marks[:2]):
            stage = self._evolve(sizes[0], previous, in_trend)
        for number, size in enumerate(sizes[1:], 1):
            with progress.portion("Searching", *marks[number : number + 2]):
                stage = self._grow(stage, size)
        return self._finish(stage)

    def resume(self, previous: np.ndarray) -> Tuned:
        """From the last optimum only."""
        self._theta = previous
        large = self._size > _MAX_SEARCHED_ROWS
        every = (len(previous) <= _NARROW and not large) or self._given is not None
        stage = self._stage(self._size, (previous > 0) | (every or not previous.any()), self._given)
        self._accept(stage, stage.refine(self._genes(stage), steps=6))
        return self._finish(stage if large else self._widen(stage))

    def _sizes(self) -> list[int]:
        """The distinct rows of each stage. The first of two may have all, with fewer left out."""
        if self._size <= 1.5 * _FIRST_LEFT_OUT:
            return [self._size]
        sizes = [min(self._size, _FIRST_ROWS)]
        last = self._size
        if self._size > _MAX_SEARCHED_ROWS:
            last = min(self._size // 4, _MAX_SEARCHED_ROWS)
        if last > _GROWTH * _FIRST_ROWS:
            sizes.append(math.isqrt(_FIRST_ROWS * last))
        return [*sizes, last] if last == self._size else [*sizes, last, self._size]

    @cached_property
    def _importance(self) -> np.ndarray:
        """The gains of each packed feature: with another or alone, and in the errors' size."""
        rows, space = self._rows, self._space
        nominal = np.zeros(rows.points.shape[1], bool)
        nominal[space.order[space.numeric :]] = True
        screen = Screen(rows.points, rows.heads, nominal, self._plan.n_jobs)
        alone, residuals = screen.main_effects(screen.sample(rows.means))
        sizes = np.abs(residuals) - np.abs(residuals).mean()
        gains = [alone + screen.pair_effects(residuals), screen.main_effects(sizes)[0]]
        return np.array(gains)[:, space.order]

    def _evolve(self, size: int, previous: np.ndarray | None, in_trend: np.ndarray) -> Stage:
        m = len(self._theta)
        features, likely = np.ones(m, bool), []
        if self._given is None and (m > _NARROW or self._size > SMALL_TABLE):
            gains, in_errors = self._importance
            likely = [gains > 0, (gains > 0) | (in_errors > 0)]
            if m > (_NARROW if self._size > SMALL_TABLE else _MAX_CANDIDATES):
                known = in_trend if previous is None else in_trend | (previous > 0)
                ranked = np.lexsort((~known, -in_errors, -gains))
                count = np.clip(np.count_nonzero(likely[1] | known), 4, _MAX_CANDIDATES)
                features[ranked[count:]] = False
        self._theta = (
            np.where(np.any([*likely, features * (not likely)], axis=0), 1, 0.01) / self._spreads
        )
        n_left_out = _FIRST_LEFT_OUT if self._size > 1.5 * _FIRST_LEFT_OUT else size
        stage = self._stage(size, features, self._given, n_left_out)
        hints = [
            stage.genome.scott(size, kept[features]) + shift * kept[features]
            for kept in likely
            for shift in (-1, 1)
        ]
        if previous is not None:
            hints.append(stage.genome.genes_of(previous[features]))
        self._accept(stage, evolve(stage, hints, self._rng))
        return stage if size < self._size or n_left_out < size else self._widen(stage)

    def _grow(self, before: Stage, size: int) -> Stage:
        """Refine on `size` rows, which can bear out finer detail than those `before` did."""
        numeric = np.arange(len(self._theta)) < self._space.numeric
        dimensions = np.count_nonzero((self._theta * self._spreads > 1) & numeric)
        narrowing = (size / before.size) ** (2 / (dimensions + 3))
        if size > _MAX_SEARCHED_ROWS:
            self._theta = self._theta * narrowing
            given = self._theta / self._theta.max()
            stage = self._stage(size, given > 0, given)
            self._accept(stage, stage.refine(self._genes(stage), steps=3))
            return stage
        self._theta = self._theta * np.where(numeric | (self._given is not None), narrowing, 1)
        stage = self._stage(size, self._features(before), self._given)
        genes = self._genes(stage)
        if self._given is None:
            # A pair that the smaller sample did not show offers no slope to follow.
            likely = self._importance[0][self._features(stage)] > 0
            missing = likely & (genes < stage.genome.low + 1)
            if missing.any():
                scott = stage.genome.scott(size, likely)
                afresh = [scott] if 2 * missing.sum() > likely.sum() else []
                starts = np.array([genes, np.where(missing, scott - 1, genes), *afresh])
                genes = starts[stage.objective(starts).argmin()]
        self._accept(stage, stage.refine(genes, steps=12))
        if size < min(self._size // 4, _MAX_SEARCHED_ROWS):
            return stage
        self._try_narrower(stage)
        return self._widen(stage)

    def _try_narrower(self, stage: Stage) -> None:
        """Look for a deeper basin among much narrower kernels, which a sample cannot show.

        They are narrow in all features but one if runs were repeated with one factor changed, and
        in one alone if neighbours in it resemble each other, as jobs submitted together do.
        """
        genome, genes = stage.genome, self._genes(stage)
        if genome.given is not None:
            return
        heights, each = genes - genome.low, np.eye(len(genes), dtype=bool)
        spared = np.argsort(-heights, kind="stable")[: min(np.count_nonzero(heights > 1), 8)]
        rest = genes + _NARROWING * (heights > 0) * ~each[spared if len(spared) > 1 else []]
        numeric = stage.space.order[: stage.space.numeric]
        alike = np.flatnonzero(neighbours_resemble(stage.rows, numeric, self._plan.n_jobs))
        fine = np.maximum(genes + _NARROWING, genome.neutral + 2 * math.log(stage.size / 200))
        alone = np.where(each[alike], fine + _NARROWING, np.maximum(genes - _NARROWING, genome.low))
        trials = np.vstack([rest, np.where(each[alike], fine, genes), alone])
        if len(trials):
            scores = stage.objective(np.minimum(trials, stage.genome.high))
            if scores.min() < 0.99 * self._history[-1]:
                best = stage.refine(trials[scores.argmin()], steps=12)
                if best.score < self._history[-1]:
                    self._accept(stage, best._replace(history=[self._history[-1], best.score]))

    def _widen(self, stage: Stage) -> Stage:
        """Let in the features, of those not searched, that the gradient clearly asks for."""
        everything = np.ones(len(self._theta), bool)
        if (searched := self._features(stage)).all() or stage.task.kernel == UNIFORM:
            return stage
        size = min(stage.size, 2 * LARGE_TABLE)
        probe = self._stage(size, everything, None, _MIN_LEFT_OUT).gradient_pass.rough()
        for _ in range(_ROUNDS):
            others = np.flatnonzero(~searched)
            found = probe.slopes(self._theta, others)
            evidence = -found.gradient / (found.noise + 1e-300)
            best = np.argsort(-evidence, kind="stable")[:_ADDED_PER_ROUND]
            # Two neighbours share their pair's part of the gradient, so `noise` understates.
            added = others[best[evidence[best] > 1.3 * math.sqrt(2 * math.log(len(others) + 1))]]
            if not len(added):
                break
            searched[added], features, theta = True, self._theta > 0, self._theta
            features[added] = True
            stage = self._stage(stage.size, features, None)
            self._accept(stage, stage.refine(self._genes(stage), steps=12))
            if np.array_equal(theta > 0, self._theta > 0) or searched.all():
                break
        return stage

    def _finish(self, stage: Stage) -> Tuned:
        if self._as_gaussian:
            self._as_gaussian, given = False, stage.genome.given
            given = None if given is None else self._spread_out(stage, given)
            stage = self._stage(self._size, self._theta > 0, given)
            genome, objective = stage.genome, stage.objective
            theta = self._theta[self._theta > 0]
            ladder = np.array([genome.genes_of(theta * f) for f in 0.7 ** np.arange(-1, 6)])
            start, bounds = ladder[objective(ladder).argmin()], (genome.low, genome.high)
            self._accept(stage, polish(objective, *bounds, start, strides=(1 / 25, 1 / 80)))
        elif stage.large and stage.task.kernel == GAUSSIAN and self._given is None:
            self._part_categories(stage)
        largest = self._theta.max()
        weights = self._theta / largest if self._given is None else self._given
        index = stage.gradient_pass.index if self._size > _MAX_SEARCHED_ROWS else None
        return Tuned(weights, float(largest**-0.5), self._history, index)

    def _part_categories(self, stage: Stage) -> None:
        """Where other categories hardly count, spare every estimate the visit to each of them."""
        features, nominal = (
            self._features(stage),
            np.arange(len(self._theta)) >= self._space.numeric,
        )
        for p in np.flatnonzero(nominal & (self._theta > _FAINT) & (self._theta < _APART)):
            trials = np.array([self._theta, self._theta])
            trials[1, p] = _APART
            before, after = stage.gradient_pass.scores(trials[:, features], np.ones(2))
            if after <= before * (1 + _PARTING_LOSS):
                self._theta = trials[1]

    def _stage(
        self, size: int, features: np.ndarray, given: np.ndarray | None, n_left_out: int = 0
    ) -> Stage:
        """On a sample of `size` rows, with the packed features that the mask marks."""
        rows = self._rows if size >= self._size else self._rows.subset(self._pick(self._size, size))
        task = self._task._replace(kernel=GAUSSIAN) if self._as_gaussian else self._task
        sorting = self._theta / (self._theta.max() or 1.0) if given is None else given
        genes = np.count_nonzero(self._theta * self._spreads > 0.2) if given is None else 1
        enough = np.clip(_LEFT_OUT_PER_FEATURE * genes * self._tails, _MIN_LEFT_OUT, _MAX_LEFT_OUT)
        left_out = self._pick(size, n_left_out or int(enough))
        weights = None if given is None else given[features]
        genome = Genome(self._spreads[features], weights, task.kernel)
        data = rows, self._space.subset(features), task, sorting[features], left_out
        return Stage(*data, genome, self._plan.n_jobs, self._size > LARGE_TABLE)

    def _pick(self, count: int, size: int) -> np.ndarray:
        if size >= count:
            return np.arange(count)
        if size < _MAX_SEARCHED_ROWS // 4:
            return np.sort(self._rng.choice(count, size, replace=False))
        skipped = self._rng.standard_exponential(size + 1).cumsum()  # random gaps need no sorting
        return np.arange(size) + (skipped[:-1] * ((count - size) / skipped[-1])).astype(np.int64)

    def _features(self, stage: Stage) -> np.ndarray:
        return np.isin(self._space.order, stage.space.order)

    def _spread_out(self, stage: Stage, values: np.ndarray) -> np.ndarray:
        """For all packed features, with 0 for those that the stage does not have."""
        spread = np.zeros(len(self._theta))
        spread[self._features(stage)] = values
        return spread

    def _genes(self, stage: Stage) -> np.ndarray:
        return stage.genome.genes_of(self._theta[self._features(stage)])

    def _accept(self, stage: Stage, best: Optimum) -> None:
        self._theta = self._spread_out(stage, stage.genome.thetas(best.genes[None])[0])
        # Scores of different samples differ in size, so the earlier are scaled to meet these.
        last = self._history[-1] if self._history else 0.0
        factor = best.history[0] / last if 0 < last < np.inf else 1.0
        self._history = [score * factor for score in self._history[:-1]] + best.history
