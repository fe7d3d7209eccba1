"""From an estimate to a request: quantiles of past errors, at a risk that past kills adjust.

Errors are log(actual / estimate). Entry 0 of a histogram counts all of them, and entry b those of
at least EDGES[b], so a quantile assumes no distribution and costs one binary search.
"""

import numpy as np

from kernreg.compute.jit import inlined, inner
from kernreg.compute.productions import tables as t
from kernreg.compute.requests.codes import FAILED, KILLED

BINS, _PER_ROOT = 96, 30.0
EDGES = (np.maximum(np.arange(BINS) - 1, 0) / _PER_ROOT) ** 2
BORROWED_ERRORS = 20.0  # the weight of a family's errors among a group's
_MEMORY = 8000.0
# One imagined error beside a family's own, which keeps requests wide while those are few.
_IMAGINED = np.exp(-EDGES / 0.4)

_AIM = 0.9  # of the risk, as verdicts come late and kills come in bursts
# The risk is halved by a debt of 5 kills, plus a tenth of those allowed in the latest 200,000 jobs.
_MIN_CREDIT, _CREDIT_SHARE, _CREDIT_JOBS = 5.0, 0.1, 200_000.0
_MAX_DEBT = 9.0  # in credits, so that steady jobs do not pay without end for surprises
_WORK_JOBS, _MAX_WORK = 20_000.0, 50.0


@inlined
def add_error(own: np.ndarray, family: np.ndarray, ratio: float) -> None:
    """Count one ratio of actual to estimate in two histograms. Old errors fade."""
    last = int(min(_PER_ROOT * np.sqrt(np.log(ratio)), BINS - 2.0)) + 1 if ratio > 1 else 0
    for errors in (own, family):
        for b in range(np.uint64(last + 1)):
            errors[b] += np.float32(1)
        if errors[0] > _MEMORY:
            thin_errors(errors, _MEMORY / 2)


@inner
def thin_errors(errors: np.ndarray, weight: float) -> None:
    """Scale a histogram down to `weight`."""
    if errors[0] > weight:
        factor = weight / errors[0]
        for b in range(BINS):
            errors[b] *= factor


@inlined
def error_quantile(own: np.ndarray, trust: float, family: np.ndarray, risk: float) -> float:
    """The error that the next one exceeds with probability `risk`; own ones weigh `trust`."""
    lent, count = BORROWED_ERRORS / (family[0] + 1), trust * own[0]
    total = count + BORROWED_ERRORS
    # The next error exceeds the k-th largest of n with probability k / (n + 1).
    allowed = max(risk * total - 0.5 * trust * count / total, 0.3 * risk * total)
    b, step = 1, 64
    while step:
        later = np.uint64(min(b + step, BINS - 2))
        above = trust * own[later] + lent * (family[later] + _IMAGINED[later])
        b = np.int64(later) if above > allowed else b  # type: ignore[assignment]
        step >>= 1
    above = trust * own[b] + lent * (family[b] + _IMAGINED[b])
    beyond = trust * own[b + 1] + lent * (family[b + 1] + _IMAGINED[b + 1])
    share = min((above - allowed) / (above - beyond), 1.0) if above > allowed else 0.0
    return float(EDGES[b] + share * (EDGES[b + 1] - EDGES[b]))


@inlined
def normal_quantile(risk: float) -> float:
    """What a standard Gaussian exceeds with a probability `risk` of at most 0.5, within 0.003."""
    root = np.sqrt(-2 * np.log(risk))
    return float(root - (2.30753 + 0.27061 * root) / (1 + (0.99229 + 0.04481 * root) * root))


@inlined
def _credit(totals: np.ndarray, risk: float) -> float:
    return float(_MIN_CREDIT + _CREDIT_SHARE * risk * min(totals[t.JUDGED], _CREDIT_JOBS))


@inlined
def adjusted_risk(totals: np.ndarray, risk: float, work_risk: float) -> float:
    """The risk to take now: less than allowed, by the larger debt."""
    by_jobs = risk / (1 + totals[t.DEBT] / _credit(totals, risk))
    by_work = work_risk / (1 + totals[t.WORK_DEBT] / _credit(totals, work_risk))
    return float(_AIM * min(by_jobs, by_work))


@inlined
def settle(
    totals: np.ndarray,
    verdict: tuple[float, float, int, float],
    exceeded: bool,
    size: float,
    risk: float,
    work_risk: float,
) -> None:
    """Update the debts of kills and of core-hours by one job's (request, value, outcome, cap).

    Its work is its value times `size`.
    """
    request, value, outcome, ceiling = verdict
    needed = ceiling if ceiling < value else value
    # A job that stopped early might have needed more, so it repays nothing.
    if not exceeded and (outcome == FAILED or (outcome == KILLED and request != ceiling)):
        return
    totals[t.JUDGED] += 1
    debt = totals[t.DEBT] + exceeded - _AIM * risk
    totals[t.DEBT] = min(max(debt, 0.0), _MAX_DEBT * _credit(totals, risk))
    if work_risk < 1:
        work = needed * size
        totals[t.USUAL_WORK] += (work - totals[t.USUAL_WORK]) / min(totals[t.JUDGED], _WORK_JOBS)
        weight = min(work / totals[t.USUAL_WORK], _MAX_WORK)
        debt = totals[t.WORK_DEBT] + weight * (exceeded - _AIM * work_risk)
        totals[t.WORK_DEBT] = min(max(debt, 0.0), _MAX_DEBT * _credit(totals, work_risk))
