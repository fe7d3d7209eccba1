"""What is searched, and what a search gives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Scores a whole batch (individuals × genes), so that the caller chooses how to parallelise.
Objective = Callable[[np.ndarray], np.ndarray]


class Optimum(NamedTuple):
    genes: np.ndarray
    score: float
    history: list[float]  # the best score after each generation, then after the polish


def evaluate(objective: Objective, genes: np.ndarray) -> np.ndarray:
    """NaN would both beat and lose to every score, so it counts as the worst."""
    scores = np.asarray(objective(genes), dtype=np.float64)
    return np.where(np.isfinite(scores), scores, np.inf)
