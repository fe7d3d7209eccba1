"""The arithmetic of a policy, for one job and for many, and the jobs' own past that it needs."""

import numpy as np

from kernreg.compute.jit import compiled

# What the earlier jobs of one user and name have shown, as a float64 vector.
RESULTS = 0  # how many completed or were killed
LARGEST, LARGEST_BEFORE = 1, 2  # own request, in this block of results and in the one before
LATEST, STEADY = 3, 4  # the latest own request; 1 if the one before it was the same
MEASURED_ONCE = 5
SUFFICED = 6  # the limit of the latest completed job if its use is unknown (inf: no limit), or 0
PAST_SIZE = 7
_BLOCK = 16

# What a finished job adds to that.
OTHER, VALUE, KILL, UNMEASURED, AT_LIMIT = range(5)

# The rules that shaped a request, as bits.
NO_HISTORY, EXEMPT, FEW_RESULTS, HEADROOM, FLOOR, RAISED, UNKNOWN_USE, OWN, QUEUE, SMALL_SAVING = (
    1 << bit for bit in range(10)
)
KEPT = NO_HISTORY | EXEMPT | FEW_RESULTS | RAISED  # the job is to run as its user asked


@compiled
def note_result(past: np.ndarray, own: float, enforced: float, kind: int) -> None:
    """Add one finished job to the past of its user and name. Limits are NaN where unknown."""
    if kind == OTHER:
        return
    if past[RESULTS] % _BLOCK == 0:
        past[LARGEST_BEFORE], past[LARGEST] = past[LARGEST], 0.0
    past[RESULTS] += 1
    if own > 0:
        past[LARGEST] = max(past[LARGEST], own)
        past[STEADY], past[LATEST] = own == past[LATEST], own
    if kind == VALUE:
        past[MEASURED_ONCE], past[SUFFICED] = 1.0, 0.0
    elif kind == AT_LIMIT or (kind == UNMEASURED and not past[MEASURED_ONCE]):
        past[SUFFICED] = enforced if enforced > 0 else np.inf


@compiled
def pasts(
    families: np.ndarray,
    n_families: int,
    own: np.ndarray,
    enforced: np.ndarray,
    kinds: np.ndarray,
    n_known: np.ndarray,
    by_submit: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each family's past after all jobs, and that of the jobs `by_submit` at their submission.

    The jobs are in the order of their results, of which `n_known[k]` came before `by_submit[k]`.
    """
    final, then = np.zeros((n_families, PAST_SIZE)), np.zeros((len(by_submit), PAST_SIZE))
    j = 0
    for k in range(len(by_submit) + 1):
        while j < (n_known[k] if k < len(by_submit) else len(families)):
            note_result(final[families[j]], own[j], enforced[j], kinds[j])
            j += 1
        for column in range(PAST_SIZE if k < len(by_submit) else 0):
            then[by_submit[k], column] = final[families[by_submit[k]], column]
    return final, then


@compiled
def decide(
    request: float, own: float, known: bool, ceiling: float, past: np.ndarray, terms: np.ndarray
) -> tuple[float, int]:
    """The number that a scheduler gets (NaN: none), and the rules that shaped it.

    Args:
        known: Whether any history applies to the job.
        ceiling: The queue's limit, or inf; negative for a job that is to be left alone.
        terms: The floor, the headroom, the least results, the least saving, and as 0 or 1: whether
            to lower only, and whether the jobs' own requests are certainly their users'.
    """
    floor, headroom, min_results, min_saving, lower_only, users_own = terms
    if ceiling < 0:
        return own, EXEMPT
    if past[RESULTS] < min_results:
        return own, FEW_RESULTS
    if not known and (own > 0 or not request > 0):
        return own, NO_HISTORY
    rules = 0
    if headroom > 1:
        request, rules = request * headroom, HEADROOM
    if floor > request:
        request, rules = floor, rules | FLOOR
    # Requests that vary from job to job may be our own earlier ones, which say nothing.
    largest = max(past[LARGEST], past[LARGEST_BEFORE])
    if own > largest > 0 and own > request and (users_own or past[STEADY]):
        request, rules = own, rules | RAISED
    sufficed = own if past[SUFFICED] == np.inf else past[SUFFICED]
    if sufficed > request:
        request, rules = sufficed, rules | UNKNOWN_USE
    if lower_only and own < request:
        request, rules = own, rules | OWN
    if (1 - min_saving) * own < request < own:
        request, rules = own, rules | SMALL_SAVING
    if ceiling < request:
        request, rules = ceiling, rules | QUEUE
    return request, rules


@compiled
def decide_all(
    requests: np.ndarray,
    own: np.ndarray,
    known: np.ndarray,
    ceilings: np.ndarray,
    past: np.ndarray,
    terms: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`decide` for n jobs; `past` has the shape (n, PAST_SIZE)."""
    out, rules = np.empty(len(requests)), np.empty(len(requests))
    for i in range(len(out)):
        out[i], rules[i] = decide(requests[i], own[i], known[i], ceilings[i], past[i], terms)
    return out, rules
