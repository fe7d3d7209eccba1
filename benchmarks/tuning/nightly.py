"""A quick model of nightly operation, to tune the rules that set the prices.

The kernels' own rules run on curves that are computed once. So a kill changes the prices, but not
the neighbours of later jobs; the published scores come from the real predictor.
"""

import numba
import numpy as np

from kernreg.common.units import DAY, MINUTE
from kernreg.compute.history.curves import expected_above, fill_curve
from kernreg.compute.history.layout import CURVE, NEIGHBOURS
from kernreg.compute.history.neighbours import gather, like_jobs
from kernreg.compute.history.prices import gains_for, tally
from kernreg.compute.history.scan import request
from kernreg.compute.requests.calibrator import calibrate, exceeds, new_calibration
from kernreg.jobs.requests.kills import MIN_USER_JOBS

_PERIOD = 150 * DAY
# What a share of kills above each bound costs, against the logarithm of the reserved core-hours.
_BOUNDS, _PENALTIES = np.array([0.045, 0.05, 0.11]), np.array([10.0, 25.0, 3.0])


class Nightly:
    """One log, scored over several periods of 150 days."""

    def __init__(self, log, settings):
        self.log, self.jobs = log, log.index.jobs.copy()
        self.curves = np.zeros(len(log.nightly), CURVE)
        _fill_curves(self.jobs, log.nightly, settings, self.curves)
        self.nightly_of = np.full(len(self.jobs), -1)
        self.nightly_of[log.position] = log.nightly_of
        self.user = np.unique(self.jobs["user"][log.position], return_inverse=True)[1]
        submit = self.jobs["submit"][log.position]
        first, middle = submit[len(submit) // 8], submit[len(submit) // 2] // DAY * DAY
        starts = np.arange(first + _PERIOD / 3, submit[-1] - 0.7 * _PERIOD, 0.6 * _PERIOD)
        periods = [(start, start + _PERIOD) for start in (middle, *starts)]
        self.periods = np.searchsorted(submit, [*periods, (max(middle - _PERIOD, first), middle)])

    def scores(self, rules):
        """For each period: the shares killed of jobs, of work and of the worst user's jobs, and
        the core-hours reserved over the users' own."""
        log, state, requests = self.log, new_calibration(), np.zeros(len(self.curves))
        recorded = self.jobs, log.index.values, log.index.limits, self.nightly_of
        _operate(*recorded, log.nightly, self.curves, rules, state, requests)
        amounts = np.minimum(log.actual, log.limit), log.limit, log.cpus
        return _score(self.periods, requests[log.nightly_of], *amounts, self.user)

    def loss(self, rules):
        scores = self.scores(rules)
        return np.mean(np.log(scores[:, 3]) + (scores[:, :3] - _BOUNDS).clip(0) @ _PENALTIES)


@numba.njit
def _fill_curves(jobs, queries, settings, curves):
    near = np.zeros(1, NEIGHBOURS)
    for i in range(len(queries)):
        query, curve = queries[i], curves[i]
        gather(query, query["submit"], jobs, near[0])
        if near[0]["results"]:
            curve["latest"], curve["running"] = like_jobs(query, jobs, near[0], query["submit"])
            fill_curve(query, near[0], settings, curve)


@numba.njit
def _operate(jobs, values, limits, nightly_of, queries, curves, rules, state, requests):
    j = 0
    for i in range(len(queries)):
        while j < len(jobs) and jobs[j]["end"] <= queries[i]["submit"]:
            job, asked = jobs[j], min(requests[nightly_of[j]], limits[j])
            need, outcome = values[j], job["outcome"]
            job["exceeded"] = exceeded = asked > 0 and exceeds(asked, need, outcome, limits[j])
            tally(jobs, j, exceeded)
            if exceeded:
                need = max(expected_above(curves[nightly_of[j]], asked), asked * (1 + 1e-9))
            size = 2.0 ** max(job["cpus"], 0), job["burst"]
            calibrate(state, gains_for(job, rules), asked, need, outcome, limits[j], *size)
            j += 1
        requests[i] = np.inf
        if curves[i]["value"][0] > 0:
            asked = request(queries[i], np.inf, jobs, curves[i], rules, state)[0]
            requests[i] = np.ceil(asked / MINUTE) * MINUTE


@numba.njit(fastmath=True)
def _score(periods, requests, needed, limits, cpus, user):
    scores, n_users = np.zeros((len(periods), 4)), user.max() + 1
    for p in range(len(periods)):
        jobs, kills = np.zeros(n_users), np.zeros(n_users)
        work = work_killed = reserved = asked = 0.0
        for i in range(periods[p, 0], periods[p, 1]):
            killed = requests[i] < needed[i]
            jobs[user[i]] += 1
            kills[user[i]] += killed
            work += needed[i] * cpus[i]
            work_killed += killed * needed[i] * cpus[i]
            reserved += (min(requests[i], limits[i]) + killed * limits[i]) * cpus[i]
            asked += limits[i] * cpus[i]
        for u in range(n_users):
            scores[p, 0] += kills[u] / (periods[p, 1] - periods[p, 0])
            if jobs[u] >= MIN_USER_JOBS:
                scores[p, 2] = max(scores[p, 2], kills[u] / jobs[u])
        scores[p, 1], scores[p, 3] = work_killed / work, reserved / asked
    return scores
