"""Run a command as if nothing stood between it and the caller, and measure it."""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from kernreg.common.errors import InputError

_LAUNCHER = str(Path(__file__).with_name("launcher.py"))
_FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")
_POLL_INTERVAL = 0.05  # seconds between checks for a signal to forward
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class UnstartableError(OSError):
    """The command does not exist, or may not be executed."""


@dataclass(frozen=True)
class Usage:
    """How a command ended and what it used, in seconds and bytes."""

    exit_status: int  # minus the signal's number if one ended it
    runtime: float
    cpu_time: float
    memory: int


def run_measured(command: Sequence[str]) -> Usage:
    """Run `command` without a shell, on this process's streams, forwarding signals to it."""
    if os.name != "posix":
        raise InputError("recording a command needs Linux, macOS or another POSIX system")
    if not command or not command[0]:
        raise InputError("no command to run; give one after --")
    forwarded = {signal.Signals[name] for name in _FORWARDED}
    read_end, write_end = os.pipe()
    with _blocked(forwarded) as newly_blocked, open(read_end, "rb", buffering=0) as reports:
        unblock = ",".join(str(int(number)) for number in newly_blocked)
        arguments = [sys.executable, "-I", "-S", _LAUNCHER, str(write_end), unblock, *command]
        try:
            os.set_inheritable(write_end, True)
            # Descriptors stay open for the sake of `<(...)` arguments and make's job server.
            launcher = subprocess.Popen(arguments, close_fds=False)
        finally:
            os.close(write_end)
        with launcher:
            pid, tree = None, _TreeMemory()
            while True:
                if select.select([reports], [], [], _POLL_INTERVAL)[0]:
                    match reports.readline().decode().split():
                        case ["started", number]:
                            pid = int(number)
                        case ["unstartable", number]:
                            reason = os.strerror(int(number))
                            raise UnstartableError(int(number), reason, command[0])
                        case ["ended", status, wall, cpu, largest_process]:
                            memory = max(int(largest_process) * _MAXRSS_UNIT, tree.peak)
                            exit_status = os.waitstatus_to_exitcode(int(status))
                            return Usage(exit_status, float(wall), float(cpu), memory)
                        case _:
                            raise OSError(f"the process that measured {command[0]} was killed")
                elif pid is not None:
                    _forward_pending(forwarded, pid)
                    tree.sample(pid)


@contextmanager
def _blocked(signals: set[signal.Signals]) -> Iterator[set[signal.Signals]]:
    """Hold `signals` back, and yield those of them that were not held already."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield signals - before
    finally:
        # A Ctrl-C that has just ended the command must not end us before its row is written.
        for late in (signals - before) & signal.sigpending():
            signal.sigwait([late])
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _forward_pending(signals: set[signal.Signals], pid: int) -> None:
    for number in signals & signal.sigpending():
        if hasattr(signal, "sigwaitinfo"):
            from_terminal = signal.sigwaitinfo([number]).si_pid == 0
        else:
            signal.sigwait([number])
            from_terminal = os.isatty(0)
        # A terminal sends Ctrl-C to the command as well, and many take a second one as "abort".
        if not (from_terminal and number in (signal.SIGINT, signal.SIGQUIT)):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)


class _TreeMemory:
    """The peak memory of a command's processes together; the kernel keeps only the largest's."""

    def __init__(self) -> None:
        self.peak = 0
        self._next_sample = 0.0

    def sample(self, pid: int) -> None:
        """Measure the process and its descendants, unless that was done just now."""
        if time.monotonic() < self._next_sample:
            return
        cpu_before = time.thread_time()
        with suppress(psutil.Error):
            command = psutil.Process(pid)
            if children := command.children(recursive=True):
                self.peak = max(self.peak, sum(map(_proportional_memory, [command, *children])))
        # Sampling walks page tables, so it is spaced to cost about 1% of a core.
        self._next_sample = time.monotonic() + 100 * (time.thread_time() - cpu_before)


def _proportional_memory(process: psutil.Process) -> int:
    """Resident bytes, with pages that several processes share divided among them."""
    with suppress(psutil.Error):
        memory = process.memory_full_info()
        return int(getattr(memory, "pss", memory.uss))
    return 0
