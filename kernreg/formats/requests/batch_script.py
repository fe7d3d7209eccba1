"""The job that a Slurm batch script describes."""

import argparse
import getpass
import math
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from kernreg.common.errors import InputError
from kernreg.common.units import MIB, MINUTE, parse_duration, parse_size

_OPTIONS = (
    *("-J --job-name", "-p --partition", "-A --account", "-t --time", "-N --nodes", "-n --ntasks"),
    *("-c --cpus-per-task", "--ntasks-per-node", "--cpus-per-gpu"),
    *("--mem", "--mem-per-cpu", "--mem-per-gpu", "--gres", "-G --gpus", "--gpus-per-node"),
    "--gpus-per-task",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def is_batch_script(path: Path) -> bool:
    """Whether a file begins as a script does. A pipe is not looked at, as that would empty it."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"#!", b"#SBATCH"))


def read_batch_script(path: Path) -> dict[str, Any]:
    """The job as the user who runs this would submit it, in the columns of a job table.

    Memory that is asked for by the CPU or the GPU is also given as `memory_per_cpu` or
    `memory_per_gpu`, since `sbatch` refuses another form beside it.
    """
    parser = _Parser(add_help=False)
    for spellings in _OPTIONS:
        parser.add_argument(*spellings.split())
    try:
        words = list(_directives(path.read_text(encoding="utf-8-sig", errors="replace")))
        return _job(parser.parse_known_args(words)[0], path)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _directives(script: str) -> Iterator[str]:
    """sbatch reads them up to the first command."""
    for line in map(str.rstrip, script.splitlines()):
        if line.startswith("#SBATCH"):
            words = shlex.split(line.removeprefix("#SBATCH"), comments=True)
            if words[:1] in (["hetjob"], ["packjob"]):
                raise InputError(
                    "a heterogeneous job has several requests; use --set for each part"
                )
            yield from words
        elif line and not line.lstrip().startswith("#"):
            return


def _job(given: argparse.Namespace, path: Path) -> dict[str, Any]:
    nodes, tasks = _count(given.nodes), _count(given.ntasks)
    if per_node := _count(given.ntasks_per_node):
        nodes = nodes or math.ceil((tasks or per_node) / per_node)
        tasks = tasks or nodes * per_node
    tasks = tasks or nodes or 1
    nodes = nodes or (1 if tasks == 1 else None)
    on_node = _gpus(given.gpus_per_node) or _gpus(given.gres, prefix="gpu")
    gpus = _gpus(given.gpus) or on_node * (nodes or 1) or _gpus(given.gpus_per_task) * tasks
    cpus = gpus * (_count(given.cpus_per_gpu) or 0) or tasks * (_count(given.cpus_per_task) or 1)
    job = {
        "job_id": path.name,
        "user": getpass.getuser(),
        "group": given.account,
        "name": given.job_name or path.name,
        "queue": given.partition,
        "requested_time": _time(given.time),
        "cpus": cpus,
        "nodes": nodes,
        "tasks": tasks,
        "gpus": gpus,
    }
    if given.mem_per_cpu:
        job["memory_per_cpu"] = parse_size(given.mem_per_cpu, MIB)
    elif given.mem_per_gpu:
        job["memory_per_gpu"] = parse_size(given.mem_per_gpu, MIB)
    elif given.mem:
        job["requested_memory"] = parse_size(given.mem, MIB) * (nodes or 1)
    return job


def _count(text: str | None) -> int | None:
    """Of a range of nodes, the least, on which each is fullest."""
    if text is not None and not re.fullmatch(r"\d+([-,:]\d+)*", text):
        raise InputError(f"{text!r} is not a count")
    return None if text is None else int(re.split(r"\D", text)[0])


def _gpus(text: str | None, prefix: str = "") -> int:
    """From `2`, `a100:2`, `gpu` or `gpu:a100:2,scratch:10G`."""
    parts = [item.removeprefix("gres/").split(":") for item in (text or "").split(",") if item]
    return sum(int(p[-1]) if p[-1].isdigit() else 1 for p in parts if prefix in ("", p[0]))


def _time(text: str | None) -> float | None:
    """To sbatch, a bare number is minutes, 1:30 is 90 seconds, and 0 is no limit."""
    if text is None or text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return None
    if short := re.fullmatch(r"(\d+)(?::(\d+))?", text):
        return int(short[1]) * MINUTE + int(short[2] or 0)
    return parse_duration(text)
