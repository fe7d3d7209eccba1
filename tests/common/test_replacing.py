"""A kill, a full disk or a second writer loses nothing."""

import os
import select
import signal
import stat
import subprocess
import sys
import time

import pytest
from every_kind import batch_jobs
from hosting import KERNREG, PATIENCE, warm_cache

import kernreg
from kernreg.common import files

# Beyond this size a write fails, as on a full disk, or the system kills the writer on the spot.
WITH_LITTLE_ROOM = """
import resource, signal, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGXFSZ, signal.{})
from kernreg.cli.app import main
main()
"""
COMMANDS = [("fit", "log.csv", "-o", "model"), ("update", "model", "log.csv")]


@pytest.fixture
def model(tmp_path, monkeypatch):
    warm_cache()
    monkeypatch.chdir(tmp_path)
    batch_jobs(100, first=100).to_csv("log.csv", index=False)
    kernreg.JobPredictor().observe(batch_jobs(100)).save("model")
    return tmp_path / "model"


def with_little_room(reaction, command):
    program = [sys.executable, "-c", WITH_LITTLE_ROOM.format(reaction), *command]
    return subprocess.run(program, capture_output=True, text=True, timeout=PATIENCE)


def drafts(folder):
    return list(folder.glob(".*.tmp"))


@pytest.mark.parametrize("command", COMMANDS, ids=["fit", "update"])
def test_a_full_disk_leaves_the_old_model_and_no_litter(command, model):
    before = model.read_bytes()
    done = with_little_room("SIG_IGN", command)
    assert (done.returncode, done.stderr) == (2, "error: model: File too large\n")
    assert model.read_bytes() == before
    assert not drafts(model.parent)


@pytest.mark.parametrize("command", COMMANDS, ids=["fit", "update"])
def test_a_kill_while_writing_leaves_the_old_model_and_frees_the_lock(command, model, run_cli):
    before = model.read_bytes()
    assert with_little_room("SIG_DFL", command).returncode == -signal.SIGXFSZ
    [draft] = drafts(model.parent)
    assert model.read_bytes() == before

    assert run_cli("update", "model", "log.csv").exit_code == 0
    assert kernreg.load(model).summary()["jobs"] == 200
    assert draft.exists()  # it might be a live writer's
    os.utime(draft, (0, time.time() - 2 * 3600))
    run_cli("update", "model", "log.csv")
    assert not draft.exists()


def test_updates_at_once_lose_no_jobs(model):
    """Each reads its log from a pipe, so without a lock all would load the same old model."""
    command = [KERNREG, "update", model, "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    updates = [subprocess.Popen(command, text=True, **pipes) for _ in range(2)]
    [second], _, _ = select.select([update.stderr for update in updates], [], [], PATIENCE)
    assert "waiting for another kernreg" in second.readline()
    for number, update in enumerate(updates, 1):
        update.stdin.write(batch_jobs(50, first=100 * number).to_csv(index=False))
        update.stdin.close()
    assert [update.wait(PATIENCE) for update in updates] == [0, 0]
    assert kernreg.load(model).summary()["jobs"] == 200


def test_a_link_and_the_access_rights_are_kept(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o640)
    link.symlink_to(real)
    if os.geteuid() == 0:
        os.chown(real, 1234, 5678)
    before = real.stat()
    with files.replacing(link) as file:
        file.write(b"new")
    after = real.stat()
    assert link.is_symlink() and real.read_bytes() == b"new"
    assert (after.st_uid, after.st_gid, after.st_mode) == (before.st_uid, before.st_gid, 0o100640)


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with files.locked(pipe), files.replacing(pipe) as file:
        file.write(b"model")
    assert os.read(reader, 10) == b"model"
    os.close(reader)
    assert stat.S_ISFIFO(pipe.stat().st_mode) and list(tmp_path.iterdir()) == [pipe]


def test_whoever_may_write_in_the_folder_may_take_the_lock(tmp_path):
    tmp_path.chmod(0o770)
    with files.locked(tmp_path / "model"):
        assert stat.S_IMODE((tmp_path / ".model.lock").stat().st_mode) == 0o660


def test_the_longest_file_name_can_be_replaced(tmp_path):
    path = tmp_path / ("模" * 85)
    with files.locked(path), files.replacing(path) as file:
        file.write(b"new")
    assert path.read_bytes() == b"new"


def test_a_new_job_model_is_not_for_everyone_and_an_old_one_keeps_its_mode(tmp_path):
    path, before = tmp_path / "site.model", os.umask(0o022)
    try:
        kernreg.JobPredictor().save(path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
        path.chmod(0o644)
        kernreg.JobPredictor().save(path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o644
    finally:
        os.umask(before)
