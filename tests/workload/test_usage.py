"""`usage` against sums worked out by hand, and what one user's view may hold."""

import json
from datetime import datetime, timedelta
from io import StringIO

import numpy as np
import pandas as pd
import pytest

import kernreg
from kernreg import InputError, usage
from kernreg.schedulers.slurm import accounting

GIB = 2**30
EXPORT = """\
JobID|JobIDRaw|User|Account|JobName|State|Submit|Start|End|Elapsed|Timelimit|AllocCPUS|TotalCPU|ReqMem|MaxRSS|NTasks|NodeList
1|1|ann|bio|fold|COMPLETED|2024-03-01T00:00:00|2024-03-01T01:00:00|2024-03-01T03:00:00|02:00:00|08:00:00|4|02:00:00|8G|||n1
1.0|1.0||bio|fold|COMPLETED|2024-03-01T01:00:00|2024-03-01T01:00:00|2024-03-01T03:00:00|02:00:00||4|02:00:00||2G|1|n1
2_1|3|ann|bio|=cut|TIMEOUT|2024-03-02T00:00:00|2024-03-02T00:00:00|2024-03-02T01:00:00|01:00:00|01:00:00|2|02:00:00|4G|||n2
2_1.0|3.0||bio|cut|CANCELLED|2024-03-02T00:00:00|2024-03-02T00:00:00|2024-03-02T01:00:00|01:00:00||2|02:00:00||3G|1|n2
2_2|2|ann|bio|=cut|RUNNING|2024-03-02T00:00:00|2024-03-02T00:30:00|Unknown|00:30:00|01:00:00|2|00:00:00|4G|||n2
20|20|zed|geo|quake|FAILED|2024-03-31T20:00:00|2024-03-31T22:00:00|2024-04-01T00:00:00|02:00:00|04:00:00|10|00:00:00|1G|||n3
"""


@pytest.fixture
def export(tmp_path):
    (tmp_path / "jobs.txt").write_text(EXPORT)
    return tmp_path / "jobs.txt"


@pytest.fixture
def jobs(export):
    return kernreg.read_jobs(export)


def script(runtimes, **columns):
    """One run a day, which asks for 10 h, 8 cores and 64 GiB, and uses one core and 1 GiB."""
    runtime = np.array(runtimes, float)
    end = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(runtime)), "D")
    asked = {"requested_time": 36000.0, "cpus": 8, "requested_memory": 64.0 * GIB}
    used = {"runtime": runtime, "cpu_time": runtime, "memory": 1.0 * GIB, "state": "completed"}
    return pd.DataFrame({"user": "ann", "name": "fold", "end": end, **asked, **used, **columns})


def suggestions(jobs, **options):
    row = usage(jobs, **options).advice.iloc[0]
    return row["suggested_time"] / 3600, row["suggested_cpus"], row["suggested_memory"] / GIB


def test_sums_weigh_jobs_by_size_and_leave_out_what_was_not_measured(jobs):
    found = usage(jobs)
    zed, ann = found.groups.to_dict("records")
    expected = {"jobs": 2, "timeout": 1, "core_hours": 10, "lost_core_hours": 2, "mean_wait": 1800}
    expected |= {"time_efficiency": 10 / 34, "cpu_efficiency": 4 / 10, "idle_core_hours": 6}
    expected |= {"memory_efficiency": 7 / 20, "unused_gib_hours": 13}
    assert {name: ann[name] for name in expected} == pytest.approx(expected)
    assert (
        zed["core_hours"] == 20 and np.isnan([zed["cpu_efficiency"], zed["used_gib_hours"]]).all()
    )
    assert (found.totals["cpu_efficiency"], found.totals["unfinished"]) == (pytest.approx(0.4), 1)
    assert (ann["main_script"], ann["asked_time"], ann["suggested_time"]) == ("=cut", 3600, 7200)


