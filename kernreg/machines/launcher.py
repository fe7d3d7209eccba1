"""Start one command and report what it used. Run as a script by `kernreg.machines.process`.

A process inherits the peak memory of the one that forked it, even across exec. This script runs
in a bare interpreter and imports only built-in modules, so that there is almost nothing to
inherit.

Arguments: the descriptor to report on, the signals to unblock (comma-separated), the command.
Reports, a line each: `started PID`, `unstartable ERRNO`, `ended STATUS WALL CPU MAXRSS`.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would load enum and its imports
import os
import sys
import time


def _exec(command: list[str], unblock: list[int], report: int) -> None:
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, unblock)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        os.write(report, f"unstartable {error.errno}\n".encode())
    finally:
        os._exit(127)


def _main() -> None:
    report = int(sys.argv[1])
    unblock = [int(number) for number in sys.argv[2].split(",") if number]
    os.set_inheritable(report, False)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)  # If ignored, the usage would be thrown away.
    os.get_exec_path()  # Its first call imports a module, which must not be timed.
    began = time.perf_counter()
    pid = os.fork()
    if pid == 0:
        _exec(sys.argv[3:], unblock, report)
    os.write(report, f"started {pid}\n".encode())
    _, status, usage = os.wait4(pid, 0)
    wall = time.perf_counter() - began
    cpu = usage.ru_utime + usage.ru_stime
    os.write(report, f"ended {status} {wall} {cpu} {usage.ru_maxrss}\n".encode())


if __name__ == "__main__":
    _main()
