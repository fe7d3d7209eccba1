"""Every job counts once, the history is bounded, and a predictor can be stored and shared."""

import copy
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from job_logs import HOUR, T0, around, busy_log, series

import kernreg
from kernreg import DataWarning, InputError, JobPredictor
from kernreg.common.model_file import write_model
from kernreg.jobs.states import STATES
from kernreg.jobs.store import job_store as history
from kernreg.jobs.store import seen_jobs
from kernreg.jobs.store.job_store import Observed

JOB = {"user": "ada", "name": "fit", "cpus": 1}
QUERIES = busy_log(25, seed=9).drop(columns="submit")


def test_overlapping_exports_equal_one_export():
    log = busy_log(400)
    whole = JobPredictor().observe(log)
    parts = JobPredictor().observe(log, now=log["submit"][150])
    unfinished = ((log["submit"] <= log["submit"][150]) & (log["end"] > log["submit"][150])).sum()
    parts.observe(log[100:].assign(unused=1), now=log["submit"][150])
    assert parts.last_observed_.added == parts.last_observed_.replaced == 0
    parts.observe(log)
    assert parts.last_observed_.replaced == unfinished > 0
    assert parts.summary() == whole.summary()
    assert parts.observe(log[::-1]).last_observed_ == Observed(known=400)
    assert parts.predict(QUERIES).equals(whole.predict(QUERIES))


def test_a_record_is_only_replaced_by_a_later_one():
    final = series([600]).iloc[0].to_dict()
    running = final | {"state": "running", "end": None, "runtime": 100}
    pending = running | {"state": "pending", "start": None, "runtime": None}
    predictor = JobPredictor()
    steps = [pending, pending, running, pending, running, final, running, final]
    added, replaced, known = Observed(added=1), Observed(replaced=1), Observed(known=1)
    counts = [predictor.observe(record).last_observed_ for record in steps]
    assert counts == [added, known, replaced, known, known, replaced, known, known]
    assert predictor.summary()["jobs"] == predictor.summary()["kept"] == 1
    assert JobPredictor().observe([running, final]).last_observed_ == added + known


def test_rows_that_share_an_id_in_one_table_are_distinct_jobs():
    twins = series([60, 70, 80], every=0).assign(job_id=7)
    predictor = JobPredictor().observe(twins).observe(twins)
    assert predictor.summary()["jobs"] == 3


def test_rows_with_no_id_and_no_time_are_appended():
    predictor = JobPredictor()
    for runtime in [100] * 5 + [900] * 12:
        predictor.observe(JOB | {"runtime": runtime})
    assert predictor.last_observed_ == Observed(added=1, unidentified=1)
    assert predictor.predict(JOB)["runtime_estimate"] == pytest.approx(900, rel=0.01)


def test_the_history_is_bounded_and_still_knows_rare_users_and_old_jobs(monkeypatch, tmp_path):
    for name, value in {"MAX_RECORDS": 500, "_AFTER_TRIMMING": 400, "_NEWEST": 200}.items():
        monkeypatch.setattr(history, name, value)
    monkeypatch.setattr(seen_jobs, "MAX_KEYS", 1000)
    rare = series(around(2 * HOUR, 5), user="rare")
    predictor = JobPredictor().observe(rare)
    for first in range(5, 3005, 600):
        names = [f"run{number}" for number in range(first, first + 600)]
        predictor.observe(series(around(30, 600), first, name=names))
    assert (predictor.summary()["jobs"], predictor.summary()["kept"]) == (3005, 400)
    state = predictor.to_state()["history"]
    assert len(state["records"]["labels"]) <= 402
    assert len(state["seen"]["keys"]) <= 1000
    with pytest.warns(DataWarning, match="5 jobs ended before the oldest"):
        backfill = predictor.observe(series(around(30, 5), 5)).last_observed_
    assert (backfill.added, backfill.known, backfill.too_old) == (0, 0, 5)
    answer = predictor.predict(JOB | {"user": "rare"})
    assert answer["basis"] == "own"
    assert answer["runtime_estimate"] == pytest.approx(2 * HOUR, rel=0.1)


def test_recurring_jobs_are_described_by_their_latest_run():
    names = ["a", "b", "b", "once", "a", "b"]
    predictor = JobPredictor().observe(series([60] * 6, name=names, cpus=[1, 2, 3, 4, 5, 6]))
    groups = predictor.recurring()
    assert groups[["user", "name", "jobs", "cpus"]].values.tolist() == [
        ["ada", "b", 3, 6],
        ["ada", "a", 2, 5],
    ]
    assert groups["queue"].isna().all()
    assert (predictor.predict(groups)["basis"] == "own").all()
    assert JobPredictor().recurring().empty


def test_a_stored_predictor_knows_that_its_memory_is_virtual(tmp_path):
    JobPredictor().observe(busy_log(30).assign(memory_is_virtual=True)).save(tmp_path / "model")
    assert kernreg.load(tmp_path / "model").virtual_memory_


