"""A real Slurm of two nodes with accounting, in a folder. `tests/slurm/run` isolates it."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

_SLURM = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
JobSubmitPlugins=lua
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
KillWait=1

# Containers seldom have cgroups, so memory is enforced by polling.
ProctrackType=proctrack/linuxproc
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=30
JobAcctGatherParams=OverMemoryKill

AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.socket

SlurmdParameters=config_overrides
NodeName=n1 Port=7001 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=64 RealMemory=64000
NodeName=n2 Port=7002 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=64 RealMemory=64000
PartitionName=main Nodes=ALL MaxTime=120 Default=YES
PartitionName=short Nodes=ALL MaxTime=15 MaxMemPerNode=500
"""
_SLURMDBD = """
DbdHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


def run(*command, user=None, **options):
    """The finished command, which must succeed unless `check=False`."""
    check = options.pop("check", True)
    done = subprocess.run(
        [str(word) for word in command],
        **{"user": user, "cwd": "/", "text": True, "capture_output": True, **options},
    )
    assert not (check and done.returncode), f"{command}: {done.stderr}"
    return done


def until(condition, seconds=90):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.5)
    return value


@contextmanager
def daemon(log, *command):
    """A process that is stopped, by its id, when the block ends."""
    with open(log, "ab") as file:
        process = subprocess.Popen([str(word) for word in command], stdout=file, stderr=file)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def cluster(folder):
    """Run the daemons, and point Slurm's commands at them. `folder` must hold job_submit.lua."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "Slurm listens on every address: start this with tests/slurm/run"
    run("ip", "link", "set", "lo", "up")
    # getaddrinfo takes a machine that has only 127.0.0.1 for one without IPv4.
    run("ip", "address", "replace", "127.0.0.2/8", "dev", "lo")
    folder.chmod(0o755)
    for name, text in (("slurm.conf", _SLURM), ("slurmdbd.conf", _SLURMDBD)):
        (folder / name).write_text(text.format(folder=folder, host=socket.gethostname()))
    (folder / "slurm.conf").chmod(0o644)
    (folder / "slurmdbd.conf").chmod(0o600)
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    database = ["--no-defaults", "--user=root", f"--datadir={folder}/database"]
    run("mariadb-install-db", *database, "--auth-root-authentication-method=normal")
    run("mungekey", "--create", f"--keyfile={folder}/munge.key")

    with ExitStack() as stack:

        def start(name, *command):
            stack.enter_context(daemon(folder / f"{name}.log", *command))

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
        start("slurmdbd", "slurmdbd", "-D")
        until(lambda: run("sacctmgr", "show", "cluster", check=False).returncode == 0)
        start("slurmctld", "slurmctld", "-D")
        for node in ("n1", "n2"):
            start(node, "slurmd", "-D", "-N", node)
        until(lambda: run("sinfo", "-hN", "-pmain", "-o%t", check=False).stdout == "idle\nidle\n")
        yield
