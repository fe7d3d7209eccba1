"""Fits constants to several logs, and drops those that do not pay on a log left out."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

_STEP = 0.005  # of the finite differences


class Objective(NamedTuple):
    """One log's part: the weighted logarithms of its losses, so that its size does not matter."""

    losses: list
    importance: list
    ridge: np.ndarray  # holds a constant near 0 where the logs say nothing of it

    def __call__(self, constants):
        total, gradient = self.ridge @ constants**2, 2 * self.ridge * constants
        for loss, importance in zip(self.losses, self.importance, strict=True):
            value, slope = loss(constants)
            total, gradient = (
                total + importance * np.log(value),
                gradient + importance * slope / value,
            )
        return total, gradient


def fit(objectives, start, free, curvature, steps):
    """The best `free` constants, with the others as in `start`. `curvature` guesses the Hessian."""
    sizes, axes = np.linalg.eigh((curvature + np.diag(2 * objectives[0].ridge))[np.ix_(free, free)])
    basis = np.zeros((len(start), len(sizes)))
    # L-BFGS begins with a step of length 1, which would be far too long on the Hessian's scale.
    basis[free] = 0.05 * axes / np.sqrt(sizes.clip(1e-5))

    def mean(step):
        values, gradients = zip(*(each(start + basis @ step) for each in objectives), strict=True)
        return np.mean(values), np.mean(gradients, axis=0) @ basis

    options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-7, "gtol": 0}
    best = minimize(mean, np.zeros(len(sizes)), jac=True, method="L-BFGS-B", options=options)
    return start + basis @ best.x


class Quadratics:
    """Each log's objective to second order around `centre`, so that a refit is one solve."""

    def __init__(self, objectives, centre, free):
        self.centre, self.free = centre, free
        self.gradients = np.array([each(centre)[1] for each in objectives])
        hessians = np.zeros((len(objectives), len(centre), len(centre)))
        for i in np.flatnonzero(free):
            moved = centre + _STEP * (np.arange(len(centre)) == i)
            gradients = np.array([each(moved)[1] for each in objectives])
            hessians[:, i] = free * (gradients - self.gradients) / _STEP
        # One log's loss may bend down along some axis, where its quadratic would fall for ever.
        sizes, axes = np.linalg.eigh((hessians + hessians.transpose(0, 2, 1)) / 2)
        self.hessians = axes * sizes.clip(1e-4)[:, None] @ axes.transpose(0, 2, 1)

    def best(self, logs, kept):
        """The `kept` constants that these logs choose; the other free ones are 0."""
        gradient, hessian = self.gradients[logs].mean(axis=0), self.hessians[logs].mean(axis=0)
        step = -self.centre * (self.free & ~kept)
        step[kept] = -np.linalg.solve(
            hessian[np.ix_(kept, kept)], (gradient + hessian @ step)[kept]
        )
        return self.centre + step

    def left_out_loss(self, logs, kept):
        """The mean over `logs` of the loss under the constants that the others choose."""
        total = 0.0
        for log in logs:
            step = self.best(logs[logs != log], kept) - self.centre
            total += self.gradients[log] @ step + step @ self.hessians[log] @ step / 2
        return total / len(logs)

    def paying(self, logs, required, positive, min_gain):
        """The free constants less those that are not `positive` as they must be, or do not save
        `min_gain` of the left-out loss."""
        kept = self.free.copy()
        while (choices := np.flatnonzero(kept & ~required)).size:
            wrong = (self.best(logs, kept) < 0) & positive & kept & ~required
            choices = np.flatnonzero(wrong) if wrong.any() else choices
            without = [kept & (np.arange(len(kept)) != i) for i in choices]
            losses = [self.left_out_loss(logs, each) for each in without]
            if not wrong.any() and min(losses) > self.left_out_loss(logs, kept) + min_gain:
                break
            kept = without[np.argmin(losses)]
        return kept
