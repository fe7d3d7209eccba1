"""kernreg inside a real Slurm, with ordinary users. `make test-slurm` runs this.

The tests share one cluster and run in order. Jobs that take long are submitted early, and looked
at by later tests.
"""

import os
import re
import shutil
import signal
import socket
import socketserver
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import mixed_load
import pytest
from hosting import KERNREG
from local_slurm import cluster, run, until
from service_client import call, connect, metric
from slurm_site import EXEMPT, OTHER, USER, Site, ended, limits, record, release, show
from snakemake_on_slurm import start_workflows

import kernreg
from kernreg.formats.logs.slurm.fields import FIELDS
from kernreg.schedulers.slurm.commands import SlurmError, update_jobs
from kernreg.schedulers.slurm.install import hook
from kernreg.schedulers.slurm.queue import QueuedJob

ODD_NAME = 'a|b"&user=root%0A]]\n$(x) é'
# Scripts whose memory is easily misread from sacct, with generous requests.
SCRIPTS = {
    "side_by_side": (
        "for i in 1 2 3 4; do srun --overlap -n1 bash -c 'hold 100 8' & done; wait",
        "-N1 -n4 --mem=4000M",
    ),
    "batch_beside": ("hold 200 9 & srun bash -c 'hold 150 7'; wait", "--mem=3000M"),
    "two_nodes": ("hold 100 9 & srun bash -c 'hold 20 7'; wait", "-N2 -n2 --mem=3000M"),
    "unsampled": ("sleep 1; hold 60 2", "--mem=3000M --acctg-freq=task=30"),
    "per_cpu": ("srun bash -c 'hold 30 7'", "-N1 -n2 --mem-per-cpu=2000M"),
    "plain": ("hold 30 ${TIME:-6}", "--mem=3000M"),
    "grows": ("hold ${SIZE:-30} ${TIME:-6}", "--mem=3000M"),
    "calls": ("hold 30 6; ./inner", "--mem=3000M"),
    ODD_NAME: ("hold 30 6", "--mem=3000M"),
}
MEASURED = [name for name in SCRIPTS if name != "unsampled"]
MAX_ROUNDS = 30
OWN = "1:40:00", "3000M"


def submit(site, name, *options, body=None, **more):
    usual_body, usual = SCRIPTS[name]
    return site.submit(name, body or usual_body, *usual.split(), *options, **more)


def held(site, *options, name="plain", **more):
    return submit(site, name, "--hold", *options, **more)[0]


def lowered(job, index=0):
    """The job, once its time (0) or its memory (1) is ours."""
    until(lambda: f"set_{('time', 'memory')[index]}" in show(job, "admin_comment"))
    return job


@pytest.fixture(scope="module")
def site():
    with tempfile.TemporaryDirectory(dir="/tmp") as name, ExitStack() as stack:
        site = Site(Path(name), stack)
        os.environ["XDG_CACHE_HOME"] = f"{name}/cache"
        (site.folder / "policy.toml").write_text(f'exempt_users = ["{EXEMPT}"]\n')
        (site.work / "inner").write_text("#!/bin/sh\nsrun --mem=2G true\n")
        (site.work / "inner").chmod(0o755)
        # This also fills the cache of machine code, which the service's user can only read.
        first, *others, last = mixed_load.history(time.time())
        model = kernreg.JobPredictor().observe(others[:9]).observe(others[9:]).observe(first)
        model.observe([last]).predict(first)
        model.save(site.model)
        shutil.chown(site.model, "slurm")
        run(KERNREG, "slurm", "install", site.model, "-o", name, "--socket", site.socket)
        stack.enter_context(cluster(site.folder))
        stack.callback(run, "scancel", "--partition=main")
        yield site
        for log in site.folder.glob("kernreg-*.log"):
            print(log.read_text()[-20_000:])


def test_advice_changes_nothing(site):
    site.start_service()
    site.start_follower()
    site.set_hook("advise")
    job, told = site.submit("steady", "true", "--hold")
    assert re.search(r"fit in --time=0-00:\d\d:00 \(you asked for 0-01:40:00\)", told)
    assert show(job, "admin_comment") == "(null)"
    assert "changed nothing" in site.why(job)


