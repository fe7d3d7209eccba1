"""Proper scores of the predicted distributions of a sample, with their gradients.

Each follows the kernel that it is named after, on fixed bins. Arrays are (bins, jobs).
"""

import numpy as np

from benchmarks.tuning.samples import TERMS
from kernreg.compute.history.layout import BINS, COVARIATES, POINTS, Tail

_LN2 = np.log(2)
_WEIGHT, _SUPPORT = Tail._fields.index("weight"), Tail._fields.index("support")


class _Loss:
    def __init__(self, sample):
        self.sample, self.n = sample, len(sample.actual)
        self.place = sample.bin * np.int64(self.n) + sample.job

    def masses(self, terms):
        """The neighbours' weights, and their sums by bin: of exact values, and of lower bounds."""
        distances = self.sample.differences @ terms.astype(np.float32)
        weights = np.exp2(-distances.clip(-60, 60)).astype(float)
        mass = np.bincount(self.place, weights, 2 * (BINS + 1) * self.n).reshape(2, BINS + 1, -1)
        mass[1, 0] = 0
        return weights, *mass

    def by_terms(self, weights, by_exact, by_bound, by_weight=0.0):
        by_bound[0] = 0
        by_weight = by_weight + np.concatenate([by_exact, by_bound]).ravel()[self.place]
        return -_LN2 * ((by_weight * weights).astype(np.float32) @ self.sample.differences)


def _from_here_on(rows):
    return np.cumsum(rows[::-1], axis=0)[::-1]


class EstimateLoss(_Loss):
    """A Brier score at each bin, in seconds, that counts most where the median is decided."""

    names = TERMS

    def __init__(self, sample):
        super().__init__(sample)
        values = sample.curves["value"][:, :BINS].T.astype(float)
        passed = sample.actual.clip(values[:-1], values[1:])
        # The kernel takes the 45th percentile, which is then to be the true median.
        self.below = 0.55 * (passed - values[:-1]) * sample.weight
        self.above = 0.45 * (values[1:] - passed) * sample.weight

    def __call__(self, terms):
        weights, exact, bound = self.masses(terms)
        tail = 0.004 * (exact + bound).sum(axis=0) + 1e-30
        at_risk = (_from_here_on(exact + bound) + tail)[: BINS - 1]
        left = at_risk - exact[: BINS - 1]
        s = np.cumprod(left / at_risk, axis=0)
        r = 1 - s
        loss = self.above * s**3 * (4 - 3 * s) + self.below * r**3 * (4 - 3 * r)
        by_log = _from_here_on(12 * s * s * r * (self.above * s - self.below * r))
        by_at_risk = np.zeros_like(exact)
        by_at_risk[: BINS - 1] = by_log * (1 / left - 1 / at_risk)
        by_bound = np.cumsum(by_at_risk, axis=0) + 0.004 * by_at_risk.sum(axis=0)
        by_exact = by_bound.copy()
        by_exact[: BINS - 1] -= by_log / left
        return loss.sum(), self.by_terms(weights, by_exact, by_bound)


class RequestLoss(_Loss):
    """A log score at each point of the curve, in seconds, that counts most at small chances."""

    names = (*TERMS, *(f"{tail}.{sign}" for tail in ("near", "far") for sign in Tail._fields))
    _FLOOR = 0.0005

    def __init__(self, sample):
        super().__init__(sample)
        curves = sample.curves
        values = curves["value"].T.astype(float)
        widths = np.diff(values, axis=0, append=values[-1:]) * sample.weight
        exceeded = sample.actual > values
        self.hit, self.miss = widths * exceeded, widths * ~exceeded
        points = curves["point"].T.astype(float)
        self.steps = np.diff(points, axis=0, prepend=points[:1])[:, None]
        self.covariates = curves["covariates"].T.astype(float)

    def __call__(self, constants):
        job, is_result = self.sample.job, self.sample.is_result
        tails, scales = np.hsplit(constants[len(TERMS) :].reshape(2, -1), [COVARIATES])
        scale_covariates = np.array([self.covariates[0], self.sample.curves["log_spread"]])
        log_falls = -_LN2 * self.steps * np.exp2(-scales @ scale_covariates)
        falls = np.exp(log_falls.astype(np.float32))
        weights, exact, bound = self.masses(constants[: len(TERMS)])
        results = weights * is_result
        total, squares = np.bincount(job, results), np.bincount(job, results * results)
        self.covariates[_WEIGHT], self.covariates[_SUPPORT] = (
            np.log2(total),
            np.log2(total**2 / squares),
        )
        near, far = 1 / (1 + np.exp2(-(tails @ self.covariates).clip(-60, 60)))
        shares = np.array([near * (1 - far), far])

        ending, bounds = np.zeros((2, POINTS, self.n))
        ending[:BINS], bounds[:BINS] = exact[:BINS], bound[:BINS]
        ending[0] += 1e-6 * bounds.sum(axis=0)
        all_exact = ending.sum(axis=0) + exact[BINS] + bound[BINS]
        everything = all_exact + bounds.sum(axis=0)
        in_tails = np.repeat(ending[:, None], 2, axis=1)
        for b in range(1, POINTS):
            in_tails[b] += in_tails[b - 1] * falls[b]
        above = (all_exact - np.cumsum(ending, axis=0)).clip(0)
        first = (above + (in_tails * shares).sum(axis=1)) / all_exact + 1e-7
        before = np.vstack([np.ones(self.n), first[:-1]])
        passed = all_exact + np.cumsum(bounds / before, axis=0)
        chance = (first * passed + _from_here_on(bounds) - bounds) / everything

        c = self._FLOOR + (1 - self._FLOOR) * chance
        r = 1 - c
        loss = self.hit * (-np.log(c) - r * (1 + r / 2)) + self.miss * (1 - r * r) / 2
        by_sum = (1 - self._FLOOR) * r * (self.miss - self.hit * r / c) / everything

        by_passed = _from_here_on(by_sum * first)
        by_first = by_sum * passed
        by_first[:-1] -= (by_passed * bounds / before**2)[1:]
        by_first /= all_exact
        by_everything = -(by_sum * chance).sum(axis=0)
        by_all_exact = by_everything + by_passed[0] - (by_first * (first - 1)).sum(axis=0)
        by_tails = by_first[:, None] * shares
        for b in range(POINTS - 1, 0, -1):
            by_tails[b - 1] += by_tails[b] * falls[b]
        by_exact = (by_all_exact + by_tails.sum(axis=1) - _from_here_on(by_first))[: BINS + 1]
        by_bound = by_everything + by_passed / before + np.cumsum(by_sum, axis=0) - by_sum
        by_bound = by_bound[: BINS + 1] + 1e-6 * by_exact[0]
        by_exact[BINS] = by_bound[BINS] = by_all_exact

        by_near, by_far = (by_first[:, None] * in_tails).sum(axis=0)
        by_odds = (
            _LN2
            * (1 - far)
            * np.array([by_near * near * (1 - near), (by_far - by_near * near) * far])
        )
        by_total, by_support = tails[:, [_WEIGHT, _SUPPORT]].T @ by_odds / _LN2
        by_weight = ((by_total + 2 * by_support) / total)[job] * is_result
        by_weight -= (2 * by_support / squares)[job] * results
        by_terms = self.by_terms(weights, by_exact, by_bound, by_weight)
        by_scale = -_LN2 * (by_tails * (in_tails - ending[:, None]) * log_falls).sum(axis=0)
        by_constants = np.hstack([by_odds @ self.covariates.T, by_scale @ scale_covariates.T])
        return loss.sum(), np.concatenate([by_terms, by_constants.ravel()])
