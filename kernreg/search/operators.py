"""DEAP's operators, drawing from a private generator instead of the host's `random`."""

import random
from types import FunctionType, SimpleNamespace
from typing import Any

from deap import algorithms, base
from deap.tools import crossover, mutation, selection


class Loss(base.Fitness):
    """Declared here and not through `deap.creator`, whose classes are the host's too."""

    weights = (-1.0,)


class Individual(list[float]):
    def __init__(self, genes: Any) -> None:
        super().__init__(genes)
        self.fitness = Loss()

    def clone(self) -> "Individual":
        twin = Individual(self)
        twin.fitness.wvalues = self.fitness.wvalues
        return twin


_USED = {
    selection: ("selRandom", "selTournament", "selBest"),
    crossover: ("cxBlend",),
    mutation: ("mutGaussian",),
    algorithms: ("varAnd",),
}


def private_operators(generator: random.Random) -> SimpleNamespace:
    operators = SimpleNamespace()
    for module, names in _USED.items():
        scope: dict[str, Any] = vars(module) | {"random": generator}
        for name in names:
            scope[name] = FunctionType(scope[name].__code__, scope, name, scope[name].__defaults__)
            setattr(operators, name, scope[name])
    return operators
