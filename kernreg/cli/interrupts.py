"""Ctrl-C and SIGTERM end the program within a second, whatever it is doing.

Python runs a signal handler only between its own instructions, which a compiler pass or a long
library call can put off for seconds, and LLVM's callbacks swallow the exception. So a second
thread hears of the signal too, and ends the process if it has not unwound by itself.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kernreg.common.files import discard_drafts

_GRACE = 0.4  # seconds
_STOPS = (signal.SIGINT, signal.SIGTERM)
_CLEAR_LINE_AND_SHOW_CURSOR = b"\r\x1b[2K\x1b[?25h"


@contextmanager
def ending_promptly() -> Iterator[None]:
    """For the rest of the process. It exits with 128 plus the number of the signal."""
    received: list[int] = []

    def unwind(number: int, _: Any) -> None:
        received.append(number)
        sys.unraisablehook = lambda _: None
        raise KeyboardInterrupt

    if os.name == "posix" and threading.current_thread() is threading.main_thread():
        _start_watchdog()
        for number in _STOPS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, unwind)
    try:
        yield
    finally:
        if received:  # also if a library has turned the interruption into an error of its own
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError):
                    stream.flush()
            os._exit(128 + received[0])  # all has unwound, and unloading the libraries is slow


def _start_watchdog() -> None:
    listen, tell = os.pipe()
    os.set_blocking(tell, False)
    signal.set_wakeup_fd(tell, warn_on_full_buffer=False)
    # The thread inherits this mask. It must take no signal that `record` holds back to forward.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    with suppress(RuntimeError):  # at a process limit
        threading.Thread(target=_watch, args=(listen,), name="kernreg", daemon=True).start()
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _watch(listen: int) -> None:
    while (number := os.read(listen, 1)[0]) not in _STOPS:
        pass
    time.sleep(_GRACE)
    discard_drafts()
    with suppress(OSError):
        if os.isatty(2):
            os.write(2, _CLEAR_LINE_AND_SHOW_CURSOR)
    os._exit(128 + number)
