import csv
import os
import pty
import resource
import signal
import subprocess
import sys

import pytest

from kernreg import read_jobs
from kernreg.jobs.table import default_features
from kernreg.machines.process import run_measured
from kernreg.machines.recording import RECORD_COLUMNS, record_run
from kernreg.machines.state import MACHINE_COLUMNS

MIB = 1 << 20
KERNREG = [sys.executable, "-c", "from kernreg.cli.app import main; main()"]


def python(code):
    return [sys.executable, "-I", "-S", "-c", code]


def recorder(table, command):
    return [*KERNREG, "record", "-o", str(table), "--", *command]


def rows(table):
    with open(table, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def table(tmp_path):
    return tmp_path / "runs.csv"


def test_streams_arguments_and_status_pass_through(table):
    code = "import sys; print(input(), sys.argv[1:]); print('oh', file=sys.stderr); sys.exit(7)"
    command = recorder(table, [*python(code), "$HOME; *", "--help"])
    done = subprocess.run(command, input="in\n", capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (7, "in ['$HOME; *', '--help']\n", "oh\n")
    [row] = rows(table)
    assert tuple(row) == RECORD_COLUMNS
    assert row["state"] == "failed"
    assert "HOME" not in table.read_text()
    assert os.listdir(table.parent) == [table.name]


def test_open_descriptors_pass_through(table):
    reading, writing = os.pipe()
    command = recorder(table, python(f"import os; os.write({writing}, b'ok')"))
    subprocess.run(command, pass_fds=[writing], check=True)
    os.close(writing)
    with open(reading, "rb") as pipe:
        assert pipe.read() == b"ok"


def test_recording_loads_no_heavy_library(table):
    command = recorder(table, ["true"])
    imports = subprocess.run([command[0], "-X", "importtime", *command[1:]], capture_output=True)
    assert b"psutil" in imports.stderr
    assert not any(name in imports.stderr for name in (b"pandas", b"numpy", b"numba"))


def test_wall_and_cpu_time_are_the_commands():
    usage = run_measured(
        python("import time\ntime.sleep(0.3)\nwhile time.process_time() < 0.1: pass")
    )
    assert usage.runtime >= 0.35
    assert 0.09 <= usage.cpu_time < 0.25


def test_peak_memory_is_not_inherited():
    ballast = b"\1" * (200 * MIB)
    assert run_measured(["true"]).memory < 12 * MIB < len(ballast)
    assert 64 * MIB < run_measured(python("b'1' * (64 << 20)")).memory < 90 * MIB


def test_peak_memory_adds_up_processes_that_run_together():
    code = "import os, time\nchild = os.fork()\nheld = b'1' * (64 << 20)\ntime.sleep(1.5)"
    assert 128 * MIB < run_measured(python(f"{code}\nchild and os.wait()")).memory < 160 * MIB


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signals_reach_the_command(table, number):
    code = (
        f"import signal, sys, time; signal.signal({int(number)}, lambda *_: sys.exit(42));"
        "print(flush=True); time.sleep(60)"
    )
    with subprocess.Popen(recorder(table, python(code)), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(30) == 42
    assert len(rows(table)) == 1


def test_ctrl_c_reaches_the_command_once(table):
    code = (
        "import signal, sys, time; seen = []; signal.signal(2, lambda *_: seen.append(1))\n"
        "print('ready', flush=True)\nwhile not seen: time.sleep(0.01)\n"
        "time.sleep(0.4); sys.exit(10 + len(seen))"
    )
    keyboard, terminal = pty.openpty()
    log_in = python("import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])")
    with subprocess.Popen([*log_in, *recorder(table, python(code))], stdin=terminal) as process:
        assert b"ready" in os.read(keyboard, 100)
        os.write(keyboard, b"\x03")
        assert process.wait(30) == 11
    os.close(keyboard)
    os.close(terminal)
    assert len(rows(table)) == 1


@pytest.mark.parametrize(
    ("number", "state"),
    [(signal.SIGTERM, "cancelled"), (signal.SIGKILL, "failed"), (signal.SIGPIPE, "failed")],
)
def test_the_recorder_ends_by_the_commands_signal(table, number, state):
    done = subprocess.run(recorder(table, ["sh", "-c", f"kill -{int(number)} $$"]))
    assert done.returncode == -number
    assert rows(table)[0]["state"] == state


def test_concurrent_recorders_lose_no_rows(table):
    code = (
        "import sys, pathlib; from kernreg.machines import recording\n"
        "print(flush=True); input()\n"
        "for n in range(200): recording._append(pathlib.Path(sys.argv[1]), {'job_id': n})"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", code, table], **pipes) for _ in range(4)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        os.write(writer.stdin.fileno(), b"\n")
    for writer in writers:
        writer.communicate()
    assert sorted(int(row["job_id"]) for row in rows(table)) == sorted([*range(200)] * 4)


def test_a_command_that_cannot_start_leaves_no_row(run_cli, table, tmp_path):
    missing = run_cli("record", "-o", table, "--", "no-such-program")
    assert missing.exit_code == 127
    assert "no-such-program" in missing.stderr
    assert run_cli("record", "-o", table, "--", tmp_path).exit_code == 126
    assert not table.exists()


@pytest.mark.parametrize("name", ["other.csv", "absent/runs.csv", "runs.parquet"])
def test_an_unusable_table_is_refused_before_the_run(run_cli, tmp_path, name):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    outcome = run_cli("record", "-o", tmp_path / name, "--", "touch", tmp_path / "ran")
    assert outcome.exit_code == 2
    assert name in outcome.stderr
    assert os.listdir(tmp_path) == ["other.csv"]
    assert (tmp_path / "other.csv").read_text() == "a,b\n1,2\n"


def test_rows_follow_the_header_of_an_edited_table(table):
    table.write_text(",".join(["note", *reversed(RECORD_COLUMNS)]), encoding="utf-8-sig")
    record_run(["true"], table, name='=1+1,"x"\n')
    [row] = rows(table)
    assert (row["note"], row["state"], row["name"]) == ("", "completed", '\'=1+1,"x"?')


def test_a_full_disk_leaves_the_table_whole(table):
    record_run(["true"], table)
    before = table.read_bytes()
    limit = (len(before) + 20, len(before) + 20)
    done = subprocess.run(
        recorder(table, ["true"]),
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    assert done.returncode == 2
    assert ",true,completed," in done.stderr
    assert table.read_bytes() == before


def test_the_table_is_a_job_table_whose_features_are_the_machines(table):
    usage = record_run(["true"], table)
    jobs = read_jobs(table)
    assert jobs["runtime"][0] == pytest.approx(usage.runtime, abs=1e-6)
    assert jobs["memory"][0] == usage.memory
    assert {"cores", "free_memory"} <= set(default_features(jobs)) <= {"name", *MACHINE_COLUMNS}
