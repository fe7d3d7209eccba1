"""Slurm's accounting records, as `sacct` lists them."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from kernreg.common.errors import warn
from kernreg.common.units import MIB
from kernreg.compute.threads import run_chunks
from kernreg.formats.cells.dates import times
from kernreg.formats.cells.numbers import parse_cells
from kernreg.formats.cells.quantities import durations, sizes, sizes_of
from kernreg.formats.cells.sheet import (
    Cells,
    Column,
    Floats,
    Sheet,
    among,
    counted,
    distinct,
    first_known,
    matches,
    positive,
)
from kernreg.formats.cells.shortcuts import first_bytes, last_bytes
from kernreg.formats.cells.text import as_text, words
from kernreg.formats.logs.job_columns import (
    log_frame,
    read_or_nan,
    states,
    text_or_null,
    virtual_where,
    with_state,
)
from kernreg.formats.logs.sacct_steps import Steps, last_attempts, split_steps
from kernreg.jobs.schema import COLUMNS

_PER_CPU_FLAG = 2**31 * MIB
_CPUS = ("AllocCPUS", "NCPUS", "ReqCPUS")
_NODES = ("NNodes", "AllocNodes", "ReqNodes")
_LABELS = {
    "job_id": ("JobID", "JobIDRaw"),
    "user": ("User", "UID"),
    "group": ("Group", "Account"),
    "name": ("JobName",),
    "queue": ("Partition",),
    "cluster": ("Cluster",),
}


def read_sacct(sheet: Sheet) -> pd.DataFrame:
    """One row for each job: its last attempt, with the peak memory of its steps."""
    cells, steps = split_steps(sheet)
    parts = (_times_and_state, _memory, _allocation, _labels, _limit_and_usage)
    columns: dict[str, Any] = {}
    for part in run_chunks(lambda read: read(cells, steps), parts, cells.threads):
        columns |= part
    jobs = log_frame(cells, {name: columns[name] for name in COLUMNS if name in columns})
    keep = last_attempts(jobs, columns["job_id"], sheet.name)
    return jobs if keep.all() else jobs[keep]


def _labels(cells: Cells, _: Steps) -> dict[str, Any]:
    return {
        ours: text_or_null(cells, *fields)
        for ours, fields in _LABELS.items()
        if ours == "job_id" or cells.peek(*fields)
    }


def _times_and_state(cells: Cells, steps: Steps) -> dict[str, Any]:
    moments = times({name: cells.use(name) for name in ("submit", "start", "end")})
    elapsed = _seconds(cells, "Elapsed", "ElapsedRaw")
    state = _state(cells, steps, moments, elapsed)
    return {**moments, "state": state, "runtime": _runtime(cells, elapsed, state, moments)}


def _limit_and_usage(cells: Cells, _: Steps) -> dict[str, Any]:
    columns = {}
    if cells.peek("Timelimit", "TimelimitRaw"):
        columns["requested_time"] = _seconds(cells, "Timelimit", "TimelimitRaw", raw_unit=60)
    if cells.peek("TotalCPU", "UserCPU"):
        columns["cpu_time"] = _cpu_time(cells)
    return columns


def _allocation(cells: Cells, _: Steps) -> dict[str, Any]:
    if not cells.peek(*_CPUS, *_NODES, "ReqMem", "AllocTRES", "ReqTRES"):
        return {}
    cpus, nodes = _count(cells, "cpu", *_CPUS), _count(cells, "node", *_NODES)
    requested = _requested_memory(cells, cpus, nodes)
    return {"cpus": cpus, "nodes": nodes, "requested_memory": requested}


def _seconds(cells: Cells, name: str, raw_name: str, raw_unit: float = 1) -> Floats:
    if cells.peek(raw_name):
        cells.use(name)
        return read_or_nan(cells, durations, raw_name, unit=raw_unit)
    # A bare time limit is in minutes, as for sbatch.
    return read_or_nan(cells, _clock, name, unit=raw_unit)


def _clock(column: Column, unit: float = 1) -> Floats:
    """The default listing has ten characters for a duration, so 14 days are `14-00:00:+`."""
    if column.is_text and (last_bytes(column.values) == ord("+")).any():
        whole = pc.replace_substring_regex(column.values, r"^(\d+-\d+:\d\d):?\d?\+$", r"\1:00")
        column = column.holding(whole)
    return durations(column, unit=unit, slurm=True)


def _state(cells: Cells, steps: Steps, moments: dict[str, Any], runtime: Floats) -> Any:
    if column := cells.use("State"):
        state = states(column)
    else:
        state = text_or_null(cells)
        if code := cells.peek("ExitCode"):
            state = with_state(state, matches(code.values, "[1-9]"), "failed")
        if "end" in moments:
            state = with_state(state, np.isnat(moments["end"]), "running")
            if "start" in moments:
                never_ran = np.isnat(moments["start"]) & ~(runtime > 0)
                state = with_state(state, never_ran, "cancelled")
                state = with_state(state, never_ran & np.isnat(moments["end"]), "pending")
    if (column := steps.cells.peek("State")) and steps.cells.rows:
        # When the kill hits a step, the job itself only fails.
        hit = np.zeros(cells.rows + 1, bool)
        hit[steps.job[first_bytes(as_text(column.values)) == ord("O")]] = True  # OUT_OF_MEMORY
        if hit.any():
            state = with_state(state, hit[:-1] & among(state, ["failed"]), "out_of_memory")
    return state


def _runtime(cells: Cells, elapsed: Floats, state: Any, moments: dict[str, Any]) -> Floats:
    """Elapsed is right across suspensions and changes of the clocks; End minus Start is not."""
    if not cells.peek("Elapsed", "ElapsedRaw") and "start" in moments and "end" in moments:
        elapsed = (moments["end"] - moments["start"]) / np.timedelta64(1, "s")
        if (backwards := elapsed < 0).any():
            elapsed[backwards] = np.nan
            warn(
                f"{cells.sheet.name}: End is before Start in {counted(backwards.sum(), 'job')}, "
                "as when the clocks go back, so the run time is unknown; export Elapsed too"
            )
    instant = np.flatnonzero(elapsed == 0)
    never_ran = among(state.filter(elapsed == 0), ["pending", "cancelled"])
    if "start" in moments:
        never_ran |= np.isnat(moments["start"][instant])
    elapsed[instant[never_ran]] = np.nan
    return elapsed


def _cpu_time(cells: Cells) -> Floats:
    """TotalCPU, which sums the steps and is 0 when nothing was measured. CPUTime is no usage."""
    if cells.peek("TotalCPU"):
        return positive(read_or_nan(cells, _clock, "TotalCPU"))
    user, system = (read_or_nan(cells, _clock, f) for f in ("UserCPU", "SystemCPU"))
    return positive(user + np.nan_to_num(system))


def _counts(column: Column) -> Floats:
    """Slurm writes 2048 as `2K`, and a pending job's nodes as a range."""

    def parser(words: Any) -> Floats:
        return sizes_of(pc.replace_substring_regex(words, r"^(\d+)-\d+$", r"\1"), column, 1)

    return positive(parse_cells(column, parser).checked("a count"))


