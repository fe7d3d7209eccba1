import json
import math
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from kernreg import JobPredictor, MLEEstimator, read_jobs, synthetic_jobs
from kernreg.formats.requests.batch_script import read_batch_script

GIB = 1 << 30
SORT = ("--set", "user=ada", "--set", "name=sort")
SOLVE = ("--set", "user=bob", "--set", "name=solve")


def history(**extra):
    """Ada sorts for 10 minutes in 1 GiB on one node; Bob solves for 2 hours in 400 GiB on four."""
    generator = np.random.default_rng(0)
    kinds = [("ada", "sort", 600, GIB, 2, 1), ("bob", "solve", 7200, 400 * GIB, 64, 4)]
    return [
        {
            "job_id": f"{user}{n}",
            "user": user,
            "name": name,
            "cpus": cpus,
            "nodes": nodes,
            "submit": 1.7e9 + n * 10_000,
            "runtime": runtime * generator.uniform(0.95, 1),
            "memory": memory * generator.uniform(0.95, 1),
            **extra,
        }
        for n in range(300)
        for user, name, runtime, memory, cpus, nodes in kinds
    ]


def saved(folder, jobs):
    path = folder.mktemp("requests") / "model"
    JobPredictor().observe(jobs).save(path)
    return path


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return saved(tmp_path_factory, history())


@pytest.fixture(scope="module")
def production(tmp_path_factory):
    return saved(tmp_path_factory, synthetic_jobs(2000))


@pytest.fixture
def ask(run_cli):
    """The JSON answer for one job, and the warnings."""

    def run(*arguments):
        outcome = run_cli("request", *arguments, "--json")
        assert outcome.exit_code == 0, outcome.stderr
        [answer] = json.loads(outcome.stdout)
        return answer, outcome.stderr

    return run


def test_each_job_of_a_file_gets_its_request_under_its_id(run_cli, site, tmp_path):
    jobs = tmp_path / "new.csv"
    jobs.write_text("job_id,user,name,cpus,nodes\n007,ada,sort,2,1\n8_1,bob,solve,64,4\n")
    outcome = run_cli("request", site, jobs, "--format", "slurm")
    first, second = (block.split("\n") for block in outcome.stdout.strip().split("\n\n"))
    assert outcome.stderr == ""
    assert first[0].startswith("# job 007, ")
    assert second[0].startswith("# job 8_1, ")
    assert "#SBATCH --time=0-00:10:00" <= first[1] <= "#SBATCH --time=0-00:15:00"
    assert "#SBATCH --time=0-01:55:00" <= second[1] <= "#SBATCH --time=0-03:00:00"


@pytest.mark.parametrize(
    ("layout", "share"),
    [(["nodes=4"], 1 / 4), (["nodes=4", "tasks=6"], 2 / 6), (["cpus=1"], 1), (["tasks=1"], 1)],
)
def test_slurm_memory_is_that_of_the_fullest_node(ask, site, layout, share):
    answer, _ = ask(site, *SOLVE, *(f"--set={setting}" for setting in layout))
    assert answer["settings"]["mem"] == f"{math.ceil(answer['memory_request'] * share / 2**20)}M"


@pytest.mark.parametrize("job", [SOLVE, (*SORT, "--set", "cpus=256")])
def test_slurm_memory_is_left_out_where_the_layout_is_unknown(ask, site, job):
    answer, warnings = ask(site, *job)
    assert list(answer["settings"]) == ["time"]
    assert "--set nodes=1" in warnings


def test_a_job_that_ran_on_one_node_is_taken_to_do_so_again(ask, site):
    answer, warnings = ask(site, *SORT)
    assert answer["settings"]["mem"] == f"{math.ceil(answer['memory_request'] / 2**20)}M"
    assert warnings == ""


def test_schedulers_of_single_machines_get_the_whole_memory(ask, site):
    answer, _ = ask(site, *SOLVE, "--format", "htcondor")
    assert answer["settings"]["request_memory"] == math.ceil(answer["memory_request"] / 2**20)


@pytest.mark.parametrize(
    ("job", "size", "marked", "partition"),
    [
        (SORT, "64G", False, None),
        ((*SOLVE, "--set=nodes=4"), "64G", True, "big"),
        ((*SOLVE, "--set=nodes=4"), "256G", False, None),
        ((*SOLVE, "--set=cpus=64"), "64G", True, None),
    ],
)
def test_high_memory_jobs_are_marked_and_sent_on(ask, site, job, size, marked, partition):
    answer, _ = ask(site, *job, "--high-memory", size, "--high-memory-queue", "big")
    assert (answer["high_memory"], answer["settings"].get("partition")) == (marked, partition)


