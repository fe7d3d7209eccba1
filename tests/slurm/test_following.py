"""The follower's rules, and what is read from Slurm's commands. live_slurm.py runs them live."""

import time

import pytest

from kernreg.schedulers.slurm import accounting, commands, follower, queue
from kernreg.schedulers.slurm.queue import QueuedJob, Steps, keep_memory_safe, keep_time_safe
from kernreg.schedulers.slurm.site import Site

PROPOSED = "kernreg:asked_time=36000,plan_time=600,script=5f,rerun=1,asked_memory=4000Mc"
NOTE = f"site=x {PROPOSED},set_time=600,set_memory=300Mc more"
JOB = QueuedJob("7_2", "RUNNING", "ada", 600, 0, NOTE, memory="300M", partition="main", qos="fast")
NEW = JOB._replace(
    state="PENDING", limit=36000, memory="4000M", admin_comment=f"{PROPOSED},plan_memory=300Mc"
)
STEPS = Steps(margin=90)
SITE = Site(reruns=True)


def after(job, settings):
    """The job as Slurm would show it next."""
    values = dict(setting.split("=", 1) for setting in settings)
    return job._replace(
        limit=60 * int(values["TimeLimit"]) if "TimeLimit" in values else job.limit,
        memory=f"{values['MinMemoryCPU']}M" if "MinMemoryCPU" in values else job.memory,
        admin_comment=values.get("AdminComment", job.admin_comment),
    )


def limits_until_killed(job):
    limits = []
    while job.used <= job.limit:
        job = after(job, keep_time_safe(job, STEPS))._replace(used=job.used + 30)
        limits.append(job.limit)
    return list(dict.fromkeys(limits)), job


def test_a_limit_is_raised_in_steps_up_to_the_users_own_and_no_further():
    limits, job = limits_until_killed(JOB)
    assert limits == [600, 2400, 9600, 36000]
    assert job.admin_comment.startswith("site=x kernreg:") and job.admin_comment.endswith(" more")
    assert job.note["asked_time"] == "36000" and job.note["asked_memory"] == "4000Mc"


def test_a_follower_that_comes_late_takes_several_steps_at_once():
    assert keep_time_safe(JOB._replace(used=2390), STEPS)[0] == "TimeLimit=160"
    assert queue.lower_time(NEW._replace(state="RUNNING", used=2390), STEPS)[0] == "TimeLimit=160"


def test_a_first_limit_has_the_margin():
    short = NEW._replace(admin_comment="kernreg:asked_time=36000,plan_time=60")
    assert queue.lower_time(short, STEPS)[0] == "TimeLimit=2"


@pytest.mark.parametrize("change", [{"state": "COMPLETING"}, {"preempted": "2026-01-01T10:00:00"}])
def test_an_ended_or_preempted_job_is_not_raised(change):
    assert keep_time_safe(JOB._replace(used=599, **change), STEPS) == ()


@pytest.mark.parametrize("limit", [300, 1200, 72000])
def test_a_limit_that_somebody_else_has_set_stands(limit):
    limits, job = limits_until_killed(JOB._replace(limit=limit, used=limit - 60))
    assert limits == [limit] and "asked_time" not in job.note and job.memory_is_ours


def test_a_raise_of_which_only_the_note_arrived_is_made_again():
    due = JOB._replace(used=590)
    half_done = after(due, keep_time_safe(due, STEPS)[1:])
    assert keep_time_safe(half_done, STEPS)[0] == "TimeLimit=40"


@pytest.mark.parametrize(("minutes", "last"), [(30, 1800), (10, 600), (9999, 36000)])
def test_a_users_cut_is_granted_up_to_their_own_limit(minutes, last):
    limits, job = limits_until_killed(JOB._replace(comment=f"mine kernreg:time={minutes}"))
    assert limits == [last] and job.own_time == last


def test_memory_is_given_back_in_its_form_unless_somebody_has_changed_it():
    waiting = JOB._replace(state="PENDING")
    assert keep_memory_safe(waiting, False) == keep_memory_safe(JOB, True) == ()
    assert keep_memory_safe(waiting, True)[0] == "MinMemoryCPU=4000"
    changed = waiting._replace(memory="500M")
    (noted,) = keep_memory_safe(changed, True)
    assert not any("memory" in key for key in after(changed, [noted]).note)


@pytest.fixture
def follow(monkeypatch):
    """A job's limits after a few looks at the queue, and why it keeps its time."""

    def follow(job, *others, site=SITE, line="sbatch a.sh", answer=dict):
        jobs = [job]
        rows = [] if line is None else [["7_[1-9]", "PENDING", line]]
        monkeypatch.setattr(QueuedJob, "read", lambda: [jobs[-1], *others])
        monkeypatch.setattr(queue, "update_jobs", lambda _, new: jobs.append(after(jobs[-1], new)))
        monkeypatch.setattr(Site, "read", lambda: site)
        monkeypatch.setattr(follower, "sacct", lambda *_: rows)
        monkeypatch.setattr(follower, "post", lambda *_: answer())
        subject = follower.Follower("unused")
        for _ in range(4):
            subject.consult(subject.adjust())
        # Not even for a moment is a limit lowered that the job is to keep.
        assert jobs[-1].limit == min(each.limit for each in jobs) or job.limit < 36000
        return jobs[-1].limit, jobs[-1].memory, jobs[-1].note.get("kept")

    return follow


