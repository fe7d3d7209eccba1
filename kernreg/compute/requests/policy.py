"""The arithmetic of a policy, for one job and for many, and the jobs' own past that it needs."""

import numpy as np

from kernreg.compute.jit import compiled, inlined
from kernreg.compute.requests.codes import BASIS, ESTIMATE, NO_BASIS, OWN_BASIS, PLAN, REQUEST
from kernreg.compute.requests.floors import AFTER_A_KILL

# What the earlier jobs of one user and name have shown, as a float64 vector.
RESULTS, NAMED = 0, 1  # how many completed or were killed; whether they have a name
FIRST, LATEST, STEADY = 2, 3, 4  # own requests; 1 if the latest was the same as the one before
EVER_ODD, EVER_TOLD = 5, 6  # a changed request was not round; `asked_*` told the user's own
MEASURED_ONCE = 7
SUFFICED = 8  # the limit of the latest completed job if its use is unknown (inf: no limit), or 0
LATEST_NEED, LATEST_KILL = 9, 10  # of the latest result, the one that applies; the other is 0
LARGEST, PEAK = 11, 12  # the largest need of all; the same, but slowly fading
# The kills since the latest completed job, and when the latest one happened. How often the user has
# since come back with a limit that had killed, rather than raise it.
KILLS_IN_A_ROW, KILLED_AT, REPEATS = 13, 14, 15
# Each of these is the most in this block of results, and is followed by that of the block before.
MOST_ASKED, MOST_NEEDED, MOST_INVERSE_NEED, MOST_FATAL = 16, 18, 20, 22
PAST_SIZE = 24
_BLOCK, _FADING = 16, 0.998

# What a finished job adds to that.
OTHER, VALUE, KILL, UNMEASURED, AT_LIMIT = range(5)
# A job as `note_result` takes it. The limits are NaN where unknown.
KIND, OWN_LIMIT, ENFORCED, NEED, HAS_NAME, IS_ODD, IS_TOLD, SUBMIT, END = range(9)

# A policy's terms for one resource. A person's request is a multiple of one of the two steps.
FLOOR_TERM, HEADROOM_TERM, MIN_RESULTS, MIN_SAVING, LOWER_ONLY = range(5)
STEP, OTHER_STEP, PRESETS, PER_NODE = range(5, 9)

# The rules that shaped a request, as bits.
NO_HISTORY, EXEMPT, FEW_RESULTS, HEADROOM, FLOOR, RAISED, UNKNOWN_USE, OWN = (
    1 << bit for bit in range(8)
)
SMALL_SAVING, NO_EVIDENCE, EVIDENCE, PASTED, QUEUE, CEILING, RETRY = (
    1 << bit for bit in range(8, 15)
)
LEFT_ALONE = NO_HISTORY | EXEMPT | FEW_RESULTS

_MAX_STEP = 2.0  # a raise goes at most this far above its evidence
_GRACE, _ABOVE_A_NEED = 1.1, 1.2  # jobs run a little beyond their limit before they are killed
_ALIKE_WITHIN, _NAMED_ALIKE_WITHIN, _MIN_ALIKE = 3.0, 10.0, 5
_SAME_WITHIN, _DELIBERATE = 1.5, 4
_WELL_KNOWN = 100  # results
_PASTED_WITHIN, _PASTED_SAVING, _PASTED_MARGIN = 3.0, 0.2, 1.1


@compiled
def note_result(past: np.ndarray, job: np.ndarray) -> None:
    """Add one finished job to the past of its user and name."""
    kind, own, enforced, need = job[KIND], job[OWN_LIMIT], job[ENFORCED], job[NEED]
    if kind == OTHER:
        return
    for most in range(MOST_ASKED, PAST_SIZE if past[RESULTS] % _BLOCK == 0 else 0, 2):
        past[most + 1], past[most] = past[most], 0.0
    past[RESULTS] += 1
    knowingly = kind == KILL and enforced <= own and job[SUBMIT] >= past[KILLED_AT]
    if own <= past[LATEST_KILL]:
        past[REPEATS] += knowingly or (kind == VALUE and need < own)
    elif past[LATEST_KILL]:
        past[REPEATS] = 0
    past[KILLS_IN_A_ROW] = past[KILLS_IN_A_ROW] + 1 if kind == KILL else 0.0
    past[NAMED], past[LATEST_NEED], past[LATEST_KILL] = job[HAS_NAME], 0.0, 0.0
    if own > 0:
        past[MOST_ASKED], past[FIRST] = max(past[MOST_ASKED], own), past[FIRST] or own
        past[STEADY], past[LATEST] = own == past[LATEST], own
        past[EVER_ODD] = past[EVER_ODD] or job[IS_ODD] * (own != past[FIRST])
        past[EVER_TOLD] = past[EVER_TOLD] or job[IS_TOLD]
    past[LARGEST] = max(past[LARGEST], need) if need > 0 else past[LARGEST]
    if kind == VALUE:
        past[MEASURED_ONCE], past[SUFFICED], past[LATEST_NEED] = 1.0, 0.0, need
        past[MOST_NEEDED] = max(past[MOST_NEEDED], need)
        past[PEAK] = min(max(_FADING * past[PEAK], need), 2 * _recent(past, MOST_NEEDED))
        past[MOST_INVERSE_NEED] = max(past[MOST_INVERSE_NEED], 1 / need)
    elif kind == KILL:
        past[LATEST_KILL], past[KILLED_AT] = enforced if enforced > 0 else need, job[END]
        past[MOST_FATAL] = max(past[MOST_FATAL], past[LATEST_KILL])
    elif kind == AT_LIMIT or not past[MEASURED_ONCE]:
        past[SUFFICED] = enforced if enforced > 0 else np.inf


