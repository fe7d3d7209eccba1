"""From a scheduler's records through `fit` to a request that the job can run in."""

import json
from pathlib import Path

import pytest

LIVE = Path(__file__).parents[1] / "formats" / "logs" / "live"
HEADER = "JobID|User|JobName|State|Submit|Elapsed|AllocCPUS|NNodes|NTasks|ReqMem|MaxRSS"


@pytest.fixture
def fitted(run_cli, tmp_path):
    """Fit a log, and give a function that asks for the MiB of jobs on each node, by name."""
    model = tmp_path / "model.kr"

    def request(*arguments):
        done = run_cli("request", model, "--json", *arguments)
        assert done.exit_code == 0, done.stderr
        settings = {job["name"]: job["settings"] for job in json.loads(done.stdout)}
        return {name: int(s["mem"].removesuffix("M")) for name, s in settings.items() if "mem" in s}

    def fit(log):
        assert run_cli("fit", log, "-o", model).exit_code == 0
        return request

    return fit


def export(*runs):
    """A job an hour for each of (name, state, elapsed, limit, MaxRSS)."""
    lines = [HEADER]
    for n, (name, state, elapsed, limit, used) in enumerate(runs):
        submit = f"2026-01-{1 + n // 24:02}T{n % 24:02}:00:00"
        lines.append(f"{n}|ann|{name}|{state}|{submit}|{elapsed}|1|1||{limit}|")
        lines.append(f"{n}.batch||batch|{state}|{submit}|{elapsed}|1|1|1||{used}")
    return "\n".join(lines) + "\n"


SMALL = [("small", "COMPLETED", "00:10:00", "300M", "20M")] * 20


@pytest.mark.parametrize("kills", [0, 2])
def test_a_job_that_was_never_polled_gets_what_sufficed(fitted, saved, kills):
    quick = [("quick", "COMPLETED", "00:00:03", "300M", "3M")] * 20
    quick += [("quick", "OUT_OF_MEMORY", "00:00:01", "5M", "3M")] * kills
    assert fitted(saved(export(*SMALL, *quick)))("--by", "user,name")["quick"] == 300


def test_a_job_full_of_page_cache_neither_grows_nor_shrinks(fitted, saved):
    copy = [("copy", "COMPLETED", "00:10:00", "4G", "4190000K")] * 20
    assert fitted(saved(export(*SMALL, *copy)))("--by", "user,name")["copy"] == 4096


def test_each_script_of_a_live_slurm_gets_what_it_holds(fitted):
    log = LIVE / "slurm-jobs.txt"
    requests = fitted(log)(log)
    held = {"side_by_side": 240, "batch_beside": 150, "two_nodes": 120, "uneven_nodes": 180}
    for name, need in (held | {"unsampled": 60, "swallowed": 51}).items():
        assert requests[name] >= need, name


@pytest.mark.parametrize(
    ("sample", "needs"),
    [
        ("totals", {"parsteps": 457, "batchplus": 220, "skew": 239, "swallow": 51}),
        ("two-nodes", {"twonode": 122, "quick": 65}),
    ],
)
def test_jobs_that_had_died_of_our_requests(fitted, real_data, sample, needs):
    log = real_data / "formats" / f"sacct-live-{sample}.txt"
    request = fitted(log)
    standing = request("--by", "user,name")
    for name, need in needs.items():
        nodes = f"--set=nodes={2 if name == 'twonode' else 1}"
        alone = request("--set=user=daemon", f"--set=name={name}", nodes)[name]
        assert need <= min(alone, standing[name]), name
        assert name in ("quick", "swallow") or alone <= 1.6 * need, name


def test_a_hold_for_disk_leaves_memory_alone(run_cli, saved, tmp_path):
    done = {"Owner": "ann", "Cmd": "fit", "JobStatus": 4, "CommittedTime": 600, "MemoryUsage": 100}
    held = {"JobStatus": 3, "LastHoldReasonCode": 34, "LastHoldReasonSubCode": 104}
    ads = [
        done | {"ClusterId": n, "QDate": 1700000000 + 3600 * n, "RequestMemory": 8192}
        for n in range(200)
    ]
    model, log = tmp_path / "model.kr", saved(json.dumps([*ads[:-1], ads[-1] | held]))
    run_cli("fit", log, "-o", model)
    answer = run_cli("request", model, "--by", "user,name", "--format", "htcondor", "--json")
    assert json.loads(answer.stdout)[0]["settings"]["request_memory"] <= 150


@pytest.mark.parametrize(
    "log",
    [
        "JobID|Timelimit|State\n1|01:00:00|COMPLETED\n2|01:00:00|TIMEOUT\n",
        (LIVE / "slurm-jobs-default.txt").read_text(),
    ],
    ids=["limits only", "plain sacct"],
)
def test_an_export_without_run_times_names_the_field(run_cli, saved, tmp_path, log):
    done = run_cli("fit", saved(log), "-o", tmp_path / "model.kr")
    assert done.exit_code != 0
    assert "Elapsed" in done.stderr
    assert not (tmp_path / "model.kr").exists()


def test_timeouts_alone_teach_no_run_time(run_cli, saved, tmp_path):
    log = "JobID|Timelimit|State|MaxRSS\n1|01:00:00|COMPLETED|\n1.batch|||1G\n2|01:00:00|TIMEOUT|\n"
    done = run_cli("fit", saved(log), "-o", tmp_path / "model.kr")
    assert "memory" in done.stdout
    assert "runtime" not in done.stdout
