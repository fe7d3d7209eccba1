"""The compass search that polishes a winner whose score has no useful slope."""

from collections.abc import Sequence

import numpy as np

from kernreg.search.objective import Objective, Optimum, evaluate


def polish(
    objective: Objective,
    low: np.ndarray,
    high: np.ndarray,
    start: np.ndarray,
    strides: Sequence[float] = (1 / 2, 1 / 4, 1 / 10, 1 / 30, 1 / 80, 1 / 80, 1 / 200),
) -> Optimum:
    """Move each gene, and all together, up and down by each share of its span in turn."""
    genes, history = start, [float(evaluate(objective, start[None])[0])]
    ways = np.vstack([np.diag(high - low), high - low])
    for stride in strides:
        moves = stride * np.vstack([ways, -ways])
        scores = evaluate(objective, np.clip(genes + moves, low, high))
        if scores.min() < history[-1]:  # take the best move, or all good ones at once
            together = np.clip(genes + moves[scores < history[-1]].sum(axis=0), low, high)
            score = evaluate(objective, together[None])[0]
            best = np.clip(genes + moves[scores.argmin()], low, high)
            genes = together if score < scores.min() else best
            history.append(float(min(score, scores.min())))
    return Optimum(genes, history[-1], history)