def test_virtual_memory_is_declared(run_cli, tmp_path_factory):
    outcome = run_cli("request", saved(tmp_path_factory, history(memory_is_virtual=True)), *SORT)
    assert "virtual memory" in outcome.stdout
    assert "virtual memory" in outcome.stderr


def test_without_history_the_jobs_own_request_stands(run_cli, tmp_path):
    JobPredictor().save(tmp_path / "empty")
    own = ["--set=requested_time=1h30m", "--set=Requested-Memory=1.5G", "--set=nodes=1"]
    outcome = run_cli("request", tmp_path / "empty", *own)
    assert outcome.stdout == "# job 1, no history\n#SBATCH --time=0-01:30:00\n#SBATCH --mem=1536M\n"


def test_recurring_jobs_are_listed(run_cli, site):
    listed = json.loads(run_cli("request", site, "--by", "user,name", "--json").stdout)
    assert {(job["user"], job["name"]) for job in listed} == {("ada", "sort"), ("bob", "solve")}
    config = run_cli("request", site, "--by", "name", "--format", "nextflow").stdout
    assert "// job name=sort, " in config
    assert "withName: 'solve' {" in config


@pytest.mark.parametrize(
    ("events", "warning"), [(1, "below 100"), (1000, ""), (10**6, "above 500000")]
)
def test_dirac_cpu_time_is_time_per_event_times_events(ask, production, events, warning):
    job = ["--set=job_type=DataReconstruction", f"--set=events={events}"]
    answer, warnings = ask(production, *job, "--format", "dirac8")
    work = math.ceil(answer["time_per_event_request"] * events)
    assert answer["settings"]["CPUTime"] == work
    assert warning in warnings
    assert ("clamps" in warnings) == bool(warning)
    answer, warnings = ask(production, *job, "--format", "dirac")
    assert answer["settings"]["CPUTime"] == min(max(work, 100), 500_000)
    assert warning in warnings


def test_diracs_bounds_come_from_an_option_or_else_the_policy(ask, production, tmp_path):
    (tmp_path / "policy.toml").write_text("max_cpu_work = 700_000")
    job = ["--set=job_type=DataReconstruction", "--set=events=1e6", "--format=dirac"]
    job.append(f"--policy={tmp_path / 'policy.toml'}")
    assert ask(production, *job)[0]["settings"]["CPUTime"] == 700_000
    assert ask(production, *job, "--max-cpu-work=1e6")[0]["settings"]["CPUTime"] == 1_000_000


def test_dirac_needs_the_number_of_events(run_cli, production):
    outcome = run_cli("request", production, "--set=job_type=DataStripping", "--format", "dirac")
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert "--set events=" in outcome.stderr


@pytest.mark.parametrize(
    ("memory", "expected"),
    [
        ("--mem=8G", {"mem": 1}),
        ("--mem-per-cpu 4000", {"mem-per-cpu": 2}),
        ("--gres=gpu:a100:4 --mem-per-gpu=2G", {"mem-per-gpu": 4}),
    ],
)
def test_a_batch_script_keeps_its_form_of_memory(ask, site, tmp_path, memory, expected):
    (tmp_path / "job.sh").write_text(
        f"#!/bin/bash\n#SBATCH -t 5\n\n# notes\n#SBATCH -J 'sort' -c2 -o %j.out # two cores\n"
        f"#SBATCH --time=2-12 {memory}\nsort big\n#SBATCH --job-name=ignored\n"
    )
    answer, _ = ask(site, tmp_path / "job.sh", "--set", "user=ada")
    assert (answer["name"], answer["basis"]) == ("sort", "own")
    [(option, count)] = expected.items()
    assert [*answer["settings"]] == ["time", option]
    assert answer["settings"][option] == f"{math.ceil(answer['memory_request'] / count / 2**20)}M"
    assert read_batch_script(tmp_path / "job.sh")["requested_time"] == 60 * 3600


def test_a_policy_and_another_risk_need_no_refit(ask, site, tmp_path):
    (tmp_path / "policy.toml").write_text('min_time = "2h"')
    job = [*SORT, "--set=requested_time=4h", "--set=requested_memory=500M"]
    answer, _ = ask(site, *job, "--policy", tmp_path / "policy.toml", "--explain")
    assert answer["settings"] == {"time": "0-02:00:00", "mem": "500M"}
    assert "raised to the policy's floor" in answer["explanation"]["targets"]["runtime"]["rules"]
    bold, careful = (ask(site, *SORT, "--risk", risk)[0] for risk in (0.3, 0.001))
    assert bold["runtime_request"] < careful["runtime_request"]


