"""The genetic search: tournaments, blend crossover, Gaussian mutation and an elite."""

import random
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from kernreg.common import progress
from kernreg.search.objective import Objective, Optimum, evaluate

_ELITE = 2
_PLATEAU = 1e-3  # a generation that gains a smaller share of the score makes no progress


def minimise(
    objective: Objective,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    starts: Iterable[ArrayLike] = (),
    seed: int | None = None,
    population: int = 24,
    generations: int = 30,
    patience: int = 5,
    refine: Callable[[np.ndarray], Optimum] | None = None,
    n_refined: int = 1,
) -> Optimum:
    """Search the box for the least score.

    The first generation holds `starts` and random individuals. The search stops after `patience`
    generations without progress. A local search, `refine`, then starts from the `n_refined` best.
    """
    from deap.base import Toolbox  # loaded late: predicting does not need it

    from kernreg.search.operators import Individual, private_operators

    low, high = np.asarray(lower, dtype=np.float64), np.asarray(upper, dtype=np.float64)
    generator = random.Random(seed)
    operators = private_operators(generator)
    toolbox = Toolbox()
    toolbox.register("clone", Individual.clone)
    toolbox.register("mate", operators.cxBlend, alpha=0.4)
    # Long strides explore, and short ones make way on a rough objective that has no useful slope.
    strides = [((high - low) / parts).tolist() for parts in (7, 25, 80)]
    chance = min(0.6, max(0.15, 2 / len(low)))
    toolbox.register(
        "mutate", lambda one: operators.mutGaussian(one, 0.0, generator.choice(strides), chance)
    )

    def score(individuals: list[Individual]) -> list[Individual]:
        if fresh := [individual for individual in individuals if not individual.fitness.valid]:
            genes = np.clip(np.array(fresh), low, high)
            losses = evaluate(objective, genes).tolist()
            for individual, inside, loss in zip(fresh, genes.tolist(), losses, strict=True):
                individual[:] = inside
                individual.fitness.values = (loss,)
        return individuals

    first = [Individual(np.asarray(start, dtype=np.float64).tolist()) for start in starts]
    while len(first) < population:
        first.append(Individual(map(generator.uniform, low.tolist(), high.tolist())))
    living = score(first)
    elite = operators.selBest(living, _ELITE)
    history = [elite[0].fitness.values[0]]
    for generation in range(generations):
        progress.report("Searching", generation, generations)
        parents = operators.selTournament(living, population - _ELITE, tournsize=3)
        living = elite + score(operators.varAnd(parents, toolbox, cxpb=0.7, mutpb=0.5))
        elite = operators.selBest(living, _ELITE)
        history.append(elite[0].fitness.values[0])
        earlier = history[-1 - patience] if len(history) > patience else np.inf
        if earlier - history[-1] <= _PLATEAU * abs(history[-1]):
            break
    if not refine:
        return Optimum(np.array(elite[0]), history[-1], history)
    ranked = dict.fromkeys(map(tuple, operators.selBest(living, len(living))))
    refined = [refine(np.array(genes)) for genes in list(ranked)[:n_refined]]
    best = min(refined, key=lambda optimum: optimum.score)
    return best._replace(history=[*history, best.score])
