"""From an estimate to a request: quantiles of past residuals.

Entry 0 of a histogram counts all residuals, and entry b those of at least EDGES[b]. It is an
empirical survival function, so a quantile assumes no distribution and costs one binary search.
"""

import numpy as np

from kernreg.compute.jit import inlined, inner

BINS, _PER_ROOT = 96, 30.0
EDGES = (np.maximum(np.arange(BINS) - 1, 0) / _PER_ROOT) ** 2
PRIOR_WEIGHT = 20.0  # of a family's residuals among a group's
# One pseudo-observation beside a family's own, which keeps requests wide while those are few.
PRIOR_SURVIVAL = np.exp(-EDGES / 0.4)
_MAX_WEIGHT = 8000.0


@inlined
def add_residual(own: np.ndarray, family: np.ndarray, ratio: float) -> None:
    """Count one ratio of actual to estimate in two histograms. Old residuals fade."""
    last = int(min(_PER_ROOT * np.sqrt(np.log(ratio)), BINS - 2.0)) + 1 if ratio > 1 else 0
    for histogram in (own, family):
        for b in range(np.uint64(last + 1)):
            histogram[b] += np.float32(1)
        if histogram[0] > _MAX_WEIGHT:
            thin(histogram, _MAX_WEIGHT / 2)


@inner
def thin(histogram: np.ndarray, weight: float) -> None:
    """Scale a histogram down to `weight`."""
    if histogram[0] > weight:
        factor = weight / histogram[0]
        for b in range(BINS):
            histogram[b] *= factor


@inlined
def residual_quantile(own: np.ndarray, weight: float, family: np.ndarray, risk: float) -> float:
    """The residual that the next one exceeds with probability `risk`; own ones have `weight`."""
    lent, count = PRIOR_WEIGHT / (family[0] + 1), weight * own[0]
    total = count + PRIOR_WEIGHT
    # The next residual exceeds the k-th largest of n with probability k / (n + 1).
    allowed = max(risk * total - 0.5 * weight * count / total, 0.3 * risk * total)
    b, step = 1, 64
    while step:
        later = np.uint64(min(b + step, BINS - 2))
        above = weight * own[later] + lent * (family[later] + PRIOR_SURVIVAL[later])
        b = np.int64(later) if above > allowed else b  # type: ignore[assignment]
        step >>= 1
    above = weight * own[b] + lent * (family[b] + PRIOR_SURVIVAL[b])
    beyond = weight * own[b + 1] + lent * (family[b + 1] + PRIOR_SURVIVAL[b + 1])
    share = min((above - allowed) / (above - beyond), 1.0) if above > allowed else 0.0
    return float(EDGES[b] + share * (EDGES[b + 1] - EDGES[b]))


@inlined
def normal_quantile(risk: float) -> float:
    """What a standard Gaussian exceeds with a probability `risk` of at most 0.5, within 0.003."""
    root = np.sqrt(-2 * np.log(risk))
    return float(root - (2.30753 + 0.27061 * root) / (1 + (0.99229 + 0.04481 * root) * root))