def test_each_job_counts_in_exactly_one_period(jobs):
    march, april = usage(jobs, since="2024-03-01", until="2024-04-01"), usage(jobs, since="2024-04")
    assert (march.totals["core_hours"], april.totals["core_hours"]) == (10, 20)
    months = usage(jobs, "month").groups
    assert dict(zip(months["month"], months["jobs"], strict=True)) == {"2024-03": 2, "2024-04": 1}
    lately = script([60, 60]).assign(end=[datetime.now() - timedelta(days=d) for d in (9, 1)])
    assert usage(lately, since="7d").totals["jobs"] == 1


def test_groups_by_account_and_several_columns(jobs):
    groups = usage(jobs, ["account", "State"]).groups
    assert groups.iloc[:, :2].to_numpy().tolist()[:2] == [["geo", "failed"], ["bio", "completed"]]
    assert usage(jobs, "cpus").groups["cpus"].tolist() == [10, 4, 2]


@pytest.mark.parametrize(
    ("wanted", "ids"),
    [
        ("2", ["2_1", "2_2"]),
        ("3", ["2_1"]),
        ("logs/slurm-2_1.out", ["2_1"]),
        ("run_7_20.err", ["20"]),
        (1, ["1"]),
    ],
)
def test_jobs_by_id_array_or_output_file(jobs, wanted, ids):
    assert usage(jobs, "job", where={"job_id": wanted}).jobs["job_id"].tolist() == ids


def test_a_running_job_is_listed_without_efficiencies(jobs):
    found = usage(jobs, "job", where={"state": "R"})
    [job] = found.to_dict()["jobs"]
    assert (job["time_efficiency"], job["cpu_efficiency"], job["end"]) == (0.5, None, None)
    assert found.totals["jobs"] == 0


def test_advice_tightens_with_evidence_and_covers_the_longest_run():
    assert usage(script([3600] * 2)).advice.empty
    assert suggestions(script([3600] * 3)) == (2, 1, 1.5)
    assert suggestions(script([3600] * 60)) == (1.25, 1, 1.25)
    assert suggestions(script([4 * 3600] + [3600] * 60))[0] == 5
    burst = script([3600] * 60, end=pd.Timestamp("2024-01-01"))
    assert suggestions(burst)[0] == 10
    nameless = script([3600] * 20).drop(columns="name")
    assert suggestions(nameless)[0] == 1.25 and suggestions(nameless[1:])[0] == 10


def test_no_request_is_lowered_where_earlier_advice_would_have_killed():
    fickle = script([600] * 40 + [30000] * 3, name="fickle", user="bob")
    steady = script([3600] * 43)
    assert suggestions(steady)[0] == 1.25
    assert usage(pd.concat([steady, fickle])).advice["suggested_time"].tolist() == [36000] * 2


def test_every_list_gives_the_same_advice(run_cli, tmp_path):
    jobs = script(3600 * np.random.default_rng(0).lognormal(0, 0.3, 40), nodes=1)
    model = kernreg.JobPredictor().observe(jobs)
    model.save(tmp_path / "model")

    def listed(*more):
        (row,) = json.loads(
            run_cli("request", tmp_path / "model", "--by=user,name", "--json", *more).stdout
        )
        return row["runtime_request"] / 3600, 1, row["memory_request"] / GIB

    assert suggestions(jobs) == suggestions(jobs, model=model) == listed() == listed("--set=cpus=8")
    assert jobs["runtime"].max() < 3600 * listed()[0] <= 3600 * listed("--set=cpus=2")[0] < 36000


def test_advice_rises_only_after_a_kill_that_nothing_has_mended():
    died = script([3600] * 5 + [36000], state=["completed"] * 5 + ["timeout"])
    assert suggestions(died)[0] == 20
    assert suggestions(died.assign(end=died["end"][::-1].to_numpy()))[0] == 10
    assert suggestions(died.assign(cpu_time=1.0))[0] == 10  # it hung
    starved = script([60], state="out_of_memory")
    assert suggestions(starved)[2] == 128
    assert usage(starved).jobs["memory_efficiency"].tolist() == [1]


