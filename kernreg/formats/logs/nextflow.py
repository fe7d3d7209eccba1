"""Nextflow's trace file, raw or readable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from kernreg.common.text import column_key
from kernreg.formats.cells.arrays import among
from kernreg.formats.cells.dates import times
from kernreg.formats.cells.numbers import numbers, parse_numbers
from kernreg.formats.cells.quantities import durations, sizes
from kernreg.formats.cells.sheet import Cells, Sheet
from kernreg.formats.cells.text import words
from kernreg.formats.logs.job_columns import (
    log_frame,
    read_or_nan,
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
_OPTIONAL = (
    ("file_size", "input_size", sizes),
    ("attempt", "attempt", numbers),
    ("gpus", "accelerator", numbers),
)


def is_trace(header: Sequence[str]) -> bool:
    """Whether these are the fields of a trace."""
    keys = set(map(column_key, header))
    measures, names = {"realtime", "peakrss", "%cpu"}, {"taskid", "nativeid", "hash", "process"}
    is_task = bool(keys & names) or {"name", "status"} <= keys
    return is_task and "runtime" not in keys and bool(keys & measures or "nativeid" in keys)


def read_trace(sheet: Sheet) -> pd.DataFrame:
    """One row for each task. `duration` includes the queue, so the run time is `realtime`."""
    cells = Cells.of(sheet, sheet.header, sheet.batches(sheet.header))
    status = cells.use("status")
    state = text_or_null(cells) if status is None else states(status)
    name = text_or_null(cells, "process", "name", missing=_MISSING)
    runtime = read_or_nan(cells, durations, "realtime", unit=_MILLISECOND)
    runtime[(runtime == 0) & among(state, (*UNFINISHED_STATES, "cancelled"))] = np.nan
    fields = {"submit": "submit", "start": "start", "end": "complete"}
    columns = {
        "job_id": text_or_null(cells, "task_id", missing=_MISSING),
        "name": pc.replace_substring_regex(name, r"(?s) \(.*\)$", ""),  # without the tag
        "queue": text_or_null(cells, "queue", missing=_MISSING),
        "state": state,
        **times({ours: cells.use(theirs) for ours, theirs in fields.items()}),
        "runtime": runtime,
        "cpu_time": runtime * read_or_nan(cells, numbers, "%cpu") / 100,
        "requested_time": read_or_nan(cells, durations, "time", unit=_MILLISECOND),
        "requested_memory": read_or_nan(cells, sizes, "memory"),
        "cpus": read_or_nan(cells, numbers, "cpus"),
    }
    if cells.peek("peak_rss"):
        columns["memory"] = read_or_nan(cells, sizes, "peak_rss")
    else:
        columns |= virtual_where(read_or_nan(cells, sizes, "peak_vmem"))
    for ours, theirs, parse in _OPTIONAL:
        if cells.peek(theirs):
            columns[ours] = read_or_nan(cells, parse, theirs)
    # Nextflow itself records no input size, but a tag can carry one.
    if "file_size" not in columns and (tags := cells.peek("tag") or cells.peek("name")):
        tagged = pc.extract_regex(tags.values, r"\binput_size=(?P<bytes>\d{1,18})\b")
        if tagged.null_count < len(tagged):
            size = pc.cast(pc.struct_field(tagged, "bytes"), "float64")
            columns["file_size"] = size.to_numpy(zero_copy_only=False)
    # A scheduler that sizes tasks itself records the limit that it set beside the process's own.
    if not np.isnan(adapted := read_or_nan(cells, sizes, "memory_adapted")).all():
        columns["asked_memory"] = np.where(adapted > 0, columns["requested_memory"], np.nan)
        columns["requested_memory"] = np.where(adapted > 0, adapted, columns["requested_memory"])
    if task_hash := cells.peek("hash"):  # a resumed run numbers its cached tasks anew
        columns["record_id"] = words(task_hash)
    columns["state"] = _with_kills(cells, state, runtime >= columns["requested_time"])
    jobs = log_frame(cells, columns)
    jobs.attrs["workflow"] = True
    return jobs


def _with_kills(cells: Cells, state: Any, used_all_time: Any) -> Any:
    """A trace says only FAILED, and a request rises only if it is known to have been too small."""
    column = cells.peek("exit")
    code = np.full(cells.rows, np.nan) if column is None else parse_numbers(column).values
    failed = among(state, ["failed"])
    state = with_state(state, failed & (code == _KILLED), "out_of_memory")
    return with_state(state, failed & (used_all_time | (code == _OUT_OF_TIME)), "timeout")