def test_an_explanation_is_comments_below_the_request(run_cli, site):
    lines = run_cli("request", site, *SORT, "--set=site=far", "--explain").stdout.splitlines()
    assert all(line.startswith("#") for line in lines)
    assert "#   ignored: 'site'" in lines and "#   used: 'user', 'name'" in lines


def test_the_list_has_groups_that_ran_lately_with_their_request_and_use(run_cli, tmp_path_factory):
    jobs = history(requested_time=86400.0)
    gone = [job | {"user": "eve", "job_id": None, "submit": job["submit"] - 1e7} for job in jobs]
    model = saved(tmp_path_factory, gone + jobs)
    listed = json.loads(run_cli("request", model, "--by", "user,name", "--json").stdout)
    assert [job["user"] for job in listed] == ["ada", "bob"]
    assert listed[0]["requested_time"] == 86400 and 590 < listed[0]["runtime_used"] <= 600
    assert 600 < listed[0]["runtime_request"] < 750
    assert "of 24h 00m" in run_cli("request", model, "--by", "user,name").stdout


@pytest.mark.system
@pytest.mark.parametrize(("log", "lowers"), [("CTC", False), ("LLNL-Thunder", True)])
def test_the_list_keeps_the_risk_on_the_jobs_that_it_lowers(real_data, log, lowers):
    jobs = read_jobs(next(real_data.glob(f"*logs/{log}*"))).query(
        "runtime > 0 and requested_time > 0"
    )
    followed, model = [], JobPredictor()
    for cut in jobs["submit"].quantile([0.5, 0.7]):
        listed = model.observe(jobs, now=cut).standing_requests()
        listed = listed.query("runtime_request < requested_time")
        later = jobs[jobs["submit"].between(cut, cut + timedelta(days=30))]
        followed.append(later.merge(listed[["user", "name", "runtime_request"]]))
    lowered = pd.concat(followed).query("runtime_request < requested_time")
    assert len(lowered) > 500 or not lowers
    assert (lowered["runtime"] > lowered["runtime_request"]).sum() <= 0.05 * len(lowered)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the jobs"),
        (["jobs.csv", "--by=user"], "either JOBS or --by"),
        (["--set=user"], "COLUMN=VALUE"),
        (["--set=usr=ada"], "is it user?"),
        (["--set=mem=4G"], "is it requested_memory?"),
        (["--set=user=a", "--set=USER=b"], "twice"),
        (["--set=cpus=many"], "cpus must be a number, not 'many'"),
        (["--set=requested_time=soon"], "--set requested_time: 'soon'"),
        (["--set=job_id=1\n#SBATCH --qos=high"], "control character"),
        ([*SORT, "--high-memory=lots"], "--high-memory: 'lots'"),
        ([*SORT, "--high-memory-queue=big"], "--high-memory SIZE"),
        ([*SORT, "--format=dirac"], "time_per_event"),
    ],
)
def test_bad_input_is_named(run_cli, site, arguments, message):
    outcome = run_cli("request", site, *arguments)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert message in outcome.stderr


def test_another_kind_of_model_is_refused(run_cli, tmp_path):
    MLEEstimator().fit(None, [1.0, 2.0]).save(tmp_path / "mean")
    assert "without --target" in run_cli("request", tmp_path / "mean", *SORT).stderr


def test_a_users_request_covers_more_than_the_program_that_ran_last(tmp_path_factory, ask):
    jobs = [job | {"user": "ada", "cpus": 1, "nodes": 1} for job in reversed(history())]
    jobs.append(jobs[-1] | {"job_id": "last", "submit": 1.7e9 + 300 * 10_000})
    answer, _ = ask(saved(tmp_path_factory, jobs), "--by", "user")
    assert answer["name"] is None
    assert answer["memory_request"] > 0.95 * 400 * GIB


def test_grouping_by_a_column_that_the_history_lacks_is_an_error(site, run_cli):
    outcome = run_cli("request", site, "--by", "queue")
    assert outcome.exit_code == 2
    assert "no recurring job of the history has a queue" in outcome.stderr


def test_likely_slips_in_describing_a_job_are_pointed_out(site, ask):
    assert "did you mean 30m?" in ask(site, *SORT, "--set", "requested_time=30")[1]
    assert "no job has a user or a name" in ask(site, "--set", "cpus=1")[1]
    assert ask(site, *SORT, "--set", "requested_time=30s")[1] == ""
