"""The first stage of a search: DEAP's populations, whose best individuals gradients refine."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from kernreg.common import progress
from kernreg.compute.kernel.kernels import HYPERBOLA, PRUNABLE, UNIFORM
from kernreg.estimators.kernel.tuning.stage import SMALL_TABLE, Stage
from kernreg.search.genetic import minimise
from kernreg.search.local import polish
from kernreg.search.objective import Optimum, evaluate

_DESCENTS = 24


class Effort(NamedTuple):
    """How many populations are bred, and the arguments of `minimise` for each."""

    restarts: int = 1
    population: int = 12
    generations: int = 2
    patience: int = 2
    n_refined: int = 1


def _effort(stage: Stage) -> Effort:
    """Few rows make a pass cheap and the criterion rough, so they get the wider search."""
    if not 30 <= stage.size <= SMALL_TABLE or (stage.has_prior and not stage.is_rough):
        return Effort()  # on many rows one does, and on few a closer optimum only fits the noise
    if stage.is_rough and stage.task.kernel != HYPERBOLA:
        return Effort(restarts=18, population=24, generations=40, patience=6)
    return Effort(restarts=4, generations=3, n_refined=2)


def _descend_from_many(stage: Stage, rng: np.random.Generator) -> Optimum:
    """The smooth basins of a rough score, which a population leaves for the nearest neighbour."""
    genome = stage.genome
    heights = rng.uniform(0, 6, (_DESCENTS, 1)) + rng.uniform(-3, 3, (_DESCENTS, len(genome.low)))
    starts = np.where(rng.random(heights.shape) < 0.2, genome.low, genome.neutral + heights)
    genes = np.array([stage.refine(start, steps=30).genes for start in starts])
    scores = evaluate(stage.objective, genes)
    return Optimum(genes[scores.argmin()], float(scores.min()), [float(scores.min())])


def evolve(stage: Stage, hints: Sequence[np.ndarray], rng: np.random.Generator) -> Optimum:
    """The best of one or more populations, each of which starts with the genes in `hints`."""
    genome, kernel, options = stage.genome, stage.task.kernel, _effort(stage)._asdict()
    restarts, rough = options.pop("restarts"), stage.is_rough
    runs: list[Optimum] = []
    if restarts > 1 and rough and kernel != UNIFORM:
        runs.append(_descend_from_many(stage, rng))
    for restart in range(restarts):
        starts = genome.rules_of_thumb(options["population"], stage.size, rng)
        narrowing = (
            (0, 3, 6, 12)[restart % 4] if kernel in PRUNABLE else (12, 3, 24, 0)[restart % 4]
        )
        starts[::2] += narrowing * (starts[::2] > genome.low)
        bounds = genome.low, genome.high
        if restart >= max(restarts * 5 // 6, 4):  # the last runs breed the earlier winners
            winners = [run.genes for run in sorted(runs, key=lambda run: run.score)[:6]]
            chosen = rng.choice(winners, len(starts))
            starts = chosen + rng.normal(0, 0.4, chosen.shape) + rng.normal(1, 2, (len(chosen), 1))
        elif rough and kernel in PRUNABLE and restart >= 2:
            # Between smooth kernels and the nearest-neighbour limit lie narrow basins, which a
            # free run leaves for either side.
            top = genome.neutral + rng.uniform(8.5, 12)
            bounds = top - 8, top
            starts = rng.uniform(*bounds, starts.shape)
        first = [*hints, *starts][: len(starts) + 1] if restart == 0 else starts
        options["refine"] = partial(polish, stage.objective, *bounds) if rough else stage.refine
        with progress.portion("Searching", restart / restarts, (restart + 1) / restarts):
            seed = int(rng.integers(2**63))
            runs.append(minimise(stage.objective, *bounds, starts=first, seed=seed, **options))
    history = np.minimum.accumulate([score for run in runs for score in run.history])
    return min(runs, key=lambda run: run.score)._replace(history=history.tolist())
