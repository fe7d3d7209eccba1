"""Compiling in several processes: Numba compiles one kernel at a time in each."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numba.core import event

from kernreg.compute.cache import writable_folder
from kernreg.compute.jit import compiled


@contextmanager
def compiling_beside(module: str, arguments: Sequence[Sequence[str]]) -> Iterator[None]:
    """If the block has to compile, run `python -m module` beside it, once for each `arguments`.

    Those processes fill the disk cache, and the end of the block waits for them. If one fails,
    its kernels are compiled when they are first called, as they would have been anyway.
    """
    helpers = _Helpers([[sys.executable, "-P", "-m", module, *some] for some in arguments])
    try:
        with event.install_listener("numba:compile", helpers):
            _first_kernel()  # on an empty cache, the others start before the block's imports
            yield
        for process in helpers.running:
            process.wait()
    finally:
        for process in helpers.running:
            process.kill()
            process.wait()


@compiled
def _first_kernel() -> None:
    pass


class _Helpers(event.Listener):
    def __init__(self, commands: list[list[str]]) -> None:
        self._waiting = [] if getattr(sys, "frozen", False) else commands
        self.running: list[subprocess.Popen[bytes]] = []

    def on_start(self, _: Any) -> None:
        commands, self._waiting = self._waiting, []
        if not commands or not writable_folder():
            return
        paths = str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        silent: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        for command in commands:
            with suppress(OSError):
                self.running.append(subprocess.Popen(command, env=environment, **silent))

    def on_end(self, _: Any) -> None:
        pass
