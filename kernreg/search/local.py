"""The local search that polishes a winner: quasi-Newton steps, and jumps along single genes."""

import numpy as np

from kernreg.common import progress
from kernreg.search.objective import Objective, Optimum, evaluate

_PROBE = 1 / 80  # of a gene's span: wide, to see past rounding and the steps of a rough objective
_MAX_STEP = 1 / 8
_LINE = np.array([0.35, 1.0, 2.5])
_JUMPS = np.array([-1.0, -0.25, -0.1, 0.1, 0.25, 0.5])


def descend(
    objective: Objective,
    start: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    *,
    steps: int,
    gain: float,
    jumps: bool = True,
) -> Optimum:
    """Step downhill until a step wins less than the share `gain` of the score.

    With `jumps`, each gene, and all together, are then tried far off: a plateau has no slope.
    """
    span = high - low
    genes = np.clip(start, low, high)
    best = float(evaluate(objective, genes[None])[0])
    history = [best]
    curvature = _Curvature()

    def attempt(trials: np.ndarray) -> np.ndarray:
        nonlocal genes, best
        trials = np.clip(trials, low, high)
        scores = evaluate(objective, trials)
        if scores.min() < best:
            genes, best = trials[scores.argmin()], float(scores.min())
        return scores

    for step in range(steps):
        progress.report("Refining", step, steps)
        centre, before = genes, best
        probes = np.diag(_PROBE * span)
        above, below = np.split(attempt(np.vstack([centre + probes, centre - probes])), 2)
        if np.isfinite([before, *above, *below]).all():
            # Measured in spans. A gene that presses against its bound takes no part.
            slope = (above - below) / (2 * _PROBE)
            slope[((centre <= low) & (slope > 0)) | ((centre >= high) & (slope < 0))] = 0
            bend = (above + below - 2 * before) / _PROBE**2
            direction = curvature.direction(centre / np.where(span > 0, span, 1), slope, bend)
            attempt(centre + _LINE[:, None] * direction * span)
        if not before - best > gain * abs(best):
            if jumps:
                ways = np.vstack([np.diag(span), span])
                attempt(genes + np.vstack([jump * ways for jump in _JUMPS]))
                curvature = _Curvature()
            if not before - best > gain * abs(best):
                break
        history.append(best)
    return Optimum(genes, best, [*history, best])


class _Curvature:
    """Limited-memory BFGS on top of the measured bend along each gene."""

    def __init__(self) -> None:
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._changes: list[tuple[np.ndarray, np.ndarray]] = []

    def direction(self, position: np.ndarray, slope: np.ndarray, bend: np.ndarray) -> np.ndarray:
        if self._last is not None:
            moved, turned = position - self._last[0], slope - self._last[1]
            if moved @ turned > 1e-8 * np.linalg.norm(moved) * np.linalg.norm(turned):
                self._changes = [*self._changes[-5:], (moved, turned)]
        self._last = position, slope
        direction = -slope
        shares = []
        for moved, turned in reversed(self._changes):
            shares.append(moved @ direction / (moved @ turned))
            direction = direction - shares[-1] * turned
        stiffness = np.maximum(bend, np.abs(slope) / _MAX_STEP)
        direction = direction / np.maximum(stiffness, 1e-4 * stiffness.max() + 1e-300)
        for (moved, turned), share in zip(self._changes, reversed(shares), strict=True):
            direction = direction + (share - turned @ direction / (moved @ turned)) * moved
        return np.clip(direction, -_MAX_STEP, _MAX_STEP)