def test_a_file_that_is_older_than_a_resource_opens(tmp_path):
    log = busy_log(60).drop(columns=["memory", "requested_memory"])
    predictor = JobPredictor().observe(log, now=log["submit"][50])
    state = copy.deepcopy(predictor.to_state())
    stored = state["history"]["records"]
    stored["columns"] = {name: c for name, c in stored["columns"].items() if "memory" not in name}
    stored["columns"]["state"] -= stored["columns"]["state"] > STATES.index("out_of_memory")
    stored["states"].remove("out_of_memory")
    write_model(tmp_path / "model", "jobs", state, {})
    found = kernreg.load(tmp_path / "model").records()
    pd.testing.assert_frame_equal(found, predictor.records(), check_like=True)


def test_an_untaught_predictor_can_be_stored(tmp_path):
    JobPredictor().observe(pd.DataFrame()).save(tmp_path / "empty.model")
    assert kernreg.load(tmp_path / "empty.model").predict(JOB)["basis"] == "none"


@pytest.mark.parametrize(
    "column, damage",
    [
        ("user", lambda values: values + 1000),
        ("name", lambda values: -values),
        ("end", lambda values: values[::-1]),
        ("submit", lambda values: values * np.nan),
        ("cpus", lambda values: values[1:]),
        ("state", lambda values: values.astype(float)),
    ],
)
def test_an_inconsistent_file_is_refused_before_a_kernel_reads_it(column, damage, tmp_path):
    state = copy.deepcopy(JobPredictor().observe(busy_log(30)).to_state())
    columns = state["history"]["records"]["columns"]
    columns[column] = damage(columns[column])
    write_model(tmp_path / "bad.model", "jobs", state, {})
    with pytest.raises(InputError, match="damaged"):
        kernreg.load(tmp_path / "bad.model")


def test_a_refused_table_changes_nothing():
    predictor = JobPredictor().observe(series(around(600, 20)))
    before = predictor.predict(JOB)
    with pytest.raises(InputError, match="state"):
        predictor.observe(series([5, 5], 20, state=["completed", "exploded"]))
    assert predictor.predict(JOB) == before


def test_predict_sees_whole_updates_while_threads_observe():
    batches = [series(around(600 + 50 * k, 10), 10 * k) for k in range(16)]
    serial, predictor = JobPredictor(), JobPredictor().observe(batches[0])
    possible = [serial.observe(batch).predict(JOB) for batch in batches]

    def observe_all():
        for batch in batches:
            predictor.observe(batch)

    threads = [threading.Thread(target=observe_all) for _ in range(2)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        assert predictor.predict(JOB) in possible
    assert predictor.predict(JOB) == possible[-1]
    assert predictor.summary()["jobs"] == 160


@pytest.mark.system
def test_one_answer_loads_neither_scikit_learn_nor_deap(tmp_path):
    JobPredictor().observe(series([60, 70])).save(tmp_path / "site.model")
    script = (
        f"import sys, kernreg; kernreg.load(sys.argv[1]).predict({JOB}, now={T0});"
        "print(sorted({'sklearn', 'deap'} & {*sys.modules}))"
    )
    command = [sys.executable, "-c", script, tmp_path / "site.model"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize("method", ["history", "mle"])
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.filterwarnings("ignore::kernreg.DataWarning")
def test_ragged_records_give_sane_answers_and_a_loadable_model(method, seed, tmp_path):
    generator, n = np.random.default_rng(seed), 90
    log = busy_log(n, seed).assign(state=generator.choice(STATES, n), events=1000.0)
    for name in ("runtime", "memory", "requested_time", "requested_memory", "cpus"):
        log[name] *= generator.choice([1, 1, 1, 0, 1e-6, 1e6], n)
    log["end"] += generator.choice([0, 0, -1e4], n)
    log = log.mask(generator.random(log.shape) < 0.15)
    predictor = JobPredictor(method, risk=[1e-4, 0.5][seed % 2], cap=seed < 3)
    for part in (log[:30], log[20:60].drop(columns=["submit", "start", "end"]), log[50:]):
        predictor.observe(part, now=None if seed % 3 else T0 + 1e4).save(tmp_path / "m")
    answers = kernreg.load(tmp_path / "m").predict(log)
    assert answers.equals(predictor.predict(log))
    for target in predictor.targets_:
        estimate, request = answers[f"{target}_estimate"], answers[f"{target}_request"]
        assert ((estimate > 0) & (estimate <= request) & np.isfinite(request)).all()


@pytest.mark.parametrize("dropped", [([], ["submit"]), (["submit"], [])])
def test_jobs_beyond_the_records_are_known_with_or_without_submit_times(monkeypatch, dropped):
    for name, value in {"MAX_RECORDS": 100, "_AFTER_TRIMMING": 80, "_NEWEST": 40}.items():
        monkeypatch.setattr(history, name, value)
    first, second = (busy_log(400).drop(columns=names) for names in dropped)
    predictor = JobPredictor().observe(first).observe(second)
    assert predictor.summary()["jobs"] == 400
    assert predictor.observe(second.assign(job_id=second["job_id"] + 400)).summary()["jobs"] == 800
