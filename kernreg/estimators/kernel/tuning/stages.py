"""Finding the weights and the bandwidth.

A small table is searched whole. A large one is searched on a sample, and the winner is then refined
on ever more rows, as the best bandwidth shrinks with their number; the last step is against all.
"""

from typing import NamedTuple

import numpy as np

from kernreg.common import progress
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.criteria import STEPSS, Task
from kernreg.compute.kernel.kernels import GAUSSIAN, HYPERBOLA, PRUNABLE, UNIFORM
from kernreg.compute.kernel.rows import Rows
from kernreg.estimators.kernel.tuning.genes import Genome
from kernreg.estimators.kernel.tuning.reach import Reach
from kernreg.estimators.kernel.tuning.scoring import Passes, ScorerFactory
from kernreg.estimators.kernel.tuning.screening import explained_variance
from kernreg.search.genetic import minimise
from kernreg.search.local import descend
from kernreg.search.objective import Objective, Optimum

ALL_PAIRS_ROWS = 8192  # up to so many distinct rows, every one is left out in every pass
LEFT_OUT = 4096  # and so many beyond that
_GENETIC_ROWS = 2048
_GROWTH = 16  # from one sample to the next
_PASS_PAIRS = 4e8  # fewer rows are left out where a pass would weigh more pairs
_POLISH_WORK = 1.5e11  # feature comparisons for the local steps of one stage: some seconds
_RESCALINGS = np.array([[-0.6], [0.0], [0.6], [1.3]])


class Effort(NamedTuple):
    restarts: int = 1
    population: int = 12
    generations: int = 2
    patience: int = 2
    polish: int = 6
    thorough: bool = True
    banded: bool = False  # confine most runs to a band of narrow kernels


def _effort(rows: int, task: Task, sampled: bool) -> Effort:
    """Few rows make a pass cheap and the criterion rough, so they get the wider search."""
    if rows < 30:
        return Effort(generations=3, thorough=False)  # a closer optimum would only fit the noise
    if rows > 500:
        # More search no longer lowers the error on new rows, unless it is for a larger table.
        wider = Effort(population=16, generations=5, patience=3, polish=8)
        return wider if sampled else Effort(polish=12, thorough=False)
    # STEPSS leads towards nearest neighbours, where the score is a staircase like the uniform's.
    if task.kernel == UNIFORM or (task.criterion == STEPSS and task.kernel != HYPERBOLA):
        return Effort(
            restarts=21, population=24, generations=40, patience=6, banded=task.kernel in PRUNABLE
        )
    return Effort(restarts=8, population=20, generations=8, patience=4, polish=30)


