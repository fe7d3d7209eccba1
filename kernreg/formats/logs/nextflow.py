"""Nextflow's trace file, raw or readable."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from kernreg.common.errors import InputError
from kernreg.common.text import column_key
from kernreg.formats.cells.arrays import among, first_known, floats, positive
from kernreg.formats.cells.dates import times
from kernreg.formats.cells.numbers import numbers, parse_numbers
from kernreg.formats.cells.quantities import durations, sizes
from kernreg.formats.cells.sheet import Cells, Sheet, Skipped
from kernreg.formats.cells.text import words
from kernreg.formats.containers.record_sheet import record_sheet
from kernreg.formats.containers.source import Source
from kernreg.formats.logs.job_columns import (
    log_frame,
    plain_digits,
    states,
    text_or_null,
    virtual_where,
    with_state,
)
from kernreg.jobs.states import UNFINISHED_STATES

_MISSING = ("", "-")
_MILLISECOND = 1e-3
# 128 plus the signal: SIGKILL from the kernel, and SIGUSR2, a scheduler's notice of the time limit.
_KILLED, _OUT_OF_TIME = 137, 140
_OF_MANY_LINES = ("script", "env")
_SHAPES = {"task_id": r"\d+", "hash": r"\w\w/\w+|-", "status": "[A-Z]+", "attempt": r"\d+"}


def is_trace(header: Sequence[str]) -> bool:
    """Whether these are the fields of a trace."""
    keys = set(map(column_key, header))
    measures, names = {"realtime", "peakrss", "%cpu"}, {"taskid", "nativeid", "hash", "process"}
    is_task = bool(keys & names) or {"name", "status"} <= keys
    return is_task and "runtime" not in keys and bool(keys & measures or "nativeid" in keys)


def sheet_with_scripts(source: Source) -> Sheet | None:
    """The trace, if it has fields whose line breaks and tabs Nextflow does not escape."""
    top = source.head.partition("\n")[0]
    separator = max("\t,;|", key=top.count)
    header = top.split(separator)
    free = [at for at, name in enumerate(header) if name in _OF_MANY_LINES]
    if not (free and is_trace(header)):
        return None
    before, after = header[: free[0]], header[free[-1] + 1 :]
    if not _SHAPES.keys() & before:
        raise InputError(
            f"{source.name}: a task's {header[free[0]]} spans lines, and nothing tells where the "
            "next task begins; put task_id first in trace.fields"
        )
    mark = re.escape(separator)
    start = re.compile("".join(f"(?:{_SHAPES.get(n, f'[^{mark}]*')}){mark}" for n in before))
    tasks: list[tuple[int, list[str]]] = []
    for number, line in source.lines():
        if start.match(line):
            tasks.append((number, []))
        if tasks and line != top:
            tasks[-1][1].append(line)
    skipped, rows = Skipped(source.name), []
    for number, lines in tasks:
        cells = "\n".join(lines).rstrip().split(separator)
        if len(cells) < len(header) - (not after):
            skipped.add(number, "it has too few fields")
            continue
        # What lies between a script and an environment is known only if neither has a separator.
        middle = zip(header, cells, strict=True) if len(cells) == len(header) else ()
        ends = *zip(before, cells, strict=False), *zip(after[::-1], cells[::-1], strict=False)
        rows.append((number, {n: v for n, v in (*middle, *ends) if n not in _OF_MANY_LINES}))
        skipped.kept += 1
    skipped.report()
    return record_sheet(source.name, rows)


def read_trace(sheet: Sheet) -> pd.DataFrame:
    """One row for each task. `duration` includes the queue, so the run time is `realtime`."""
    cells = Cells.of(sheet)
    state = states(cells.use("status"))
    name = text_or_null(cells, "process", "name", missing=_MISSING)
    runtime = durations(cells.use("realtime"), unit=_MILLISECOND)
    runtime[(runtime == 0) & among(state, (*UNFINISHED_STATES, "cancelled"))] = np.nan
    time_limit = durations(cells.use("time"), unit=_MILLISECOND)
    # A scheduler that sizes tasks itself records the limit that it set beside the process's own.
    own, adapted = sizes(cells.use("memory")), positive(sizes(cells.use("memory_adapted")))
    # Nextflow itself records no input size, but a tag can carry one.
    tag = pc.extract_regex(cells.peek("tag", "name").values, r"\binput_size=(?P<n>\d{1,18})\b")
    fields = {"submit": "submit", "start": "start", "end": "complete"}
    columns = {
        "job_id": plain_digits(text_or_null(cells, "task_id", missing=_MISSING)),
        "name": pc.replace_substring_regex(name, r"(?s) \(.*\)$", ""),  # without the tag
        "queue": text_or_null(cells, "queue", missing=_MISSING),
        "state": _with_kills(cells, state, runtime >= time_limit),
        **times({ours: cells.use(theirs) for ours, theirs in fields.items()}),
        "runtime": runtime,
        "cpu_time": runtime * positive(numbers(cells.use("%cpu"))) / 100,
        "requested_time": time_limit,
        "requested_memory": first_known(adapted, own),
        "cpus": numbers(cells.use("cpus")),
        "memory": sizes(cells.use("peak_rss")),
        **({} if cells.peek("peak_rss") else virtual_where(sizes(cells.use("peak_vmem")))),
        "file_size": first_known(sizes(cells.use("input_size")), floats(pc.struct_field(tag, 0))),
        "attempt": numbers(cells.use("attempt")),
        "gpus": numbers(cells.use("accelerator")),
        "asked_memory": np.where(adapted > 0, own, np.nan),
        "record_id": words(cells.peek("hash")),  # a resumed run numbers its cached tasks anew
    }
    jobs = log_frame(cells, columns)
    jobs.attrs["workflow"] = True
    return jobs


def _with_kills(cells: Cells, state: Any, used_all_time: Any) -> Any:
    """A trace says only FAILED, and a request rises only if it is known to have been too small."""
    code = parse_numbers(cells.peek("exit")).values
    failed = among(state, ["failed"])
    state = with_state(state, failed & (code == _KILLED), "out_of_memory")
    return with_state(state, failed & (used_all_time | (code == _OUT_OF_TIME)), "timeout")