def _count(cells: Cells, resource: str, *names: str) -> Floats:
    """What was allocated or, for a job that has not started, asked for."""
    choices = [read_or_nan(cells, _counts, name) for name in names if cells.peek(name)]
    counts = first_known(*choices) if choices else np.full(cells.rows, np.nan)
    return _or_resource(counts, cells, ("AllocTRES", "ReqTRES"), resource)


def _or_resource(
    amounts: Floats, cells: Cells, fields: tuple[str, ...], resource: str, unit: float = 1
) -> Floats:
    """Fill the unknown amounts from lists such as `cpu=8,mem=24000M,node=1`."""
    for field in fields:
        if (column := cells.peek(field)) and np.isnan(amounts).any():
            lists, codes = distinct(as_text(column.values))
            found = pc.extract_regex(lists, rf"(?:^|,){resource}=(?P<amount>[^,]+)")
            listed = sizes_of(pc.struct_field(found, "amount"), column, unit)
            amounts = first_known(amounts, positive(np.append(listed, np.nan)[codes]))
    return amounts


def _memory(cells: Cells, steps: Steps) -> dict[str, Any]:
    """MaxRSS is a step's largest task. Times the tasks, it is an upper bound on the step."""
    columns = {}
    tasks = own_tasks = np.ones(1)
    if cells.peek("NTasks", "NNodes"):  # a step has at least one task on each of its nodes
        tasks = read_or_nan(steps.cells, _counts, "NTasks", "NNodes")
    if cells.peek("NTasks"):
        own_tasks = read_or_nan(cells, _counts, "NTasks")
        columns["tasks"] = np.fmax(steps.largest(tasks), own_tasks)
    field = "MaxRSS" if cells.peek("MaxRSS", "TRESUsageInMax") else "MaxVMSize"
    if not cells.peek(field, "TRESUsageInMax"):
        return columns
    of_steps = read_or_nan(steps.cells, sizes, field)
    if not cells.peek(field):
        of_steps = _or_resource(of_steps, steps.cells, ("TRESUsageInMax",), "mem")
    own = read_or_nan(cells, sizes, field) * np.fmax(own_tasks, 1)
    peak = positive(np.fmax(steps.largest(of_steps * np.fmax(tasks, 1)), own))
    return columns | ({"memory": peak} if field == "MaxRSS" else virtual_where(peak))


def _requested_memory(cells: Cells, cpus: Floats, nodes: Floats) -> Floats:
    """Before Slurm 21.08, ReqMem ends in `n` (for each node) or `c` (for each CPU)."""
    lists = ("ReqTRES", "AllocTRES")
    column = cells.use("ReqMem")
    if column is None:
        return _or_resource(np.full(cells.rows, np.nan), cells, lists, "mem", MIB)

    def parser(words: Any) -> Floats:
        return sizes_of(pc.replace_substring_regex(words, "[nc?]$", ""), column, MIB)

    amount = parse_cells(column, parser).checked("a size such as 4G or 500Mc")
    ending = last_bytes(words(column, missing=("",)))
    flagged = amount >= _PER_CPU_FLAG
    amount[flagged] -= _PER_CPU_FLAG
    total = positive(amount).copy()
    per_cpu = flagged | (ending == ord("c"))
    np.multiply(total, cpus, out=total, where=per_cpu)
    np.multiply(total, nodes, out=total, where=(ending == ord("n")) & ~per_cpu & (cpus != 1))
    total = _or_resource(total, cells, lists, "mem", MIB)
    if (lost := np.isnan(total) & (amount > 0)).any():
        warn(
            f"{column.at(int(lost.argmax()))} is for each CPU or node, so the request of "
            f"{counted(lost.sum(), 'job')} is unknown; export AllocCPUS, ReqCPUS and NNodes"
        )
    return total