class Tuner:
    def __init__(
        self,
        rows: Rows,
        space: Space,
        task: Task,
        genome: Genome,
        seed: int,
        scorer_factory: ScorerFactory,
    ) -> None:
        self._rows, self._space, self._genome, self._scorer_factory = (
            rows,
            space,
            genome,
            scorer_factory,
        )
        # Scores need fewer digits than estimates: their errors average out.
        self._task = task._replace(tol=max(task.tol, 1e-2) if task.tol else 0.0)
        self._rng = np.random.default_rng(seed)
        self._size = len(rows.heads)

    def search(self, previous: np.ndarray | None = None) -> Optimum:
        sizes = [_GENETIC_ROWS if self._size > 1.5 * _GENETIC_ROWS else self._size]
        while (last := sizes[-1]) < self._size:
            sizes.append(self._size if self._size <= 2.5 * _GROWTH * last else _GROWTH * last)
        # Each stage takes about twice as long as the one before.
        marks = (2 ** np.arange(len(sizes) + 1) - 1) / (2 ** len(sizes) - 1)
        with progress.portion("Searching", *marks[:2]):
            best = self._evolve(self._sample(sizes[0]), previous)
        history = best.history
        for stage in range(1, len(sizes)):
            with progress.portion("Searching", *marks[stage : stage + 2]):
                best = self._refine(self._sample(sizes[stage]), best.genes, sizes[stage - 1])
            # Scores of different samples differ in size, so the earlier are scaled to meet these.
            factor = best.history[0] / history[-1] if 0 < history[-1] < np.inf else 1.0
            history = [score * factor for score in history[:-1]] + best.history
        return best._replace(history=history)

    def resume(self, previous: np.ndarray) -> Optimum:
        """Search from the last optimum only."""
        return self._refine(self._rows, previous, self._size)

    def _sample(self, size: int) -> Rows:
        return self._rows if size >= self._size else self._rows.subset(self._pick(self._size, size))

    def _pick(self, count: int, size: int) -> np.ndarray:
        return np.sort(self._rng.choice(count, min(size, count), replace=False))

    def _all_pairs(self, rows: Rows) -> Objective:
        scores = self._scorer_factory(Passes(rows, self._space, self._task))
        genome, size = self._genome, len(rows.heads)
        if not ((self._task.leave_out_duplicates or size < 20) and self._task.kernel == GAUSSIAN):
            return lambda genes: scores(*genome.metrics(genes))
        # On a grid of repeated rows, or on very few, quite different weights score alike by chance.
        return lambda genes: scores(*genome.metrics(genes)) * genome.penalty(genes, size)

    def _evolve(self, rows: Rows, previous: np.ndarray | None) -> Optimum:
        genome, objective, size = self._genome, self._all_pairs(rows), len(rows.heads)
        options = _effort(size, self._task, size < self._size)._asdict()
        restarts, banded = options.pop("restarts"), options.pop("banded")
        affordable = self._affordable_steps(size * size / 2)
        options["polish"] = min(options["polish"], affordable + 1)
        options["thorough"] &= affordable >= 12
        runs: list[Optimum] = []
        for restart in range(restarts):
            starts = genome.rules_of_thumb(options["population"], size, self._rng)
            starts[::2] += (0, 3, 6, 12)[restart % 4]  # much narrower kernels too
            bounds = genome.low, genome.high
            if previous is not None:
                starts[-1] = previous
            if restart >= max(restarts * 5 // 6, 2):  # the last runs breed the earlier winners
                winners = [run.genes for run in sorted(runs, key=lambda run: run.score)[:6]]
                starts = self._around(winners, len(starts), 0.4)
            elif banded and restart >= 2:
                # Between smooth kernels and the nearest-neighbour limit lie narrow basins, which
                # a free run leaves for either side.
                top = genome.neutral + self._rng.uniform(8.5, 12)
                bounds = top - 8, top
                starts = self._rng.uniform(*bounds, starts.shape)
            with progress.portion("Searching", restart / restarts, (restart + 1) / restarts):
                runs.append(
                    minimise(objective, *bounds, starts=starts, seed=self._seed(), **options)
                )
        history = np.minimum.accumulate([score for run in runs for score in run.history])
        return min(runs, key=lambda run: run.score)._replace(history=history.tolist())

    def _affordable_steps(self, pairs: float) -> int:
        """A local step takes two passes for each gene, and a pass grows with the features too."""
        work = (2 * len(self._genome.low) + 3) * (len(self._space.order) + 8) * (pairs + 1)
        return max(1, int(_POLISH_WORK / work))

    def _seed(self) -> int:
        return int(self._rng.integers(2**63))

    def _around(self, centres: list[np.ndarray], count: int, scatter: float) -> np.ndarray:
        """Individuals near `centres`, most of them with a narrower kernel."""
        chosen = self._rng.choice(centres, count)
        narrowing = self._rng.normal(1, 2, (count, 1))
        return chosen + self._rng.normal(0, scatter, chosen.shape) + narrowing

    def _refine(self, rows: Rows, genes: np.ndarray, tuned_for: int) -> Optimum:
        """Improve on `genes`, which suit a table of `tuned_for` rows."""
        if len(rows.heads) <= ALL_PAIRS_ROWS:
            return self._refine_on_all_pairs(rows, genes, tuned_for)
        return self._refine_on_index(rows, genes, tuned_for)

    def _refine_on_all_pairs(self, rows: Rows, genes: np.ndarray, tuned_for: int) -> Optimum:
        objective, size = self._all_pairs(rows), len(rows.heads)
        bounds = self._genome.low, self._genome.high
        if tuned_for < size:  # more rows can bear out finer detail than the sample showed
            starts = [genes, *self._around([genes], 23, 1.2)]
            genes = minimise(
                objective, *bounds, starts=starts, seed=self._seed(), generations=4, polish=0
            ).genes
        steps = min(12, self._affordable_steps(size * size / 2))
        return descend(objective, genes, *bounds, steps=steps, gain=1e-3, jumps=steps == 12)

    def _refine_on_index(self, rows: Rows, genes: np.ndarray, tuned_for: int) -> Optimum:
        genome, size = self._genome, len(rows.heads)
        reach = Reach(self._sample(_GENETIC_ROWS // 2), self._space, self._task.kernel, genome)
        share = reach.share(genes)
        if tuned_for < size and reach.can_prune:
            share *= (tuned_for / size) ** 0.7  # the rows in reach grow only a little
            genes = reach.narrowed(genes, share)
        sorting = genome.metrics(genes[None])[0][0]
        affordable = _PASS_PAIRS / (size * min(1.0, 4 * share) + 1)
        left_out = self._pick(size, int(np.clip(affordable, LEFT_OUT // 4, LEFT_OUT)))
        scores = self._scorer_factory(Passes(rows, self._space, self._task, sorting, left_out))

        def priced(genes: np.ndarray) -> np.ndarray:
            return scores(*genome.metrics(genes)) * [reach.penalty(one, size) for one in genes]

        if tuned_for < size:
            # A local search cannot give up a feature, which makes it both slow and noisy.
            fewer = genome.with_fewer_features(genes) if reach.can_prune else []
            if reach.can_prune and tuned_for == _GENETIC_ROWS:
                fewer += genome.by_importance(explained_variance(self._rows, self._space))
            trials = [reach.narrowed(trial, share) for trial in fewer]
            inside = np.clip([*(genes + _RESCALINGS), *trials], genome.low, genome.high)
            genes = inside[np.argmin(priced(inside))]
        steps = 1 if tuned_for == size else 3 if size > 100_000 else 6
        steps = min(steps, self._affordable_steps(len(left_out) * size * share))
        return descend(priced, genes, genome.low, genome.high, steps=steps, gain=1e-3, jumps=False)