def test_time_min_keeps_the_limit_and_gives_way_to_a_cut(site):
    site.set_hook("time-min")
    call(
        site.socket,
        "/v1/jobs",
        [
            job
            | {
                "job_id": f"slow{n}",
                "name": "slow",
                "runtime": 1200,
                "end": None,
                "start": None,
                "submit": job["submit"] - 1200,
            }
            for n, job in enumerate(mixed_load.history(time.time())[:20])
        ],
    )
    job, told = site.submit("slow", "true", "--hold")
    assert limits(job)[0] == OWN[0] and "is killed if it needs more" in told
    assert re.fullmatch(r"[2-9]\d:00", show(job, "MinTime"))
    run("scontrol", "update", f"JobId={job}", "TimeLimit=5", user=USER)
    assert limits(job)[0] == "5:00"


def test_a_mixed_load_is_submitted_with_and_without_us(site):
    site.set_hook("apply")
    site.jobs["ours"] = mixed_load.submit(site)
    site.jobs["theirs"] = mixed_load.submit(site, "--comment=kernreg:off")
    lowered(site.jobs["ours"][-1 - len(site.jobs["ours"]) // 4])
    for ids in (site.jobs["ours"], site.jobs["theirs"]):
        run("scontrol", "release", ",".join(ids[len(ids) // 2 :]))
    site.jobs["preempted"] = site.submit("long", "trap '' TERM; sleep 140", "-pspare")[0]
    until(lambda: "kept=grace" in show(site.jobs["preempted"], "admin_comment"))
    site.submit("urgent", "true", "-purgent", user=OTHER)
    site.workflows = start_workflows(site) if release() >= (24, 5) else None


def test_memory_is_lowered_on_five_runs_of_the_users_own_script(site):
    site.set_hook("apply", lower_memory=True)
    for done in range(MAX_ROUNDS):
        jobs = {name: submit(site, name) for name in SCRIPTS}
        proposed = ["may get --mem" in jobs[name][1] for name in MEASURED]
        assert done >= 5 or not any(proposed)
        if all(proposed):
            break
        if done >= 4:  # The first five run side by side.
            for job, _ in jobs.values():
                record(job)
    assert all(proposed), jobs
    told = jobs["plain"][1]
    assert "runs again from the start" in told and re.search(r"rests on about \d+ job", told)
    assert "plan_memory" not in show(jobs["unsampled"][0], "admin_comment")
    other = held(site, user=OTHER)
    assert "script=" in show(other, "admin_comment")
    for job in (other, held(site, body="hold 31 6"), held(site, "--mem=2900M")):
        assert "plan_memory" not in show(job, "admin_comment")


def test_by_default_only_time_is_lowered(site):
    site.set_hook("apply")
    job, told = submit(site, "plain", "--hold")
    assert "That costs you nothing" in told and "may get --mem" not in told
    lowered(job)
    site.settle()
    assert limits(job) == ("2:00", OWN[1])
    site.set_hook("apply", lower_memory=True)


def test_scripts_are_started_under_our_memory(site):
    site.jobs |= {name: held(site, name=name) for name in MEASURED}
    site.jobs["waits"] = held(site, name="grows")
    site.jobs["killed"] = held(site, "--export=ALL,SIZE=900,TIME=40", name="grows")
    (site.folder / f"slow-{site.jobs['killed']}").touch()  # its prolog outlasts several looks
    for name in (*MEASURED, "waits", "killed"):
        lowered(site.jobs[name], 1)
    assert limits(site.jobs["plain"])[1] == "512M"
    said = site.why(site.jobs["plain"])
    assert "You asked for --mem=3000M, and the job has --mem=512M" in said and "very script" in said
    assert "no job" in site.why(site.jobs["plain"], OTHER)
    # Its dependants come too late to keep its memory as it was.
    site.follower.send_signal(signal.SIGSTOP)
    try:
        killed = site.jobs["killed"]
        for kind in ("afterok", "afternotok"):
            site.jobs[kind] = site.submit("next", "true", f"--dependency={kind}:{killed}")[0]
        run("scontrol", "release", ",".join([killed, *(site.jobs[name] for name in MEASURED)]))
        until(lambda: show(killed, "State") != "PENDING" or show(killed, "RestartCnt") != "0")
    finally:
        site.follower.send_signal(signal.SIGCONT)


def test_jobs_that_depend_on_their_limits_keep_them(site):
    own_time = [
        held(site, directives="#SBATCH --signal=USR1@600"),
        *(held(site, option) for option in ("--signal=USR1@600", "--mail-type=TIME_LIMIT_80")),
        *(held(site, option) for option in ("--time-min=30", "--deadline=now+1days")),
    ]
    own_memory = [held(site, option) for option in ("--exclusive", "--no-requeue")]
    own_memory += [awaited := held(site), held(site, body="srun --mem=900M true")]
    site.submit("next", "true", f"--dependency=afterany:{awaited}")
    both = [held(site, "--comment=kernreg:off"), held(site, "--export=ALL,KERNREG=off")]
    both += [held(site, "--partition=short"), held(site, "--partition=main,short")]
    site.settle()
    assert {limits(job)[0] for job in own_time + both} == {OWN[0]}
    assert {limits(job)[1] for job in own_memory + both} == {OWN[1]}
    assert not any("set_time" in show(job, "admin_comment") for job in own_time)
    assert "Slurm times --signal" in site.why(own_time[1])
    assert site.submit("steady", "true", "--hold", user=EXEMPT)[1] == ""


def test_later_changes_stand(site):
    off, moved, wider, cut, mailed = jobs = [
        held(site, "--array=1-9%2"),
        *(held(site) for _ in range(4)),
    ]
    running = submit(site, "plain", "--export=ALL,TIME=90")[0]
    for job in jobs:
        lowered(job, 1)

    def update(job, *settings, check=True):
        def answered():  # Slurm defers an update while its database lags
            done = run("scontrol", "update", f"JobId={job}", *settings, user=USER, check=False)
            return "temporarily unavailable" not in done.stderr and done

        done = until(answered)
        assert not (check and done.returncode), done.stderr
        return done

    update(off, "Comment=kernreg:off")
    update(mailed, "MailType=TIME_LIMIT_50")
    assert "time limit is invalid" in update(moved, "Partition=short", check=False).stderr
    assert show(moved, "Partition") == "main"
    update(moved, "Partition=short", "TimeLimit=10", "MinMemoryNode=400")
    update(wider, "NumTasks=2")
    assert limits(wider) == OWN
    update(cut, "TimeLimit=30", "MinMemoryNode=700")
    update(lowered(running), "TimeLimit=45")
    until(lambda: limits(running)[0] == "45:00" and limits(off) == limits(mailed) == OWN)
    until(lambda: "asked" not in show(cut, "admin_comment"))
    assert limits(cut) == ("30:00", "700M") and limits(moved) == ("10:00", "400M")


def test_users_learn_only_of_their_own_jobs(site):
    def as_other(path, body):
        os.seteuid(int(run("id", "-u", OTHER).stdout))
        try:
            connection = connect(site.socket)
        finally:
            os.seteuid(0)
        return call(connection, path, body)

    # In one call, as the model may learn between two.
    status, (anothers, nobodys) = as_other("/v1/request", [{"name": "slow"}, {"name": "none"}])
    assert status == 200 and anothers == nobodys
    assert as_other("/v1/request", {"name": "steady"})[1]["basis"] == "own"
    assert as_other("/v1/request", {"user": USER})[0] == 403
    assert as_other("/v1/jobs", {"user": OTHER, "runtime": 1})[0] == 403
    assert site.submit("slow", "true", "--hold", user=OTHER)[1].count("kernreg") == 0


@pytest.mark.parametrize("name", [name for name in MEASURED if name != "calls"])
def test_scripts_run_under_our_memory(site, name):
    job = record(site.jobs[name])
    assert (job["state"], job["asked_time"]) == ("completed", 6000)
    assert job["name"] == name.replace('"', "`")
    assert 1.2 * job["memory"] < job["requested_memory"] < 0.9 * job["asked_memory"]


def test_a_job_that_dies_of_our_memory_runs_again_and_its_dependants_do_not_notice(site):
    killed = site.jobs["killed"]
    assert ended(killed) == ended(site.jobs["afterok"]) == "COMPLETED"
    assert ended(site.jobs["afternotok"]) == "CANCELLED"
    assert limits(killed)[1] == limits(site.jobs["waits"])[1] == OWN[1]
    assert metric(site.socket, "kernreg_slurm_memory_kills_total") >= 1
    for told in (site.output(killed), show(killed, "Comment"), site.why(killed)):
        assert re.search(r"first attempt failed with (our )?--mem=512M", told)


@pytest.mark.parametrize(("name", "job"), [("grows", "killed"), ("calls", "calls")])
def test_after_any_failure_a_script_keeps_its_memory(site, name, job):
    assert record(site.jobs[job])["state"] == "completed"
    assert "killed_memory" in show(site.jobs[job], "admin_comment")
    until(lambda: "may get --mem" not in submit(site, name, "--hold")[1])


def test_every_job_of_the_load_ends_as_it_does_without_us(site):
    ours, theirs = (
        until(lambda ids=site.jobs[key]: mixed_load.outcomes(site, ids), 900)
        for key in ("ours", "theirs")
    )
    assert len(ours) >= 200 and ours == theirs
    assert {state for state, *_ in ours.values()} == {"COMPLETED", "FAILED", "TIMEOUT", "CANCELLED"}
    notes = run("squeue", "-hr", "-tall", f"-j{','.join(site.jobs['ours'])}", "-Oadmin_comment:0")
    assert notes.stdout.count("set_time=") > 100 and notes.stdout.count("prior_time=120") >= 10
    assert not (site.folder / "mail.log").exists()


def test_a_preempted_job_has_all_of_its_grace_time(site):
    job = site.jobs["preempted"]
    assert record(job)["runtime"] >= 140 and limits(job)[0] == OWN[0]


def test_an_export_teaches_what_the_service_has_learnt(site, tmp_path):
    listed = ",".join(site.jobs["ours"])
    export = run("sacct", "-aDP", f"--jobs={listed}", f"--format={','.join(FIELDS)}").stdout
    (tmp_path / "export.txt").write_text(export)
    jobs = kernreg.read_jobs(tmp_path / "export.txt")
    assert "set_time=" in export and {*jobs["requested_time"]} == {120, 240, 6000}
    assert (jobs["requested_time"] == jobs["asked_time"].fillna(jobs["requested_time"])).all()


def test_installing_can_make_the_first_model(site):
    model = site.folder / "new" / "site.model"
    run(KERNREG, "slurm", "install", model, "-o", site.folder / "etc", "--learn", 90)
    assert model.owner() == model.parent.owner() == "slurm"
    answer = kernreg.load(model).predict({"user": USER, "name": "steady", "requested_time": 6000})
    assert answer["basis"] == "own" and answer["runtime_estimate"] < 600


def test_snakemake_runs_under_a_profile_and_under_callables(site):
    if site.workflows is None:
        pytest.skip("once is enough: it runs on the newer Slurm")
    site.workflows()


@contextmanager
def impostor(path, reply):
    """A server of our own that gives every caller `reply`; None never answers."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.request.recv(65536)
                self.request.recv(1) if reply is None else self.request.sendall(reply)

    with socketserver.ThreadingUnixStreamServer(str(path), Handler) as server:
        path.chmod(0o666)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield
        finally:
            server.shutdown()
            path.unlink()


OK = b"HTTP/1.0 200 OK\r\n\r\n"


@pytest.mark.parametrize(
    "reply",
    [
        None,
        b"",
        b"\x00\xff%s%n" * 20,
        OK + b"x" * 100_000,
        OK + b"kernreg advise=1,1 plan=1",
        OK + b"kernreg advise=0,0 plan=-5,nan jobs=1 note=\n",
        OK + b"kernreg advise=999,99999 plan=999,99999 jobs=1 note=\n",
        b"HTTP/1.0 500 Oops\r\n\r\nkernreg advise=1,1 plan=1,1 jobs=1 note=\n",
    ],
    ids=["hung", "silent", "bytes", "endless", "cut", "negative", "higher", "error"],
)
def test_failing_open(site, reply):
    path = site.folder / "impostor.socket"
    site.set_hook("apply", socket=path, wait=0.5)
    with impostor(path, reply):
        job, told = submit(site, "plain", "--hold")
    assert show(job, "admin_comment") == "(null)" and told == ""


def test_a_hung_service_is_waited_for_once(site):
    with socket.socket(socket.AF_UNIX) as hung:
        hung.bind(str(path := site.folder / "hung.socket"))
        path.chmod(0o666)
        hung.listen()
        site.set_hook("apply", socket=path, wait=0.05)
        assert [limits(job) for job in (held(site), held(site))] == [OWN] * 2
        hung.setblocking(False)
        hung.accept()[0].close()
        with pytest.raises(BlockingIOError):
            hung.accept()


def test_a_sites_own_hook_runs_first_and_ours_can_still_be_switched(site):
    ours = site.folder / "ours.lua"
    ours.write_text(hook("apply", site.socket, wait=30.0))
    site.write_hook(f"""
        function slurm_job_submit(job)
            job.admin_comment = "site"
            return job.comment == "no" and slurm.ERROR or slurm.SUCCESS
        end
        function slurm_job_modify() return slurm.SUCCESS end
        dofile("{ours}")
        return slurm.SUCCESS""")
    assert show(held(site), "admin_comment").startswith("site kernreg:asked_time=6000,")
    assert run("sbatch", "--comment=no", "--wrap=true", user=USER, check=False).returncode != 0
    ours.write_text(hook("advise", site.socket, wait=30.0))
    assert show(held(site), "admin_comment") == "site"


def test_limits_are_restored_for_every_kind_of_id(site):
    site.set_hook("apply")
    arrays = [held(site, f"--array={tasks}") for tasks in ("0-900:10", "1,3,9-12%2", "4")]
    single = held(site)
    for job in (*arrays, single):
        lowered(job)
    run(KERNREG, "slurm", "restore", f"{arrays[0]}_20", single, user="slurm")
    assert limits(f"{arrays[0]}_20")[0] == limits(single)[0] == OWN[0]
    assert {*show(arrays[0], "TimeLimit").split()} == {"2:00", OWN[0]}
    run(KERNREG, "slurm", "restore", user="slurm")
    site.settle()
    assert {*show(",".join(arrays), "TimeLimit").split()} == {OWN[0]}


def test_an_update_that_comes_late_is_refused_and_the_others_are_made(site):
    job, other = held(site), held(site)
    (before,) = QueuedJob.read(f"--jobs={lowered(job)}")
    run(KERNREG, "slurm", "restore", job, user="slurm")
    for ids, settings in (
        ([job], [before.noting(plan_time=None)]),
        (
            [site.jobs["plain"], job, lowered(other)],  # the first has ended
            ["TimeLimit=3", before.noting(set_time=180, prior_time=120)],
        ),
    ):
        with pytest.raises(SlurmError):
            update_jobs(ids, settings)
    assert limits(job) == OWN and "kept=restored" in show(job, "admin_comment")
    assert limits(other)[0] == "3:00"


def test_a_hung_follower_stops_the_lowering_and_the_service_gives_limits_back(site):
    job = lowered(held(site, "--array=0-900:10"))
    site.follower.send_signal(signal.SIGSTOP)
    try:
        until(lambda: {*show(job, "TimeLimit").split()} == {OWN[0]})
        job, told = site.submit("steady", "true", "--hold")
        assert show(job, "admin_comment") == "(null)" and "jobs like this one fit in" in told
    finally:
        site.follower.send_signal(signal.SIGCONT)
    until(lambda: metric(site.socket, "kernreg_slurm_follower_up"))


def test_without_the_service_jobs_pass_and_a_stopping_follower_gives_limits_back(site):
    job = lowered(held(site))
    site.service.kill()
    site.service.wait()
    assert show(held(site), "admin_comment") == "(null)"
    site.follower.terminate()
    assert site.follower.wait(120) == 0
    assert limits(job) == OWN