@compiled
def pasts(
    families: np.ndarray,
    n_families: int,
    jobs: np.ndarray,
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
            note_result(final[families[j]], jobs[j])
            j += 1
        for column in range(PAST_SIZE if k < len(by_submit) else 0):
            then[by_submit[k], column] = final[families[by_submit[k]], column]
    return final, then


@inlined
def _recent(past: np.ndarray, most: int) -> float:
    return float(max(past[most], past[most + 1]))


@inlined
def _recent_kill(past: np.ndarray) -> float:
    """One far above all that has completed counts only until the next result."""
    kill = _recent(past, MOST_FATAL)
    return kill if kill <= _ALIKE_WITHIN * _recent(past, MOST_NEEDED) else float(past[LATEST_KILL])


@inlined
def _needs_within(past: np.ndarray, factor: float) -> bool:
    return bool(0 < _recent(past, MOST_NEEDED) * _recent(past, MOST_INVERSE_NEED) <= factor)


@inlined
def _steady_needs(past: np.ndarray) -> bool:
    return bool(past[RESULTS] >= _MIN_ALIKE and _needs_within(past, _ALIKE_WITHIN))


@inlined
def _may_be_pasted(own: float, past: np.ndarray, terms: np.ndarray) -> bool:
    """Whether a script's request has changed, and is close to its needs."""
    most = max(_recent(past, MOST_NEEDED), _recent_kill(past))
    close = most / _SAME_WITHIN <= own <= _PASTED_WITHIN * most
    return bool(close and 0 < past[FIRST] != own and not terms[PRESETS])


@inlined
def _is_pasted(own: float, past: np.ndarray, terms: np.ndarray) -> bool:
    """People write round numbers, and we seldom do."""
    odd = past[EVER_ODD] or (own % terms[STEP] != 0 and own % terms[OTHER_STEP] != 0)
    return bool(odd and _may_be_pasted(own, past, terms) and (past[NAMED] or _steady_needs(past)))


@inlined
def _evidence(
    own: float, estimate: float, pasted: bool, past: np.ndarray, terms: np.ndarray
) -> tuple[float, float]:
    """What shows the `own` request to be too small, and the least to ask for then; else zeros.

    A name, or steady needs under the same request, make jobs alike. A script's other runs may
    have had other limits, so its kill speaks for a smaller limit only if its needs are steady.
    A time limit that has just been cut to a fraction is a trial's, unless the needs never vary.
    One that is kept though it kills again and again is that of a program which saves its state.
    """
    steady, same = _steady_needs(past), own == past[LATEST]
    if not (past[NAMED] or (steady and (same or pasted))):
        return 0.0, 0.0
    kill = _recent_kill(past) if pasted else past[LATEST_KILL]
    if not (pasted or terms[PER_NODE]):
        steady &= _ALIKE_WITHIN * own >= past[LATEST] or _needs_within(past, _SAME_WITHIN)
        kill *= past[REPEATS] < min(past[KILLS_IN_A_ROW], _DELIBERATE)
    if own <= kill and (steady or pasted or kill <= _GRACE * own):
        return max(kill, estimate), AFTER_A_KILL * kill
    if past[LATEST_NEED] > _GRACE * own and (steady or same):
        need = _recent(past, MOST_NEEDED) if steady else past[LATEST_NEED]
        return max(need, estimate), _ABOVE_A_NEED * need
    return (estimate, estimate) if estimate > own else (0.0, 0.0)


@compiled
def decide(
    forecast: np.ndarray,
    own: float,
    told: bool,
    ceiling: float,
    past: np.ndarray,
    terms: np.ndarray,
) -> int:
    """Make a forecast's request what a scheduler gets (NaN: none); return the rules that did.

    Args:
        told: Whether the job's `own` request is certainly its user's.
        ceiling: The queue's limit, or inf; negative for a job that is to be left alone.
    """
    request, rules = forecast[REQUEST], 0
    if ceiling < 0:
        request, rules = own, EXEMPT
    elif past[RESULTS] < terms[MIN_RESULTS]:
        request, rules = own, FEW_RESULTS
    elif forecast[BASIS] == NO_BASIS and (own > 0 or not request > 0):
        request, rules = own, NO_HISTORY
    else:
        request, rules = _shaped(forecast, own, told, past, terms)
        if ceiling < request:
            request, rules = ceiling, rules | QUEUE
    if rules & (LEFT_ALONE | RAISED):  # the job is to run as its user asked
        forecast[PLAN] = request
    if rules & EVIDENCE and forecast[ESTIMATE] <= own < past[LATEST_NEED]:
        forecast[ESTIMATE] = past[LATEST_NEED]  # the method's estimate stopped at the limit
    if request < forecast[ESTIMATE]:
        forecast[ESTIMATE] = request
    forecast[REQUEST] = request
    return rules


@inlined
def _safe_to_paste(request: float, own: float, past: np.ndarray, terms: np.ndarray) -> float:
    """Lowering a pasted request whenever a forecast dips would keep the lowest of them all. And
    where requests may only fall, not even the first can be taken back."""
    alike = _needs_within(past, _NAMED_ALIKE_WITHIN if past[NAMED] else _ALIKE_WITHIN)
    tight = _is_pasted(own, past, terms) or (alike and _may_be_pasted(own, past, terms))
    tight = tight and own <= _PASTED_WITHIN * request
    if not (tight or (alike and terms[LOWER_ONLY])):
        return request
    margin = max(_PASTED_MARGIN, (1 + 3 / past[RESULTS]) ** (1 + terms[PER_NODE]))
    request = max(request, terms[HEADROOM_TERM] * margin * max(past[PEAK], _recent_kill(past)))
    return own if request > (1 - _PASTED_SAVING * tight) * own else request


@inlined
def _shaped(
    forecast: np.ndarray, own: float, told: bool, past: np.ndarray, terms: np.ndarray
) -> tuple[float, int]:
    request, rules = forecast[REQUEST], HEADROOM * (terms[HEADROOM_TERM] > 1)
    if terms[PER_NODE] and past[NAMED] and past[RESULTS] >= _WELL_KNOWN:
        most = _MAX_STEP * max(past[LARGEST], forecast[ESTIMATE])
        if request > most and not request <= own:
            request, rules = own if own > most else most, rules | CEILING
    request *= terms[HEADROOM_TERM]
    # A workflow's presets rise with size and attempt, which says nothing that we lack.
    # Others that vary from job to job may be ours, beside which the user's own is no raise.
    if own > _recent(past, MOST_ASKED) > 0 and not terms[PRESETS]:
        users_own = told or terms[LOWER_ONLY] or past[STEADY]
        if users_own and own > request:
            request, rules = own, rules | RAISED
        elif not users_own and _is_pasted(past[LATEST], past, terms):
            request = min(request, _ABOVE_A_NEED * _recent(past, MOST_ASKED))
    sufficed = own if past[SUFFICED] == np.inf else past[SUFFICED]
    if sufficed > request:
        request, rules = sufficed, rules | UNKNOWN_USE
    unsure = not (told or past[EVER_TOLD] or terms[PRESETS])
    pasted = unsure and _is_pasted(own, past, terms)
    if unsure and request < own:
        safe = _safe_to_paste(request, own, past, terms)
        request, rules = safe, rules | PASTED * (safe > request)
    # The workflow method itself exceeds a preset only after a kill, or for a larger input.
    if own > 0 and not (terms[LOWER_ONLY] or terms[PRESETS]):
        estimate = forecast[ESTIMATE] if forecast[BASIS] == OWN_BASIS else 0.0
        evidence, least = _evidence(own, estimate, pasted, past, terms)
        if evidence:
            request, rules = min(max(request, least), _MAX_STEP * evidence), rules | EVIDENCE
        elif request > own:
            request, rules = own, rules | NO_EVIDENCE
    if terms[FLOOR_TERM] > request:
        request, rules = terms[FLOOR_TERM], rules | FLOOR
    if terms[LOWER_ONLY] and own < request:
        request, rules = own, rules | OWN
    if (1 - terms[MIN_SAVING]) * own < request < own:
        request, rules = own, rules | SMALL_SAVING
    return request, rules


@compiled
def decide_all(
    forecasts: np.ndarray,
    own: np.ndarray,
    told: np.ndarray,
    ceilings: np.ndarray,
    past: np.ndarray,
    terms: np.ndarray,
) -> np.ndarray:
    """`decide` for n jobs; `past` has the shape (n, PAST_SIZE)."""
    rules = np.empty(len(own), np.int64)
    for i in range(len(own)):
        rules[i] = decide(forecasts[i], own[i], told[i], ceilings[i], past[i], terms)
    return rules


@compiled
def are_pasted(own: np.ndarray, past: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """For n jobs, whether their request is one of ours."""
    pasted = np.empty(len(own), np.bool_)
    for i in range(len(own)):
        pasted[i] = _is_pasted(own[i], past[i], terms)
    return pasted
