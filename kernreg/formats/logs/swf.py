"""The Standard Workload Format of the Parallel Workloads Archive, version 2.2."""

import io
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kernreg.common.text import counted
from kernreg.formats.cells.arrays import TEXT, Floats, first_known, positive
from kernreg.formats.cells.plain import frame_of
from kernreg.formats.cells.sheet import Skipped
from kernreg.formats.cells.text import as_text
from kernreg.formats.containers.source import Source
from kernreg.formats.logs.job_columns import virtual_where
from kernreg.jobs.table import from_seconds

_FIELDS = (
    *("job", "submit", "wait", "run", "processors", "cpu", "used_kb", "requested_processors"),
    *("requested_time", "requested_kb", "status", "user", "group", "executable", "queue"),
    *("partition", "preceding_job", "think_time"),
)
_KEPT = ("requested_processors", "partition", "preceding_job", "think_time")
# By status. 2, 3 and 4 are parts of a checkpointed job: one to be continued, and the last.
_STATES = ("failed", "completed", "running", "completed", "failed", "cancelled")
_PARTIAL = (2, 3, 4)
_RECORD = re.compile(r"[ \t]*(-?\d+(\.\d*)?([ \t]+|$)){18}")
_COMMENT = re.compile(rb";[^\n]*")


def is_swf(head: str) -> bool:
    """Whether the first lines, comments apart, are 18 numbers."""
    lines = [line for line in head.split("\n", 1000)[:1000] if line.strip()]
    data = [line.partition(";")[0] for line in lines if not line.lstrip().startswith(";")][:20]
    if not data:
        return re.search(r"(?m)^;\s*(Version|UnixStartTime|Computer):", head) is not None
    fitting = [_RECORD.fullmatch(line) is not None for line in data]
    return any(fitting) if lines[0].lstrip().startswith(";") else fitting[0]


def read_swf(source: Source) -> pd.DataFrame:
    """One row for each job. Amounts for each processor become amounts for the job."""
    records = _whole_jobs(_records(source))
    records[~(records >= 0) | np.isinf(records)] = np.nan
    field = dict(zip(_FIELDS, np.ascontiguousarray(records.T), strict=True))
    zero = re.search(r"(?m)^\s*;\s*UnixStartTime:\s*(\d{1,11})", source.head)
    submit = field["submit"] + (int(zero[1]) if zero else 0)
    cpus = first_known(positive(field["processors"]), positive(field["requested_processors"]))
    asked = first_known(positive(field["requested_processors"]), cpus)
    memory = field["used_kb"] * 1024 * cpus
    virtual = re.search(r"(?m)^\s*;.{0,80}'mem_used'.{0,80}type=virtual", source.head)
    status = np.where(np.isin(field["status"], range(len(_STATES))), field["status"], np.nan)
    columns = {
        "job_id": _label(field["job"]),
        **{name: _label(field[name]) for name in ("user", "group")},
        "name": _label(field["executable"]),
        "queue": _label(field["queue"]),
        "state": pa.array(_STATES, TEXT).take(pa.array(status, from_pandas=True).cast(pa.int8())),
        "submit": from_seconds(submit),
        "start": from_seconds(submit + field["wait"]),
        "end": from_seconds(submit + field["wait"] + field["run"]),
        "runtime": field["run"],
        "cpu_time": field["cpu"] * cpus,
        "requested_time": field["requested_time"],
        **(virtual_where(memory) if virtual else {"memory": memory}),
        "requested_memory": field["requested_kb"] * 1024 * asked,
        "cpus": cpus,
        **{name: field[name] for name in _KEPT},
    }
    jobs = frame_of(columns, len(records))
    jobs.attrs["unlisted"] = _KEPT
    if machine := re.search(r"(?m)^\s*;\s*MaxProcs:\s*([1-9]\d{0,8})", source.head):
        jobs.attrs["processors"] = int(machine[1])
    return jobs


def _label(numbers: Floats) -> Any:
    return as_text(pa.chunked_array([numbers]))


def _records(source: Source) -> Floats:
    parts, skipped, first = [np.empty((0, len(_FIELDS)))], Skipped(source.name), 1
    for block in source.blocks():
        data = _COMMENT.sub(b"", block) if b";" in block else block
        if not data.isspace():
            try:
                part = np.loadtxt(io.StringIO(data.decode()), comments=None, ndmin=2)
                parts.append(part.reshape(len(part), len(_FIELDS)))
                skipped.kept += len(part)
            except ValueError:
                parts.append(_line_by_line(data.decode(), first, skipped))
        first += block.count(b"\n")
    skipped.report()
    return np.concatenate(parts)


def _line_by_line(text: str, first: int, skipped: Skipped) -> Floats:
    rows = []
    for number, line in enumerate(text.split("\n"), first):
        words = line.split()
        if _RECORD.fullmatch(line):
            rows.append([float(word) for word in words])
            skipped.kept += 1
        elif words:
            reason = f"{counted(len(words), 'field')} where SWF has {len(_FIELDS)}"
            skipped.add(number, "a field is not a number" if len(words) == len(_FIELDS) else reason)
    return np.array(rows).reshape(len(rows), len(_FIELDS))


def _whole_jobs(records: Floats) -> Floats:
    """The parts of a job follow a line for the whole job; where that is absent, add them up."""
    job, run, cpu, status = map(_FIELDS.index, ("job", "run", "cpu", "status"))
    partial = np.isin(records[:, status], _PARTIAL)
    if not partial.any():
        return records
    keep = ~partial
    first_part: dict[float, int] = {}
    for row in np.flatnonzero(partial & ~np.isin(records[:, job], records[keep, job])).tolist():
        first = first_part.setdefault(records[row, job], row)
        keep[first] = True
        if first != row:
            records[first, [run, cpu]] += np.maximum(records[row, [run, cpu]], 0)
            records[first, status] = records[row, status]
    return records[keep]
