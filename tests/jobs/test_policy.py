"""One policy shapes the requests for a mapping, a table and a replay, and a model remembers it."""

import numpy as np
import pandas as pd
import pytest
from job_logs import GIB, HOUR, around, busy_log, series

import kernreg
from kernreg import InputError, JobPredictor, Policy, replay

MIB = GIB / 1024
OWN = {"requested_time": 10 * HOUR, "requested_memory": 16 * GIB}
JOB = {"user": "ada", "group": "lab", "name": "fit", "cpus": 1, **OWN}
METHODS = ["history", "linear"]


@pytest.fixture(scope="module")
def steady():
    return series(around(600, 60), memory=around(GIB, 60), group="lab", **OWN)


def requests(predictor, job=JOB):
    alone = predictor.predict(job)
    in_table = predictor.predict([job]).astype(object).where(pd.notna, None).iloc[0]
    assert dict(in_table) == alone
    return alone["runtime_request"], alone["memory_request"]


@pytest.mark.parametrize(
    "rules, changes, expected",
    [
        ({"min_time": "1h", "min_memory": "4G"}, {}, (HOUR, 4 * GIB)),
        ({"min_time": "1d"}, {"requested_memory": MIB}, (10 * HOUR, MIB)),
        ({"min_time": "1d", "min_memory": "20G", "lower_only": False}, {}, (24 * HOUR, 20 * GIB)),
        (
            {"min_time": "1d", "min_memory": "20G", "lower_only": ["memory"]},
            {},
            (24 * HOUR, 16 * GIB),
        ),
        ({"min_time": "9.5h", "min_memory": "14G", "min_saving": 0.1}, {}, (10 * HOUR, 14 * GIB)),
        ({"min_history": 61}, {}, (10 * HOUR, 16 * GIB)),
        ({"min_history": 1}, {"name": "new", "requested_time": None}, (None, 16 * GIB)),
        ({"exempt_users": ["bob", "ada"]}, {}, (10 * HOUR, 16 * GIB)),
        ({"exempt_accounts": "lab"}, {"asked_time": "2h"}, (2 * HOUR, 16 * GIB)),
        ({"queues": {"*": {"max_time": "5m", "max_memory": "100M"}}}, {}, (300, 100 * MIB)),
        (
            {"queues": {"a": {"max_time": 60, "max_memory_per_cpu": "10M"}, "b": {"max_time": 90}}},
            {"queue": "a", "cpus": 4},
            (60, 40 * MIB),
        ),
    ],
)
@pytest.mark.parametrize("method", METHODS)
def test_each_rule(steady, method, rules, changes, expected):
    predictor = JobPredictor(method, policy=Policy(**rules)).observe(steady)
    assert requests(predictor, JOB | changes) == expected


def test_rules_that_do_not_bear_on_a_job_leave_it_alone(steady):
    plain = requests(JobPredictor(policy=Policy()).observe(steady))
    assert plain[0] < HOUR and plain[1] < 2 * GIB
    queues = {"tiny": {"max_time": 1}, "big": {"max_time": "9d"}}
    policy = Policy(min_history=60, exempt_users=["bob"], queues=queues, min_time=60)
    predictor = JobPredictor(policy=policy).observe(steady)
    assert requests(predictor) == plain
    assert requests(predictor, JOB | {"queue": "tiny,big"})[0] > 600
    predictor.policy = Policy(time_headroom=1.5, memory_headroom=2)
    assert requests(predictor) == pytest.approx((1.5 * plain[0], 2 * plain[1]))


@pytest.mark.parametrize("policy", [None, Policy()])
@pytest.mark.parametrize("method", METHODS)
def test_a_user_who_raises_their_request_is_heard(method, policy):
    log = series([60] * 30, memory=around(70 * MIB, 30), requested_memory=300 * MIB)
    predictor = JobPredictor(method, policy=policy).observe(log)
    raised = JOB | {"requested_memory": 4000 * MIB}
    assert requests(predictor, JOB | {"requested_memory": 300 * MIB})[1] < 150 * MIB
    assert requests(predictor, raised)[1] == 4000 * MIB
    assert "asks for more" in " ".join(predictor.explain(raised)["targets"]["memory"]["rules"])
    predictor.observe(series([60] * 40, 30, memory=around(GIB, 40), requested_memory=4000 * MIB))
    assert GIB < requests(predictor, raised)[1] < 3000 * MIB


def test_memory_that_could_not_be_measured_gets_what_sufficed(steady):
    quick = series([3] * 20, 60, name="quick", requested_memory=200 * MIB)
    cached = series([60] * 3, 80, memory=3 * GIB, requested_memory=3 * GIB, memory_is_bound=True)
    predictor = (
        JobPredictor().observe(steady.assign(memory=10 * MIB)).observe(quick).observe(cached)
    )
    assert requests(predictor, {"user": "ada", "name": "quick"})[1] == 200 * MIB
    assert requests(predictor)[1] == 3 * GIB


def test_retries_stay_within_the_policy(steady):
    def ladder(**rules):
        predictor = JobPredictor(policy=Policy(**rules)).observe(steady)
        return [step / GIB for step in predictor.bounds(JOB, "memory").ladder(GIB)]

    assert ladder(lower_only=False) == [16, 32, 64]
    assert ladder(lower_only=False, retry_factor=3, retries=2) == [16, 48]
    assert ladder(lower_only=False, queues={"*": {"max_memory": "20G"}}) == [16, 20]
    assert ladder() == [16] and ladder(retries=0) == []


