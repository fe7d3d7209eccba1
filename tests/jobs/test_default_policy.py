"""With no options, a request rises only on evidence, under a ceiling, and holds when pasted."""

import numpy as np
import pandas as pd
import pytest
from job_logs import GIB, HOUR, T0, around, series

from kernreg import JobPredictor, Policy, replay

METHODS = ["history", "linear", "workflow"]
JOB = {"user": "ada", "name": "fit", "cpus": 1}
DAY, MIB = 24 * HOUR, GIB / 1024


def ask(predictor, target="runtime", **job):
    alone, in_table = predictor.predict(JOB | job), predictor.predict([JOB | job])
    assert alone[f"{target}_request"] == in_table[f"{target}_request"][0]
    return alone[f"{target}_request"]


def neighbour(limit, **columns):
    """Another user's script, which shows how large a limit may be."""
    return series([HOUR] * 3, -3, user="bob", name="other", requested_time=limit, **columns)


def follow(predictor, needs, limit):
    """A script that takes each request as its own limit. Returns those."""
    limits = []
    for number, need in enumerate(needs):
        limit = ask(predictor, requested_time=limit)
        state = "timeout" if need > limit else "completed"
        predictor.observe(
            series([min(need, limit)], number, every=3 * DAY, state=state, requested_time=limit)
        )
        limits.append(limit)
    return np.array(limits)


@pytest.mark.parametrize("method", METHODS)
def test_a_margin_alone_raises_nothing(method):
    needs = np.linspace(0.3, 0.99, 40)[np.arange(40) * 7 % 40]
    own = {"requested_time": HOUR, "requested_memory": GIB}
    log = pd.concat([neighbour(DAY), series(needs * HOUR, memory=needs * GIB, **own)])
    predictor = JobPredictor(method, risk=0.001, memory_risk=0.001).observe(log)
    assert ask(predictor, **own) == HOUR and ask(predictor, "memory", **own) == GIB


@pytest.mark.parametrize("method", ["history", "linear"])
def test_kills_raise_in_bounded_steps_up_to_the_largest_limit(method):
    start = series([HOUR], -4, state="timeout", requested_time=HOUR)
    predictor = JobPredictor(method).observe(pd.concat([start, neighbour(12 * HOUR)]))
    limits = follow(predictor, [np.inf] * 12, HOUR)
    steps = limits / [HOUR, *limits[:-1]]
    assert limits.max() == limits[-1] == 12 * HOUR
    assert (steps <= 2).all() and (steps[limits < 12 * HOUR] >= 1.5).all()


def test_a_queue_has_its_own_ceiling_and_a_policy_overrules_it():
    killed = series([HOUR] * 2, state="timeout", requested_time=HOUR, queue="short")
    others = [neighbour(HOUR, queue="short"), neighbour(DAY, queue="long").assign(job_id=None)]
    predictor = JobPredictor().observe(pd.concat([*others, killed]))
    assert ask(predictor, requested_time=HOUR, queue="short") == HOUR
    assert ask(predictor, requested_time=HOUR, queue="long") == 1.5 * HOUR
    assert (
        ask(predictor, requested_time=HOUR, queue="short", attempt=3, retry_reason="timeout")
        == HOUR
    )
    predictor.policy = Policy(lower_only=False, queues={"short": {"max_time": "75m"}})
    assert ask(predictor, requested_time=HOUR, queue="short") == 1.25 * HOUR


def test_a_users_other_jobs_are_no_evidence():
    runs = series([60, 5 * HOUR] * 10 + [HOUR], name=None, requested_time=[600, DAY] * 10 + [HOUR])
    runs.loc[20, "state"] = "timeout"
    predictor = JobPredictor().observe(runs)
    assert ask(predictor, name=None, requested_time=HOUR) <= HOUR


@pytest.mark.parametrize("method", METHODS)
def test_without_limits_the_ceiling_is_twice_the_largest_need_and_follows_the_input(method):
    sizes = np.linspace(4e9, 5e9, 30)
    needs = around(GIB, 30, 0.8) * (sizes / 5e9) ** 4
    log = series([600] * 30, memory=needs, file_size=sizes)
    predictor = JobPredictor(method, memory_risk=0.001).observe(log)
    assert ask(predictor, "memory", file_size=5e9) <= 2 * needs.max()
    assert needs.max() < ask(predictor, "memory", file_size=5e10) <= 20 * needs.max()
    replayed = replay(log, "memory", method, 0.001).predictions["request"]
    assert (replayed[1:] <= 2.1 * np.maximum.accumulate(needs)[:-1]).all()