def test_advice_starts_from_the_users_own_request_and_the_fullest_node():
    lowered = script([3600] * 60, requested_time=4000.0, asked_time=36000.0)
    assert usage(lowered).advice.loc[0, ["asked_time", "suggested_time"]].tolist() == [36000, 4500]
    wide = script([3600] * 60, nodes=4, fullest_node_memory=0.9 * GIB)
    assert suggestions(wide)[1:] == (pytest.approx(np.nan, nan_ok=True), 4)


def test_a_models_standing_requests_and_policy_replace_the_rule():
    model = kernreg.JobPredictor().observe(script([4 * 3600] * 40))
    assert 4 <= suggestions(script([3600] * 60), model=model)[0] <= 6
    model.policy = kernreg.Policy(exempt_users=["ann"])
    assert suggestions(script([3600] * 60), model=model)[::2] == (10, 64)


def test_memory_that_is_no_measurement_is_left_out():
    assert np.isnan(usage(script([9] * 5, memory_is_bound=True)).totals["memory_efficiency"])
    copied = usage(script([60] * 30, memory=64.0 * GIB))
    assert copied.memory_is_request and np.isnan(copied.totals["memory_efficiency"])


def test_a_run_time_of_decades_is_reported_and_left_out():
    with pytest.warns(kernreg.DataWarning, match="cannot be true"):
        assert usage(script([3600, 3600, 1.7e9])).totals["core_hours"] == 16


def test_a_second_log_is_not_taken_for_a_jobs_output(export, run_cli):
    export.with_name("jobs-1.txt").write_text(EXPORT.replace("\n20|20|", "\n21|21|"))
    outcome = run_cli("usage", export, export.with_name("jobs-1.txt"), "--json")
    assert json.loads(outcome.stdout)["totals"]["failed"] == 2


@pytest.mark.system
def test_one_users_view_shows_no_other_user(export, run_cli, tmp_path):
    files = [tmp_path / "ann.csv", tmp_path / "ann.html"]
    for more in ([], ["--json"], ["--by", "account"], ["--since", "2030-01-01", "--state", "F"]):
        outcome = run_cli(
            "usage", export, "--user", "ann", "-o", files[0], "--report", files[1], *more
        )
        text = outcome.stdout + outcome.stderr + "".join(file.read_text() for file in files)
        assert "ann" in text and not any(word in text for word in ("zed", "geo", "quake"))
    assert "zed" not in run_cli("usage", export, "--user", "nobody").stderr


def test_the_command_lists_sorts_and_writes(export, run_cli):
    text = run_cli("usage", export, "1", "--columns", "nodelist,wait").stdout
    row = "1 fold completed 02:00:00 08:00:00 25% 4 25% 2 GiB 8 GiB 25% n1 01:00:00"
    assert row in " ".join(text.split())
    printed = run_cli(
        "usage", export, "--by", "job", "--not-state", "R,CD", "--sort", "cpus", "-o", "-"
    )
    table = pd.read_csv(StringIO(printed.stdout))
    assert table[["job_id", "name"]].to_numpy().tolist() == [["20", "quake"], ["2_1", "'=cut"]]
    result = json.loads(run_cli("usage", export, "--account", "geo", "--json").stdout)
    assert [group["user"] for group in result["groups"]] == ["zed"]


def test_sacct_is_asked_for_just_the_jobs_that_are_wanted(jobs, run_cli, monkeypatch):
    asked = []
    monkeypatch.setattr(
        accounting, "read_accounting", lambda *given, more: asked.append(given) or jobs
    )
    assert "fold" in run_cli("usage", "sacct", "--user", "ann", "--since", "2024-03-01").stdout
    assert "quake" in run_cli("usage", "sacct", "--", "slurm-20.out", "--help").stdout
    assert asked == [("--user=ann", "--starttime=2024-03-01T00:00:00"), ("--allusers", "--jobs=20")]


