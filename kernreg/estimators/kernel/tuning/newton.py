"""The local search on gradients: Gauss-Newton steps within bounds and a trust region."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernreg.common import progress
from kernreg.compute.kernel.solve import box_minimum
from kernreg.search.objective import Optimum

_FIRST_RADIUS, _MAX_RADIUS = 2.0, 3.0  # in genes


class Quadratic(NamedTuple):
    """A score, and the slope (k,) and approximate curvature (k, k) of its logarithm."""

    score: float
    slope: np.ndarray
    curvature: np.ndarray


def refine(
    model: Callable[[np.ndarray], Quadratic],
    start: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    *,
    steps: int,
    gain: float,
) -> Optimum:
    """Step downhill until a step promises to win less than the share `gain` of the score."""
    genes, radius = np.clip(start, low, high), _FIRST_RADIUS
    here = model(genes)
    history = [here.score]
    secants: list[tuple[np.ndarray, np.ndarray]] = []
    for done in range(steps):
        progress.report("Refining", done, steps)
        if not (0 < here.score < np.inf and _is_finite(here)):
            break
        curvature, step = _corrected(here.curvature, secants[-2:]), np.zeros(len(genes))
        # Where the score is flat a gene must earn its move, unless that is to drop a feature.
        dropping = (here.slope > 0) & (genes < low + _MAX_RADIUS)
        curvature = curvature + np.diag(np.where(dropping, 1e-7, gain / 2))
        bounds = np.maximum(low - genes, -radius), np.minimum(high - genes, radius)
        box_minimum(here.slope, curvature, *bounds, step)
        promised = -float((step * (here.slope + _times(curvature, step) / 2)).sum())
        if not promised > gain:
            break
        moved = np.where(step <= low - genes, low, genes + step)
        there, length = model(moved), np.abs(step).max()
        if _is_finite(there):
            secants.append((step, there.slope - here.slope))
        if there.score < here.score:
            borne_out = math.log(here.score / (there.score + 1e-300)) / promised
            radius = (
                min(2 * radius, _MAX_RADIUS) if borne_out > 0.8 else max(length / 2, radius / 2)
            )
            genes, here = moved, there
            history.append(here.score)
        else:
            radius = length / 3
    return Optimum(genes, here.score, history)


def _is_finite(point: Quadratic) -> bool:
    return bool(np.isfinite(point.slope).all() and np.isfinite(point.curvature).all())


def _corrected(curvature: np.ndarray, secants: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """With Powell's damped BFGS updates, for the curvature that Gauss and Newton leave out."""
    for step, turn in secants:
        expected = _times(curvature, step)
        bend, seen = (step * expected).sum(), (step * turn).sum()
        if bend > 1e-12:
            share = 1.0 if seen >= 0.2 * bend else 0.8 * bend / (bend - seen)
            turn = share * turn + (1 - share) * expected
            gained = np.outer(turn, turn) / (step * turn).sum()
            curvature = curvature + gained - np.outer(expected, expected) / bend
    return curvature


def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.asarray((matrix * vector).sum(axis=1))