@pytest.mark.parametrize("method", ["history", "linear"])
def test_a_script_that_hangs_gets_no_more_for_it(method):
    needs = np.where(np.random.default_rng(0).random(90) < 0.3, np.inf, around(1800, 90))
    past = np.minimum(needs[:30], 12 * HOUR)
    log = series(
        past,
        -40,
        state=np.where(past < 12 * HOUR, "completed", "timeout"),
        requested_time=12 * HOUR,
    )
    predictor = JobPredictor(method).observe(pd.concat([log, neighbour(7 * DAY)]))
    limits = follow(predictor, needs[30:], 12 * HOUR)
    assert limits.max() <= 12 * HOUR and np.median(limits[30:]) < 2 * HOUR


def test_timeouts_in_a_row_are_a_need_but_idle_ones_are_not():
    log = pd.concat([neighbour(7 * DAY), series(around(600, 30), requested_time=12 * HOUR)])
    stuck = series([12 * HOUR] * 4, 30, every=DAY, state="timeout", requested_time=12 * HOUR)
    for more, expected in ((stuck[:3], False), (stuck, True), (stuck.assign(cpu_time=9), False)):
        request = ask(JobPredictor().observe(pd.concat([log, more])), requested_time=12 * HOUR)
        assert request > 12 * HOUR if expected else request < HOUR


def test_a_limit_that_its_user_keeps_through_many_timeouts_is_meant():
    def request(every):
        chain = series([HOUR] * 8, every=every, state="timeout", requested_time=HOUR)
        return ask(JobPredictor().observe(pd.concat([neighbour(DAY), chain])), requested_time=HOUR)

    assert request(every=DAY) == HOUR
    assert request(every=1) == 1.5 * HOUR  # an array, whose user has not yet seen it die


def test_a_kill_under_a_far_larger_limit_does_not_make_an_odd_limit_a_pasted_one():
    limits = np.tile([7 * HOUR + 60, 15 * HOUR], 5)
    states = np.tile(["completed", "timeout"], 5)
    log = series(np.tile([100, 15 * HOUR], 5), every=DAY, state=states, requested_time=limits)
    log.loc[0, "runtime"] = 6 * HOUR
    predictor = JobPredictor().observe(pd.concat([neighbour(7 * DAY), log]))
    assert ask(predictor, requested_time=1560) == 1560


def pasting_site(policy, nights=35, scripts=20, spread=0.15):
    """Steady scripts take our rounded requests as their own each night, with no `asked_*`."""
    generator, predictor = np.random.default_rng(1), JobPredictor(policy=policy)
    usual = np.geomspace([600, GIB / 2], [4 * HOUR, 16 * GIB], scripts)
    jobs = pd.DataFrame({"user": [f"u{n % 5}" for n in range(scripts)], "cpus": 1})
    jobs = jobs.assign(
        name=[chr(97 + n) * 4 for n in range(scripts)],
        requested_time=DAY,
        requested_memory=64 * GIB,
    )
    ran = []
    for night in range(nights):
        runs = pd.concat([jobs] * 4, ignore_index=True)
        time, memory = (np.tile(usual, (4, 1)) * generator.lognormal(0, spread, (len(runs), 2))).T
        starved, late = memory > runs["requested_memory"], time > runs["requested_time"]
        runs["state"] = np.where(starved, "out_of_memory", np.where(late, "timeout", "completed"))
        runs["runtime"] = np.minimum(time, runs["requested_time"]) / (1 + starved)
        runs["memory"] = np.minimum(memory, runs["requested_memory"])
        runs["submit"] = T0 + night * DAY + 4 * HOUR * (runs.index // scripts)
        answers = predictor.observe(runs).predict(jobs)
        jobs["requested_time"] = np.ceil(answers["runtime_request"] / 60) * 60
        jobs["requested_memory"] = np.ceil(answers["memory_request"] / MIB) * MIB
        ran.append(runs)
    return predictor, pd.concat(ran, ignore_index=True)


@pytest.mark.system
@pytest.mark.parametrize("policy", [None, Policy()])
def test_pasted_requests_keep_their_risks_and_their_kills_are_counted(policy):
    predictor, ran = pasting_site(policy)
    late, found = ran[len(ran) // 2 :], predictor.summary()["targets"]
    for target, limit, state, risk in (
        ("runtime", "requested_time", "timeout", 0.05),
        ("memory", "requested_memory", "out_of_memory", 0.01),
    ):
        assert (late["state"] == state).mean() <= risk
        assert (late[limit] / late[target]).median() < 2.2
        killed = (ran["state"] == state).mean()
        assert found[target]["exceeded"] == pytest.approx(killed, rel=0.15, abs=0.001)
        assert found[target]["recent"]["killed"] == pytest.approx(killed, rel=0.15, abs=0.001)
