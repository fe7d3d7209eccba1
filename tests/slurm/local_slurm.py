"""A real Slurm of three nodes with accounting, in a folder. `tests/slurm/run` isolates it."""

import pwd
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

_SLURM = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=slurm
AuthInfo=socket={folder}/munge.socket,cred_expire=20
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
MailProg={folder}/mail
Prolog={folder}/prolog
EpilogSlurmctld={folder}/kernreg-epilog.sh
JobSubmitPlugins=lua
# When hundreds of jobs start on a node at once, the launch of some stalls.
SchedulerParameters=sched_interval=1,sched_min_interval=1000000,sched_max_job_start=8,\
batch_sched_delay=0,bf_interval=2,bf_max_job_start=2
DependencyParameters=kill_invalid_depend
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
MinJobAge=3600
MessageTimeout=60
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
KillWait=1
PrologFlags=Contain

# Containers seldom have cgroups, so memory is enforced by polling.
ProctrackType=proctrack/linuxproc
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=30
JobAcctGatherParams=OverMemoryKill

AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.socket

SlurmdParameters=config_overrides
NodeName=n1 Port=7001 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=400 RealMemory=400000
NodeName=n2 Port=7002 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=400 RealMemory=400000
NodeName=n3 Port=7003 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=1 RealMemory=4000
PartitionName=main Nodes=n1,n2 MaxTime=300 Default=YES
PartitionName=short Nodes=n1,n2 MaxTime=15 MaxMemPerNode=500
PartitionName=spare Nodes=n3 MaxTime=300 GraceTime=150
PartitionName=urgent Nodes=n3 MaxTime=300 PriorityTier=9
"""
_SLURMDBD = """
DbdHost=localhost
SlurmUser=slurm
AuthInfo=socket={folder}/munge.socket
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


def as_user(name):
    """The arguments with which `subprocess` drops root's rights."""
    return {"user": name, "group": pwd.getpwnam(name).pw_gid, "extra_groups": []} if name else {}


def run(*command, user=None, check=True, **options):
    """The finished command, which must succeed unless `check=False`."""
    done = subprocess.run(
        [str(word) for word in command],
        **{**as_user(user), "cwd": "/", "text": True, "capture_output": True, **options},
    )
    assert not (check and done.returncode), f"{command}: {done.stderr or done.stdout}"
    return done


def until(condition, seconds=300):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(1)
    return value


@contextmanager
def daemon(log, *command, user=None):
    """A process that is stopped, by its id, when the block ends."""
    with open(log, "ab") as file:
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdout=file, stderr=file, cwd="/", **as_user(user))
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def loopback():
    """Bring up the one interface that these tests may have."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "the daemons listen on every address: use tests/slurm/run"
    run("ip", "link", "set", "lo", "up")
    # getaddrinfo takes a machine that has only 127.0.0.1 for one without IPv4.
    run("ip", "address", "replace", "127.0.0.2/8", "dev", "lo")


@contextmanager
def cluster(folder):
    """Run the daemons, and point Slurm's commands at them. `folder` must hold what we install."""
    loopback()
    folder.chmod(0o755)
    for name, text in (("slurm.conf", _SLURM), ("slurmdbd.conf", _SLURMDBD)):
        (folder / name).write_text(text.format(folder=folder, host=socket.gethostname()))
    (folder / "slurm.conf").chmod(0o644)
    (folder / "slurmdbd.conf").chmod(0o600)
    for name, line in (
        ("mail", f'echo "$@" >> {folder}/mail.log'),
        ("prolog", f"if [ -e {folder}/slow-$SLURM_JOB_ID ]; then sleep 10; fi"),
    ):
        (folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / name).chmod(0o755)
    for path in (folder, folder / "slurmdbd.conf"):
        shutil.chown(path, "slurm")
    run("mount", "--bind", folder, "/etc/slurm")  # Snakemake drops SLURM_CONF
    database = ["--no-defaults", "--user=root", f"--datadir={folder}/database"]
    run("mariadb-install-db", *database, "--auth-root-authentication-method=normal")
    run("mungekey", "--create", f"--keyfile={folder}/munge.key")

    with ExitStack() as stack:
        stack.callback(run, "umount", "--lazy", "/etc/slurm")

        def start(name, *command, user=None):
            stack.enter_context(daemon(folder / f"{name}.log", *command, user=user))

        files = (
            ("key-file", "key"),
            ("socket", "socket"),
            ("pid-file", "pid"),
            ("seed-file", "seed"),
        )
        start("munge", "munged", "-F", "-f", *(f"--{a}={folder}/munge.{b}" for a, b in files))
        database += [f"--socket={folder}/database.socket", "--innodb-flush-log-at-trx-commit=0"]
        start("database", "mariadbd", *database)
        until((folder / "database.socket").exists)
        start("slurmdbd", "slurmdbd", "-D", user="slurm")
        until(lambda: run("sacctmgr", "show", "cluster", check=False).returncode == 0)
        start("slurmctld", "slurmctld", "-D", user="slurm")
        for node in ("n1", "n2", "n3"):
            start(node, "slurmd", "-D", "-N", node)
        until(
            lambda: run("sinfo", "-hN", "-pmain,spare", "-o%t", check=False).stdout == "idle\n" * 3
        )
        yield