def test_nothing_is_lowered_before_the_whole_job_is_known_or_without_the_service(follow):
    assert follow(NEW) == (600, "300M", None)
    assert follow(NEW, line=None) == follow(NEW, answer=lambda: 1 / 0) == (36000, "4000M", None)
    assert follow(NEW, line="") == (36000, "4000M", None)  # it may be recorded yet
    assert follow(NEW, line="srun a.sh") == (36000, "4000M", "unseen")
    assert follow(NEW._replace(reason="AssocGrpCPURunMinutesLimit"))[0] == 36000


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"line": "sbatch --si=B:USR1 a.sh"}, "signal"),
        ({"line": "/usr/bin/sbatch --stepmgr a.sh"}, "stepmgr"),
        ({"site": Site(forbids="stepmgr")}, "stepmgr"),
        ({"site": Site(graces=frozenset([("qos", "fast")]))}, "grace"),
        ({"site": Site(walls={("user", "ada"): 3600})}, "limit"),
        ({"site": Site(horizon=time.time() + 30000)}, "reservation"),
    ],
)
def test_what_forbids_a_lower_limit(follow, facts, reason):
    assert follow(NEW, **facts)[::2] == follow(JOB, **facts)[::2] == (36000, reason)


def test_what_forbids_less_memory(follow):
    failed = JOB._replace(id="5", state="FAILED", reason="NonZeroExitCode", requeue="0")
    failed = failed._replace(admin_comment=NOTE.replace("rerun=1,", ""))
    waits = QueuedJob("8", "PENDING", "bob", 60, 0, "", dependency="afterok:7_*(unfulfilled)")
    for job in (NEW, JOB._replace(state="PENDING")):
        assert follow(job, failed)[1] == follow(job, waits)[1] == "4000M"
        assert follow(job, site=Site())[1] == follow(job._replace(requeue="0"))[1] == "4000M"
        assert follow(job, line="sbatch --wait a.sh")[1] == "4000M"
        assert follow(job, failed._replace(user="bob"))[1] == "300M"


def test_each_rerun_is_told_once_and_only_when_its_script_runs(monkeypatch):
    rerun = JOB._replace(admin_comment=f"{PROPOSED},killed_memory=300Mc", restarts="1", number="9")
    pids, told = iter(["", "284,283\n", "391\n"]), []

    def run(command, *words):
        return next(pids) if command == "sstat" else told.append(words)

    monkeypatch.setattr(follower, "run", run)
    monkeypatch.setattr(follower, "sacct", lambda *_: [])
    monkeypatch.setattr(Site, "read", lambda: SITE)
    subject, counts = follower.Follower("unused"), []
    for job in (rerun, rerun, rerun, rerun._replace(restarts="2")):
        subject.consult([JOB, job])
        counts.append(len(told))
    assert counts == [0, 1, 1, 2]
    assert told[0][:2] == ("notify", "9") and "failed with --mem-per-cpu=300M" in told[0][2]


def test_the_sites_settings_are_read(monkeypatch):
    answers = {
        "qos": "normal||00:00:00\nscavenge|1-00:00:00|00:05:00\n",
        "assoc": "|\nada|02:00:00\nada|\n",
        "partition": "PartitionName=low QoS=scavenge GraceTime=0 MaxTime=UNLIMITED\n",
        "reservation": "ReservationName=a StartTime=5 EndTime=9 Flags=MAINT State=ACTIVE\n"
        "ReservationName=b StartTime=70 EndTime=90 Flags=MAINT,SPEC_NODES State=INACTIVE\n",
        "config": "SlurmctldParameters     = enable_configless,enable_stepmgr\n",
    }
    fake = lambda *words, **_: next(answers[word] for word in words if word in answers)  # noqa: E731
    monkeypatch.setattr("kernreg.schedulers.slurm.site.run", fake)
    site = Site.read()
    assert (site.walls["partition", "low"], site.walls["user", "ada"]) == (86400, 7200)
    assert site.graces == {("qos", "scavenge"), ("partition", "low")}
    assert (site.horizon, site.forbids, site.reruns) == (70, "stepmgr", False)


def test_a_refusal_holds_up_no_other_update(monkeypatch):
    tried = []

    def scontrol(_, __, listed, *settings):
        tried.extend(listed.removeprefix("JobId=").split(","))
        raise commands.SlurmError("scontrol failed: Job has already finished")

    monkeypatch.setattr(commands, "run", scontrol)
    assert queue.apply({JOB._replace(id=str(n)): (f"TimeLimit={n % 3}",) for n in range(300)})
    assert len({*tried}) == len(tried) == 300
    assert [*commands.as_ranges([f"7_{n}" for n in (20, 1, 2, 3, 10)])] == ["7_[1-3,10,20]"]


def test_no_name_can_pass_for_another_row(monkeypatch):
    name = '\n9|RUNNING|kernreg:asked_time=1\n",'

    def sacct(*command, **_):
        mark = next(word for word in command if "--delimiter" in word).split("=")[1]
        job = {"JobID": "7", "User": "ada", "State": "COMPLETED", "Elapsed": "00:10:00"}
        job |= {"Timelimit": "00:40:00", "AdminComment": NOTE, "JobName": f"a{name}b"}
        rows = [job, job | {"JobID": "8"}, {"JobID": "8.batch", "State": "RUNNING"}]
        return "".join(
            "".join(row.get(field, "") + mark for field in accounting.FIELDS) + "\n" for row in rows
        )

    monkeypatch.setattr(commands, "run", sacct)
    assert len(accounting.read_accounting()) == 2
    (job,) = accounting.jobs_to_learn().to_dict("records")
    assert (job["name"], job["requested_time"]) == (f"a{name}b", 36000)
    assert job["script"] == "5f"


def test_a_missing_or_failing_command_is_named(monkeypatch, tmp_path):
    with pytest.raises(OSError, match="sh failed: no controller"):
        commands.run("sh", "-c", "echo no controller >&2; exit 1")
    with pytest.raises(OSError, match="sleep gave no answer"):
        commands.run("sleep", "60", timeout=0.05)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OSError, match="squeue is not on the PATH"):
        queue.restore()
