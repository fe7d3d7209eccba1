"""Whether a group's kills, or its median, differ by more than chance."""

from typing import Any

import numpy as np

_FALSE_ALARMS = 0.01  # the chance of any, among all groups that are tested together
_STANDARD_ERRORS = 4.0  # so that one of a hundred sites is seldom named by chance


def exceeds(share: Any, jobs: Any, risk: float, groups: int = 1) -> Any:
    """By Chernoff's bound on the binomial tail, exp(-jobs x KL(share || risk)), and Bonferroni."""
    share, risk = np.clip(share, 1e-12, 1 - 1e-12), np.clip(risk, 1e-12, 1 - 1e-12)
    divergence = share * np.log(share / risk) + (1 - share) * np.log((1 - share) / (1 - risk))
    return (share > risk) & (jobs * divergence > np.log(groups / _FALSE_ALARMS))


def shifted_medians(residuals: Any, centre: float, at_least: float, min_jobs: int = 20) -> Any:
    """Whether the median of each group of residuals surely lies that far from `centre`."""
    counts = residuals.count()
    # The standard error of a median, from the median absolute deviation within the groups.
    spread = 1.86 * (residuals.obj - residuals.transform("median")).abs().median()
    noise = _STANDARD_ERRORS * spread / np.sqrt(counts)
    far = (residuals.median() - centre).abs() > np.maximum(at_least, noise)
    return far & (counts >= min_jobs)
