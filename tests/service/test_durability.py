"""Whatever happens to the service or to its file, no job is lost and none counts twice."""

import json
import shutil
import signal
import sqlite3
import stat
import subprocess
import time
import tracemalloc
from contextlib import closing, contextmanager

import pandas as pd
import pytest
from hosting import KERNREG, PATIENCE
from service_client import call

import kernreg
from kernreg.common.errors import InputError
from kernreg.common.files import locked
from kernreg.jobs.store.forgetting import noted
from kernreg.service import journal
from kernreg.service.forgetting import scrub
from kernreg.service.journal import Journal
from kernreg.service.live_model import LiveModel

ANONYMOUS = b'{"user": "eve", "runtime": 60}'  # a repeat of it cannot be recognised


def job_count(model):
    return (model.predictor if isinstance(model, LiveModel) else kernreg.load(model)).summary()[
        "jobs"
    ]


@contextmanager
def running(model):
    path = model.with_name("socket")
    command = [KERNREG, "serve", str(model), "--socket", str(path)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "listening" in process.stderr.readline()
            yield process, path
        finally:
            process.kill()


@pytest.mark.system
def test_a_killed_service_has_all_that_it_acknowledged_and_a_stopped_one_saves(model, records):
    with running(model) as (process, address):
        assert call(address, "/v1/jobs", records(5, 200))[0] == 200
        assert stat.S_IMODE(address.stat().st_mode) == 0o666
        for path in model.parent.glob(".*journal*"):
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
        with pytest.raises(InputError, match="another kernreg serves"):
            LiveModel(model)
    with running(model) as (process, address):
        counts = call(address, "/v1/jobs", records(7, 200))[1]
        assert (counts["known"], counts["added"]) == (5, 2)
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 0 and not address.exists()
    assert job_count(model) == 207


@pytest.mark.parametrize("noticed_by", ["refresh", "save"])
def test_an_update_and_the_service_both_keep_their_jobs(model, records, run_cli, noticed_by):
    export = model.with_name("export.csv")
    pd.DataFrame(records(20, 300)).to_csv(export, index=False)
    with closing(LiveModel(model)) as live:
        live.learn_posted(ANONYMOUS)
        assert live.save()
        live.learn_posted(json.dumps(records(3, 200)).encode())
        with locked(model):
            assert not live.save()
        assert run_cli("update", model, export).exit_code == 0
        assert getattr(live, noticed_by)()
        live.save()
        assert job_count(live) == job_count(model) == 224


def test_a_kill_between_saving_and_clearing_the_journal_repeats_nothing(model, monkeypatch):
    monkeypatch.setattr(Journal, "saved_until", lambda *_: None)
    with closing(LiveModel(model)) as live:
        live.learn_posted(ANONYMOUS)
        live.save()
        live.learn_posted(ANONYMOUS)
    with closing(LiveModel(model)) as live:
        assert job_count(live) == 202


def test_a_damaged_file_is_neither_used_nor_written_over_and_a_removed_one_returns(model):
    whole = model.read_bytes()
    with closing(LiveModel(model)) as live:
        live.learn_posted(ANONYMOUS)
        model.write_bytes(whole[:1000])  # as in the middle of a `cp`
        for action in (live.refresh, live.save):
            with pytest.raises(InputError, match="cut short"):
                action()
        assert job_count(live) == 201 and model.stat().st_size == 1000
        model.write_bytes(whole)
        assert live.refresh() and live.save()
        model.unlink()
        assert not live.refresh() and live.save()
    assert job_count(model) == 201


def post(live, jobs):
    return live.learn_posted(json.dumps(jobs).encode())


def test_on_a_full_disk_nothing_is_learnt_and_the_service_says_so(model):
    many = [json.loads(ANONYMOUS)] * 400
    with closing(LiveModel(model)) as live:
        live._journal._run("PRAGMA max_page_count = 1")
        for _ in range(3):
            with pytest.raises(OSError, match="full"):
                post(live, many)
        assert job_count(live) == 200 and "full" in live.problems["journal"]
        live._journal._run("PRAGMA max_page_count = 1000")
        assert post(live, many)["added"] == 400 and not live.problems
    with closing(LiveModel(model)) as live:
        assert job_count(live) == 600


def test_a_refused_post_does_not_stay_in_the_journal(model):
    with closing(LiveModel(model)) as live, pytest.raises(InputError, match="cpus"):
        post(live, {"job_id": 1, "cpus": "many"})
    with closing(LiveModel(model)) as live:
        assert not live.problems


@pytest.mark.parametrize("served_before", [False, True])
def test_an_updated_copy_gains_the_posts_that_were_saved_meanwhile(model, records, served_before):
    with closing(LiveModel(model)) as live:
        assert not served_before or live.save()
        copy = shutil.copy(model, model.with_name("copy"))
        for _ in range(25):
            live.learn_posted(ANONYMOUS)
        assert live.save()
        kernreg.load(copy).observe(records(10, 300)).save(copy)
    copy.rename(model)
    with closing(LiveModel(model)) as live:
        assert job_count(live) == 235 and not live.problems


def test_a_model_of_another_service_gains_this_ones_posts(model):
    other = shutil.copy(model, model.with_name("other"))
    with closing(LiveModel(model)) as live, closing(LiveModel(other)) as elsewhere:
        for each in (live, elsewhere):
            each.learn_posted(ANONYMOUS)
            each.save()
        other.rename(model)
        assert live.refresh() and job_count(live) == 202


def test_a_new_fit_keeps_its_own_records_and_gains_the_others(model, records):
    right = records(3, 200)
    with closing(LiveModel(model)) as live:
        post(live, [job | {"cpus": 64} for job in right])
        post(live, right[2])
        live.save()
        kernreg.JobPredictor().observe(right[:2]).save(model)
        live.refresh()
        assert live.predictor.records()["cpus"].tolist() == [1, 1, 1]
        assert post(live, right[0] | {"cpus": 2})["corrected"] == 1


def test_posts_that_cannot_be_replayed_are_reported_until_the_model_is_put_back(
    model, records, monkeypatch
):
    with closing(LiveModel(model)) as live:
        live.save()
        older = model.read_bytes()
        post(live, records(1, 200, size="large"))
        live.save()
        good = model.read_bytes()
        kernreg.JobPredictor("linear", features=["size"]).observe(records(9, 0, size=1)).save(model)
        assert live.refresh() and "it refuses 1 post" in live.problems["replay"]
        monkeypatch.setattr(journal, "KEPT_SECONDS", 0)
        live.save()
        model.write_bytes(older)
        assert live.refresh() and "older than the oldest" in live.problems["replay"]
        model.write_bytes(good)
        assert live.refresh() and not live.problems and job_count(live) == 201
        model.write_bytes(older)
        assert live.refresh() and live.save()
    with closing(LiveModel(model)) as live:  # the other remedy
        assert not live.problems


@pytest.mark.parametrize("name", ["short.model", "x" * 60])
def test_the_journal_of_format_2_is_read_and_long_names_share_none(model, name):
    model = model.rename(model.with_name(name))
    other = shutil.copy(model, model.with_name(name + "2"))
    with closing(sqlite3.connect(model.with_name(f".{name[:55]}.journal"))) as old, old:
        old.execute("PRAGMA journal_mode = WAL")
        old.execute("CREATE TABLE posts (number INTEGER PRIMARY KEY, body BLOB NOT NULL)")
        latin_1 = b'{"name": "caf\\udce9", "runtime": 5}'
        old.executemany(
            "INSERT INTO posts VALUES (?, ?)", enumerate([ANONYMOUS] * 2 + [latin_1], 1)
        )
    saved = kernreg.load(model)
    saved.notes = {"last_post": 1}
    saved.save(model)
    with closing(LiveModel(model)) as live, closing(LiveModel(other)) as second:
        assert (job_count(live), job_count(second)) == (202, 200)
        assert live.save() and "café" in kernreg.load(model).records()["name"].tolist()


@pytest.mark.parametrize("serving", [True, False])
def test_what_a_model_forgets_goes_from_the_journal(model, records, serving):
    with closing(LiveModel(model)) as live:
        post(live, [*records(2, 200), *records(1, 202, user="mallory")])
        live.save()
        post(live, {"USER": "mallory", "runtime": 5})
        if not serving:
            live.close()
        saved = kernreg.load(model)
        saved._fitted = saved._fitted.without((saved.records()["user"] == "mallory").to_numpy())
        saved.notes = noted(saved.notes, {"user": ["mallory"]})
        scrub(model, saved)
        saved.save(model)
        assert not serving or (live.refresh() and live.save())
        if serving:
            assert job_count(live) == 202
        assert all(b"mallory" not in path.read_bytes() for path in model.parent.iterdir())
    assert "forgotten" not in kernreg.load(model).notes
    kernreg.JobPredictor().save(model)
    with closing(LiveModel(model)) as live:
        assert job_count(live) == 2


@pytest.mark.parametrize("serving", [False, True])
def test_a_repeated_post_brings_nothing_forgotten_back(model, records, serving, run_cli):
    saved, unsaved = records(2, 200, user="mallory"), records(2, 202, user="mallory")
    with closing(LiveModel(model)) as live:
        post(live, saved)
        live.save()
        post(live, unsaved)
        if not serving:
            live.close()
        assert run_cli("forget", model, "--where", "user=mallory").exit_code == 0
        assert not serving or (live.refresh() and live.save())
    with closing(LiveModel(model)) as live:
        counts = post(live, [*saved, *unsaved, *records(1, 204)])
        assert (counts["added"], counts["known"]) == (1, 4)
        assert all(b"mallory" not in path.read_bytes() for path in model.parent.iterdir())
    kernreg.JobPredictor().save(model)
    with closing(LiveModel(model)) as live:
        assert job_count(live) == 1


def test_a_post_with_a_key_of_its_own_in_each_record_takes_little_memory(model, records):
    jobs = [job | {f"key{number}": 1} for number, job in enumerate(records(3000, 200))]
    with closing(LiveModel(model)) as live:
        post(live, jobs[:2])
        tracemalloc.start()
        try:
            assert post(live, jobs)["added"] == 2998
            assert tracemalloc.get_traced_memory()[1] < 30e6
        finally:
            tracemalloc.stop()


def test_the_accounting_is_read_again_from_where_the_saved_model_ends(model, records):
    now, older = int(time.time()), model.read_bytes()
    with closing(LiveModel(model)) as live:
        first = live.accounting_start()
        assert live.learn_accounting(pd.DataFrame(records(2, 200)), first, now - 5000).added == 2
        live.save()
        live.learn_accounting(pd.DataFrame(records(2, 202)), live.accounting_start(), now)
    with closing(LiveModel(model)) as live:
        start = live.accounting_start()
        assert now - 6000 < start < now - 5000
        model.write_bytes(older)
        live.refresh()
        live.learn_accounting(pd.DataFrame(records(2, 202)), start, now)
        assert live.accounting_start() == pytest.approx(first, abs=600)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "either --socket"),
        (["--port", "0"], "needs a token"),
        (["--socket", "s", "--host", "127.0.0.1"], "only to --port"),
    ],
)
def test_the_command_names_what_is_missing(run_cli, model, monkeypatch, options, cause):
    monkeypatch.delenv("KERNREG_TOKEN", raising=False)
    outcome = run_cli("serve", model, *options)
    assert outcome.exit_code == 2 and cause in outcome.stderr
