"""The one thread driver.

Kernels are serial and release the GIL; threads live for one call. Numba's own parallel loops
abort when two host threads use them, or in a forked child, and a lasting pool dies in a fork.
"""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

from kernreg.common import progress
from kernreg.common.errors import InputError

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

_confined = ContextVar("kernreg_one_thread", default=False)


@contextmanager
def one_thread() -> Iterator[None]:
    """Start no threads from this one, whatever `n_jobs` says: a host has shared out the cores."""
    token = _confined.set(True)
    try:
        yield
    finally:
        _confined.reset(token)


def check_n_jobs(n_jobs: int | None) -> int | None:
    """None, or a whole number other than 0."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}")
    return n_jobs


def usable_cores(n_jobs: int | None = None) -> int:
    """Threads for `n_jobs`: None or -1 is every core that we may use, -2 all but one."""
    check_n_jobs(n_jobs)
    if _confined.get():
        return 1
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = min(allowed or 1, cpu_quota() or math.inf)
    return max(1, int(cores) + 1 + (n_jobs or -1))


@cache
def cpu_quota(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int | None:
    """The tightest CPU quota, in cores, of this process's control group and its ancestors.

    joblib's count misses a nested quota, such as a batch slot's, and importing it loads NumPy.
    """
    groups = [Path("/")]
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups += [Path(group), *Path(group).parents]
    quotas = []
    for group_path in groups:
        version_2, version_1 = (base / str(group_path).lstrip("/") for base in (root, root / "cpu"))
        for files in (
            [version_2 / "cpu.max"],
            [version_1 / "cpu.cfs_quota_us", version_1 / "cpu.cfs_period_us"],
        ):
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def spans(count: int, size: int) -> list[tuple[int, int]]:
    """Cut range(count) into (start, stop) pieces of `size`."""
    return [(start, min(start + size, count)) for start in range(0, count, size)]


def run_chunks(
    function: Callable[[Chunk], Result],
    chunks: Iterable[Chunk],
    n_jobs: int | None = None,
    stage: str | None = None,
) -> list[Result]:
    """`function` of every chunk, in order. Keep chunks short: Ctrl-C is seen between them."""
    work = list(chunks)
    if len(work) == 1:
        return [function(work[0])]
    results: list[Any] = [None] * len(work)
    waiting = list(reversed(range(len(work))))
    failures: list[BaseException] = []

    def drain() -> None:
        while not failures:
            try:
                position = waiting.pop()
            except IndexError:
                return
            if stage:
                progress.report(stage, position, len(work))
            results[position] = function(work[position])

    def assist() -> None:
        try:
            drain()
        except BaseException as error:
            failures.append(error)

    count = min(usable_cores(n_jobs), len(work))
    assistants: list[threading.Thread] = []
    try:
        for _ in range(count - 1):
            thread = threading.Thread(target=assist, name="kernreg")
            with suppress(RuntimeError):  # at a process limit, fewer threads give the same result
                thread.start()
                assistants.append(thread)
        drain()
    finally:
        waiting.clear()
        for thread in assistants:
            thread.join()
    if failures:
        raise failures[0]
    return results