def test_the_cap_is_a_policy_that_outlasts_another(steady):
    predictor = JobPredictor(cap=True).observe(steady)
    assert predictor.policy is None and predictor.policy_ == Policy(lower_only=["runtime"])
    predictor.policy = Policy(lower_only=False, min_time="1d", min_memory="20G")
    assert requests(predictor) == (10 * HOUR, 20 * GIB)


def test_an_explanation_is_at_the_risk_that_was_asked_for():
    predictor = JobPredictor().observe(series(around(600, 200, spread=0.5), **OWN))
    usual, careful = (predictor.explain(JOB, risk=r)["targets"]["runtime"] for r in (None, 0.005))
    assert careful["request"] > usual["request"]
    assert careful["chance_of_kill"] < usual["chance_of_kill"] / 2


def test_a_model_remembers_its_policy(steady, tmp_path):
    (tmp_path / "policy.toml").write_text(
        '\ufeffmin_time = "20m"\r\nexempt_users = ["root", 7]\r\n'
        '[queues.short]\r\nmax_time = "4:00:00"\r\n'
    )
    policy = Policy.read(tmp_path / "policy.toml")
    assert policy == Policy(
        min_time=1200, exempt_users=["7", "root"], queues={"short": {"max_time": 4 * HOUR}}
    )
    JobPredictor(policy=policy).observe(steady).save(tmp_path / "m")
    loaded = kernreg.load(tmp_path / "m")
    assert loaded.policy == policy and requests(loaded)[0] == 1200
    assert loaded.summary()["policy"].startswith("lower only; at least 20m 00s; within the limits")
    with pytest.raises(InputError, match="learnt to lower only"):
        loaded.policy = None


@pytest.mark.parametrize(
    "text, message",
    [
        ("min_tim = 5", "no setting 'min_tim'; is it min_time"),
        ('min_time = "1:30"', "min_time: '1:30' is not a duration"),
        ("min_memory = -1", "at least 0"),
        ("time_headroom = 0.2", "20% more is 1.2"),
        ('lower_only = "no"', "true or false"),
        ("[queues.a]\nmax_mem = 5", "is it max_memory"),
        ("[queues.a]\nmax_time = 0", "leave it out"),
        ("min_time = 10m", "line 1"),
    ],
)
def test_a_wrong_file_names_its_fault(text, message, tmp_path):
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(InputError, match=f"policy.toml.*{message}"):
        Policy.read(tmp_path / "policy.toml")


@pytest.mark.parametrize("target", ["runtime", "memory"])
@pytest.mark.parametrize("method", METHODS)
def test_a_replay_applies_the_policy_as_a_live_predictor_does(method, target):
    log = busy_log(260).assign(queue="q")
    queues = {"q": {"max_time": "2h", "max_memory": "5G"}}
    policy = Policy(
        min_time="10m", memory_headroom=1.1, min_history=3, exempt_users=["user2"], queues=queues
    )
    replayed = replay(log, target, method, policy=policy).predictions["request"]
    live = JobPredictor(method, [target], policy=policy)
    for row in range(0, len(log), 13):
        now = log["submit"][row]
        answer = live.observe(log[:row], now=now).predict(log.iloc[row], now=now)
        assert answer[f"{target}_request"] == replayed[row]


def test_the_users_own_request_stays_apart_from_our_limit():
    predictor, needs = JobPredictor(cap=True), np.append(around(1000, 40), around(3000, 40))
    limits = []
    for number, need in enumerate(needs):
        limits.append(predictor.predict(JOB)["runtime_request"])
        state = "timeout" if need > limits[-1] else "completed"
        ran = {"state": state, "requested_time": limits[-1], "asked_time": 10 * HOUR}
        predictor.observe(series([min(need, limits[-1])], number, **ran))
    assert np.median(limits[20:40]) < 2000 and 3000 < np.median(limits[-20:]) < 9000
    found, killed = predictor.summary()["targets"]["runtime"], needs > limits
    assert found["deployed"]["killed"] * found["deployed"]["jobs"] == pytest.approx(killed.sum())
    assert found["exceeded"] * found["checked"] == pytest.approx(killed.sum())
    assert predictor.records()["requested_time"].tolist() == limits


def test_a_job_that_is_left_alone_is_planned_with_its_own_request():
    policy = Policy(exempt_users=["bob"], min_history=3)
    model = JobPredictor(policy=policy).observe(series(around(600, 50)))
    jobs = [{"user": user, "name": "fit", "requested_time": 7200} for user in ("ada", "bob", "eve")]
    plans = [model.predict(job, plan=True)["runtime_plan"] for job in jobs]
    assert plans == [pytest.approx(300, rel=0.1), 7200, 7200]
    assert model.predict(jobs, plan=True)["runtime_plan"].tolist() == plans


def test_a_few_odd_limits_are_not_taken_for_a_deployment():
    predictor = JobPredictor().observe(series(around(1000, 40), requested_time=10 * HOUR))
    pasted = predictor.predict(JOB)["runtime_request"]
    predictor.observe(series(around(1000, 3), 40, requested_time=pasted))
    assert "deployed" in predictor.summary()["targets"]["runtime"]
    predictor.observe(series(around(1000, 40), 43, user="bob", requested_time=10 * HOUR))
    assert "deployed" not in predictor.summary()["targets"]["runtime"]
