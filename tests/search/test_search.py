import random
from functools import partial

import numpy as np
import pytest
from deap import algorithms, base, tools

from kernreg.search.genetic import minimise
from kernreg.search.local import polish
from kernreg.search.operators import Individual, private_operators


def valley(genes):
    return 1 + (genes[:, 0] - 2) ** 2 + 5 * (genes[:, 1] - genes[:, 0]) ** 2


def search(objective, low, high, seed):
    box = np.array(low, float), np.array(high, float)
    refine = partial(polish, objective, *box, strides=0.7 ** np.arange(2, 20))
    return minimise(objective, *box, seed=seed, refine=refine)


def test_the_minimum_is_found_among_scores_that_are_not_numbers():
    def patchy(genes):
        return np.where(genes[:, 0] < 0, np.nan, valley(genes))

    best = search(patchy, [-5, -5], [5, 5], seed=0)
    assert best.genes == pytest.approx([2, 2], abs=0.02)
    assert best.history == sorted(best.history, reverse=True)


def test_genes_stay_within_their_bounds():
    assert search(valley, [-5, -5], [1, 5], seed=1).genes == pytest.approx([1, 1], abs=0.02)


def test_private_operators_draw_as_deap_does_and_leave_random_alone():
    def breed(operators, vary):
        toolbox = base.Toolbox()
        toolbox.register("mate", operators.cxBlend, alpha=0.4)
        toolbox.register("mutate", operators.mutGaussian, mu=0, sigma=1, indpb=0.5)
        parents = [Individual([i, -i]) for i in range(12)]
        for parent in parents:
            parent.fitness.values = (parent[0],)
        return vary(operators.selTournament(parents, 12, 3), toolbox, 0.7, 0.5)

    random.seed(7)
    stock = breed(tools, algorithms.varAnd)
    state = random.getstate()
    ours = private_operators(random.Random(7))
    assert breed(ours, ours.varAnd) == stock
    assert random.getstate() == state
