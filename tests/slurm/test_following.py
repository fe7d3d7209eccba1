"""The follower's rules, and what is read from Slurm's commands. live_slurm.py runs them live."""

import pytest

from kernreg import Policy
from kernreg.schedulers.slurm import accounting, commands, follower, queue
from kernreg.schedulers.slurm.queue import QueuedJob, memory_settings, time_settings
from kernreg.schedulers.slurm.site import SiteLimits

NOTE = "site=x kernreg:asked_time=36000,set_time=600,asked_memory=4000Mc,set_memory=300Mc more"
JOB = QueuedJob("7_2", "RUNNING", "ada", "fit", 600, 0, "300M", True, NOTE, "(null)")
MARGIN = 90
ANSWER = {"policy": {}, "kills": [["ada", "a`b"]]}


def after(job, settings):
    """The job as Slurm would show it next."""
    values = dict(setting.split("=", 1) for setting in settings)
    limit = 60 * int(values["TimeLimit"]) if "TimeLimit" in values else job.limit
    return job._replace(limit=limit, admin_comment=values.get("AdminComment", job.admin_comment))


def limits_until_killed(job):
    limits = []
    while job.used <= job.limit:
        job = after(job, time_settings(job, Policy(), MARGIN))._replace(used=job.used + 30)
        limits.append(job.limit)
    return list(dict.fromkeys(limits)), job


def test_a_limit_is_raised_in_steps_up_to_the_users_own_and_no_further():
    limits, job = limits_until_killed(JOB)
    assert limits == [600, 2400, 9600, 36000]
    assert job.admin_comment.startswith("site=x kernreg:") and job.admin_comment.endswith(" more")
    assert job.note["asked_time"] == "36000" and job.note["asked_memory"] == "4000Mc"


def test_a_follower_that_comes_late_takes_several_steps_at_once():
    assert time_settings(JOB._replace(used=2390), Policy(), MARGIN)[0] == "TimeLimit=160"


def test_a_waiting_or_ended_job_is_not_raised():
    for state in ("PENDING", "COMPLETED", "COMPLETING"):
        assert time_settings(JOB._replace(state=state, limit=600, used=599), Policy(), MARGIN) == ()


@pytest.mark.parametrize("limit", [300, 1200, 72000])
def test_a_limit_that_somebody_else_has_set_stands(limit):
    limits, job = limits_until_killed(JOB._replace(limit=limit, used=limit - 60))
    assert limits == [limit] and "asked_time" not in job.note and job.memory_is_ours


def test_a_raise_of_which_only_the_note_arrived_is_made_again():
    due = JOB._replace(used=590)
    half_done = after(due, time_settings(due, Policy(), MARGIN)[1:])
    assert time_settings(half_done, Policy(), MARGIN)[0] == "TimeLimit=40"


@pytest.mark.parametrize(("minutes", "last"), [(30, 1800), (10, 600), (9999, 36000)])
def test_a_users_cut_is_granted_up_to_their_own_limit(minutes, last):
    limits, job = limits_until_killed(JOB._replace(comment=f"mine kernreg:time={minutes}"))
    assert limits == [last] and job.own_time == last


def test_memory_is_given_back_in_its_form_unless_somebody_has_changed_it():
    waiting = JOB._replace(state="PENDING")
    assert memory_settings(waiting, False) == memory_settings(JOB, True) == ()
    assert memory_settings(waiting, True)[0] == "MinMemoryCPU=4000"
    changed = waiting._replace(memory="500M")
    (noted,) = memory_settings(changed, True)
    assert {*after(changed, [noted]).note} == {"asked_time", "set_time"}


@pytest.fixture
def following(monkeypatch):
    """A follower of a queue with one job, the updates that it tries, and its reports."""

    def follow(job, site):
        updates, reports, subject = [], [], follower.Follower("unused")
        monkeypatch.setattr(queue, "lowered_jobs", lambda: [job])
        monkeypatch.setattr(queue, "update_jobs", lambda ids, settings: updates.append(settings[0]))
        monkeypatch.setattr(SiteLimits, "read", lambda: site)
        monkeypatch.setattr(follower, "sacct", lambda *_: [])
        monkeypatch.setattr(subject, "_post", lambda *post: reports.append(post) or ANSWER)
        subject.consult_accounting([job])
        return subject, updates, reports

    return follow


def test_a_follower_whose_raises_have_no_effect_stops_reporting(following):
    subject, updates, reports = following(JOB._replace(used=590), SiteLimits())
    subject.adjust()
    with pytest.raises(OSError, match="cannot raise the limit of job 7_2"):
        subject.adjust()
    assert len(updates) == 2 and len(reports) == 1


def test_a_waiting_job_gets_its_own_limit_before_a_maintenance(following):
    soon = SiteLimits(maintenance=follower.time.time() + 30000)
    subject, updates, _ = following(JOB._replace(state="PENDING"), soon)
    subject.adjust()
    assert updates == ["TimeLimit=600"]


def test_a_kill_that_the_service_has_learnt_gives_waiting_jobs_their_memory(following):
    subject, updates, _ = following(JOB._replace(state="PENDING", name='a"b'), SiteLimits())
    subject.adjust()
    assert updates == []
    subject.adjust()
    assert updates == ["MinMemoryCPU=4000"]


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
    assert accounting.read_accounting()["requested_time"].tolist() == [2400, 2400]
    (job,) = accounting.jobs_to_learn().to_dict("records")
    assert (job["name"], job["requested_time"]) == (f"a{name}b", 36000)


def test_a_missing_or_failing_command_is_named(monkeypatch, tmp_path):
    with pytest.raises(OSError, match="sh failed: no controller"):
        commands.run("sh", "-c", "echo no controller >&2; exit 1")
    with pytest.raises(OSError, match="sleep gave no answer"):
        commands.run("sleep", "60", timeout=0.05)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OSError, match="squeue is not on the PATH"):
        queue.restore()
