"""Progress and Ctrl-C in a real terminal."""

import os
import re
import select
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from every_kind import task_runs
from hosting import KERNREG, PATIENCE, warm_cache

pty = pytest.importorskip("pty")

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"

# Stuck, for an hour, in one library call and halfway through a file.
STUCK = """
import hashlib
from kernreg.cli.interrupts import ending_promptly
from kernreg.cli.output import progress_bar
from kernreg.common.files import replacing
with ending_promptly(), progress_bar(), replacing("model") as file:
    print("stuck", flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1, 256)
"""


class Terminal:
    def __init__(self, process, screen):
        self.process, self._screen, self.shown = process, screen, ""

    def read(self, until=None):
        with suppress(OSError):  # Linux's way to say that the program has ended
            while not (until and re.search(until, self.shown)):
                assert select.select([self._screen], [], [], PATIENCE)[0], "the program hangs"
                if not (more := os.read(self._screen, 65536)):
                    break
                self.shown += more.decode(errors="replace")
        assert not until or re.search(until, self.shown), self.shown[-2000:]

    def press_ctrl_c(self):
        os.write(self._screen, b"\x03")

    def assert_ends_cleanly(self, status):
        self.read()
        assert self.process.wait(PATIENCE) == status
        assert not re.search("Traceback|Exception|error", self.shown)
        assert self.shown.rfind(SHOW_CURSOR) > self.shown.rfind(HIDE_CURSOR)


@contextmanager
def terminal(*command, cwd, **environment):
    screen, line = pty.openpty()

    def log_in():
        os.login_tty(os.dup(line))
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background ignores it

    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"} | environment
    with subprocess.Popen(command, cwd=cwd, env=environment, preexec_fn=log_in) as process:
        os.close(line)
        try:
            yield Terminal(process, screen)
        finally:
            process.kill()
            os.close(screen)


@pytest.fixture
def folder(tmp_path):
    X, y = task_runs(20_000)
    X.assign(y=y).to_csv(tmp_path / "runs.csv", index=False)
    (tmp_path / "model").write_bytes(b"old")
    yield tmp_path
    assert (tmp_path / "model").read_bytes() == b"old"
    assert not list(tmp_path.glob(".*.tmp"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_call_that_would_never_return(number, folder):
    with terminal(sys.executable, "-c", STUCK, cwd=folder) as stuck:
        stuck.read(until=r"(?s)stuck.*Working.*Working")
        stuck.process.send_signal(number)
        stuck.assert_ends_cleanly(128 + number)


def test_ctrl_c_during_the_first_compilation(folder):
    command = (KERNREG, "fit", "runs.csv", "--target", "y", "-o", "model")
    with terminal(*command, cwd=folder, NUMBA_CACHE_DIR=str(folder / "cache")) as fit:
        fit.read(until="Compiling for this processor")
        fit.press_ctrl_c()
        fit.assert_ends_cleanly(130)


def test_a_long_fit_shows_the_time_left_and_stops_on_ctrl_c(folder):
    warm_cache()
    command = (KERNREG, "fit", "runs.csv", "--target", "y", "-o", "model", "--by", "size")
    with terminal(*command, cwd=folder) as fit:
        fit.read(until=r"Fitting groups.*\d%.*\d:\d\d:\d\d")
        fit.press_ctrl_c()
        fit.assert_ends_cleanly(130)
        assert "Compiling" not in fit.shown
