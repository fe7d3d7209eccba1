"""The state of this machine: what it is, and how busy it is right now."""

import platform
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from kernreg.common.units import parse_size
from kernreg.compute.threads import usable_cores

_CPU_COLUMNS = ("cpu_type", "cpu_frequency", "cores", "cache_size")
MACHINE_COLUMNS = (*_CPU_COLUMNS, "memory_size", "free_memory", "load")

_PROC = Path("/proc")
_SYS = Path("/sys")
_LOAD_WINDOW = 0.15  # seconds
_LOAD_STEP = 0.001


def machine_state() -> dict[str, str | float | None]:
    """Sample this machine, in about 0.15 s, with the columns that `kernreg record` writes.

    `cpu_type` is text, `cpu_frequency` is in Hz, and `cores` counts those that this process may
    use. `cache_size` (the largest cache), `memory_size` and `free_memory` are in bytes; the last
    two respect a container's or batch slot's limit. `load` is the mean number of other threads
    running or waiting to run, on the whole machine. What the machine does not expose is None.
    """
    values = (_cpu_type(), _cpu_frequency(), usable_cores(), _cache_size(), *_memory(), _load())
    return dict(zip(MACHINE_COLUMNS, values, strict=True))


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _field(text: str, name: str) -> str:
    """The value on the first line of the form `name value` or `name : value`."""
    found = re.search(rf"^{name}[ \t:]+(.*)", text, re.MULTILINE)
    return found[1] if found else ""


def _cpu_type() -> str | None:
    model = _field(_read(_PROC / "cpuinfo"), "model name") or platform.machine()
    return " ".join(model.split()) or None


def _cpu_frequency() -> int | None:
    with suppress(AttributeError, NotImplementedError, OSError, RuntimeError):
        if frequency := psutil.cpu_freq():
            # The clock of an idle core says little about the clock that a job will get.
            return round(frequency.max or frequency.current) * 10**6 or None
    return None


def _cache_size() -> int | None:
    sizes = [_read(path) for path in _SYS.glob("devices/system/cpu/cpu0/cache/index*/size")]
    return int(max(map(parse_size, filter(None, sizes)), default=0)) or None


def _memory() -> tuple[int | None, int | None]:
    """The size of the memory, and how much of it a new process could have without swapping."""
    try:
        memory = psutil.virtual_memory()
    except OSError:
        return None, None
    size, free = memory.total, memory.available
    for limit, used in _cgroup_memory():
        size = min(size, limit)
        free = min(free, max(limit - used, 0))
    return size, free


def _cgroup_memory() -> Iterator[tuple[int, int]]:
    """The limit and the use, reclaimable files aside, of each control group around us."""
    for line in _read(_PROC / "self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            root = _SYS / "fs/cgroup"
            names = ("memory.max", "memory.current", "inactive_file")
        elif "memory" in controllers.split(","):
            root = _SYS / "fs/cgroup/memory"
            names = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
        else:
            continue
        innermost = Path(group.lstrip("/"))
        for level in (innermost, *innermost.parents):
            limit, used = (_read(root / level / name) for name in names[:2])
            if limit.isdigit() and used.isdigit():
                reclaimable = _field(_read(root / level / "memory.stat"), names[2])
                yield int(limit), int(used) - int(reclaimable or 0)


def _load() -> float | None:
    """Average the length of the run queue over a short window.

    The load average lags by a minute, and CPU use stops at 100% however many threads wait, so
    neither tells what share of a core a job that starts now will get.
    """
    counts: list[int] = []
    deadline = time.monotonic() + _LOAD_WINDOW
    while time.monotonic() < deadline or not counts:
        fields = _read(_PROC / "loadavg").split()
        if len(fields) < 4:  # not Linux
            return round(psutil.getloadavg()[0], 3) if psutil.POSIX else None
        running = int(fields[3].partition("/")[0])
        if running == 0:  # This thread is running, so the figure is a sandbox's placeholder.
            return None
        counts.append(running - 1)
        time.sleep(_LOAD_STEP)
    return round(sum(counts) / len(counts), 3)
