"""Whatever happens to the service or to its file, no job is lost and none counts twice."""

import json
import signal
import stat
import subprocess
import time
from contextlib import closing, contextmanager

import pandas as pd
import pytest
from hosting import KERNREG, PATIENCE
from service_client import call

import kernreg
from kernreg.common.errors import InputError
from kernreg.common.files import locked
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
    monkeypatch.setattr(Journal, "discard_until", lambda *_: None)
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


def test_the_accounting_is_read_again_from_where_the_saved_model_ends(model, records):
    now, older = int(time.time()), model.read_bytes()
    with closing(LiveModel(model)) as live:
        first = live.accounting_start()
        assert live.learn_accounting(pd.DataFrame(records(2, 200)), first, now - 5000) == 2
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