def test_bad_input_names_its_cause(jobs, export, run_cli):
    for options, message in [
        ({"since": "last week"}, "since must be a date"),
        ({"since": "2024-05-01", "until": "2024-04-01"}, "period is empty"),
        ({"until": "2020-01-01"}, "they ended from 2024-03-01"),
        ({"by": "colour"}, "cannot group by 'colour'"),
        ({"where": {"state": "asleep"}}, "a state is one of"),
        ({"model": "model.kr"}, "job log"),
    ]:
        with pytest.raises(InputError, match=message):
            usage(jobs, **options)
    with pytest.raises(InputError, match="no period"):
        usage(script([60]).drop(columns="end"), since="2024-01-01")
    assert "also an input" in run_cli("usage", export, "-o", export).stderr
    assert export.read_text() == EXPORT


@pytest.mark.parametrize(
    "name", ["sacct-live-totals.txt", "sacct-fixed-width.txt", "nextflow-eager-trace.csv"]
)
def test_the_groups_of_a_real_log_add_up(real_data, name):
    jobs = kernreg.read_jobs(real_data / "formats" / name)
    found = usage(jobs)
    assert found.groups["jobs"].sum() == found.totals["jobs"] == len(jobs)
    assert found.groups["core_hours"].sum() == pytest.approx(
        ((jobs["runtime"] * jobs["cpus"]).sum() + np.nansum(jobs.get("earlier_core_time", 0)))
        / 3600
    )


def test_unknown_cores_count_as_nothing_and_shares_say_what_they_cover(run_cli, saved):
    rows = "job_id,runtime,cpu_time,requested_time,cpus\n1,1h,2h,2h,4\n2,1h,24h,4h,\n3,1h,,,2\n"
    totals = kernreg.usage(kernreg.read_jobs(saved(rows))).totals
    assert (totals["core_hours"], totals["core_hours_jobs"], totals["hours"]) == (6, 2, 3)
    assert (totals["cpu_efficiency"], totals["cpu_jobs"], totals["time_efficiency"]) == (
        0.5,
        1,
        0.5,
    )
    text = run_cli("usage", saved(rows)).stdout
    assert "6 core-hours (known for 2 of 3 jobs)" in text
    assert "50% busy (known for 1 of 3 jobs)" in text


def test_a_log_without_cores_has_hours_and_no_core_hours():
    job = {"name": "a", "runtime": "1h", "cpu_time": "24h", "requested_time": "4h"}
    found = kernreg.usage([job] * 5)
    totals = found.to_dict()["totals"]
    assert (totals["core_hours"], totals["cpu_efficiency"], totals["gpu_hours"]) == (None,) * 3
    assert (totals["hours"], totals["time_efficiency"], totals["time_jobs"]) == (5, 0.25, 5)
    assert found.advice[["core_hours", "suggested_cpus"]].isna().all(axis=None)


def test_a_cpu_time_of_zero_was_not_measured(saved):
    benchmark = (
        "s\th:m:s\tmax_rss\tcpu_time\tthreads\n" + "93600\t1 day, 2:00:00\t900\t0.00\t16\n" * 4
    )
    read = kernreg.read_jobs(saved(benchmark))
    assert read.cpu_time.isna().all()
    for jobs in (read, read.assign(cpu_time=0)):
        found = kernreg.usage(jobs)
        assert found.jobs[["suggested_cpus", "cpu_efficiency"]].isna().all(axis=None)


def test_a_line_break_in_a_name_starts_no_line(run_cli, saved):
    forged = '"x\nFORGED"'
    rows = (
        "job_id,user,name,queue,runtime,requested_time\n"
        + f"{','.join([forged] * 4)},60,9000\n" * 5
    )
    for by in ("user", "job", "queue"):
        assert "\nFORGED" not in run_cli("usage", saved(rows), "--by", by).stdout
