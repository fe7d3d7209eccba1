"""Slurm's accounting records, as `sacct` lists them."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from kernreg.errors import warn
from kernreg.formats.cells import (
    Cells,
    Column,
    Floats,
    Sheet,
    among,
    counted,
    distinct,
    first_known,
    mask,
    matches,
    positive,
)
from kernreg.formats.dates import times
from kernreg.formats.job_columns import (
    log_frame,
    read_or_nan,
    states,
    text_or_null,
    virtual_where,
    with_state,
)
from kernreg.formats.limits import MIB
from kernreg.formats.numbers import parse_cells
from kernreg.formats.quantities import durations, sizes, sizes_of
from kernreg.formats.sacct_steps import Steps, last_attempts, split_steps
from kernreg.formats.text import relabel
from kernreg.jobs.table import FINAL_STATES, state_name

_PER_CPU_FLAG = 2**31 * MIB


def read_sacct(sheet: Sheet) -> pd.DataFrame:
    """One row for each job: its last attempt, with the peak memory of its steps."""
    cells, steps = split_steps(sheet)
    moments = times({name: cells.use(name) for name in ("submit", "start", "end")})
    cpus = _count(cells, "cpu", "AllocCPUS", "NCPUS", "ReqCPUS")
    nodes = _count(cells, "node", "NNodes", "AllocNodes", "ReqNodes")
    tasks = read_or_nan(steps.cells, _counts, "NTasks")
    own_tasks = read_or_nan(cells, _counts, "NTasks")
    runtime = _seconds(cells, "Elapsed", "ElapsedRaw")
    state = _state(cells, steps, moments, runtime)
    columns = {
        "job_id": text_or_null(cells, "JobID", "JobIDRaw"),
        "user": text_or_null(cells, "User", "UID"),
        "group": text_or_null(cells, "Group", "Account"),
        "name": text_or_null(cells, "JobName"),
        "queue": text_or_null(cells, "Partition"),
        "state": state,
        "submit": np.full(cells.rows, "NaT", "datetime64[us]"),
        **moments,
        "runtime": _runtime(cells, runtime, state, moments),
        "cpu_time": _cpu_time(cells),
        "requested_time": _seconds(cells, "Timelimit", "TimelimitRaw", raw_unit=60),
        **_memory(cells, steps, tasks, own_tasks),
        "requested_memory": _requested_memory(cells, cpus, nodes),
        "cpus": cpus,
        "nodes": nodes,
        "tasks": np.fmax(steps.largest(tasks), own_tasks),
    }
    if cells.peek("Cluster"):
        columns["cluster"] = text_or_null(cells, "Cluster")
    jobs = log_frame(cells, columns)
    _report_cut_ids(columns["job_id"], sheet)
    keep = last_attempts(jobs, among(state, FINAL_STATES))
    return jobs if keep.all() else jobs[keep]


def _report_cut_ids(ids: Any, sheet: Sheet) -> None:
    if count := mask(pc.ends_with(ids, "+")).sum():
        warn(f"{sheet.name}: {counted(count, 'job id')} cut short; export with --parsable2")


def _seconds(cells: Cells, name: str, raw_name: str, raw_unit: float = 1) -> Floats:
    if cells.peek(raw_name):
        cells.use(name)
        return read_or_nan(cells, durations, raw_name, unit=raw_unit)
    # A bare time limit is in minutes, as for sbatch.
    return read_or_nan(cells, durations, name, unit=raw_unit, slurm=True)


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
    if column := steps.cells.peek("State"):
        # When the kill hits a step, the job itself only fails.
        killed = among(relabel(column.values, state_name), ["out_of_memory"])
        if killed.any():
            hit = (steps.largest(killed.astype(float)) > 0) & among(state, ["failed"])
            state = with_state(state, hit, "out_of_memory")
    return state


def _runtime(cells: Cells, elapsed: Floats, state: Any, moments: dict[str, Any]) -> Floats:
    """Elapsed is right across suspensions and changes of the clocks; End minus Start is not."""
    if not cells.peek("Elapsed", "ElapsedRaw") and "start" in moments and "end" in moments:
        elapsed = (moments["end"] - moments["start"]) / np.timedelta64(1, "s")
        elapsed[elapsed < 0] = np.nan
    never_ran = among(state, ["pending", "cancelled"])
    if "start" in moments:
        never_ran |= np.isnat(moments["start"])
    return np.where(never_ran & (elapsed == 0), np.nan, elapsed)


def _cpu_time(cells: Cells) -> Floats:
    """TotalCPU, which sums the steps and is 0 when nothing was measured. CPUTime is no usage."""
    if cells.peek("TotalCPU") or not cells.peek("UserCPU"):
        return positive(read_or_nan(cells, durations, "TotalCPU", slurm=True))
    user, system = (read_or_nan(cells, durations, f, slurm=True) for f in ("UserCPU", "SystemCPU"))
    return positive(user + np.nan_to_num(system))


def _counts(column: Column) -> Floats:
    """Slurm writes 2048 as `2K`, and a pending job's nodes as a range."""

    def parser(words: Any) -> Floats:
        return sizes_of(pc.replace_substring_regex(words, r"^(\d+)-\d+$", r"\1"), column, 1)

    return positive(parse_cells(column, parser).checked("a count"))


def _count(cells: Cells, resource: str, *names: str) -> Floats:
    """What was allocated or, for a job that has not started, asked for."""
    counts = np.full(cells.rows, np.nan)
    for name in names:
        if cells.peek(name):
            counts = first_known(counts, read_or_nan(cells, _counts, name))
    for name in ("AllocTRES", "ReqTRES"):
        if np.isnan(counts).any():
            counts = first_known(counts, _resource(cells.peek(name), resource, cells.rows))
    return counts


def _resource(column: Column | None, resource: str, rows: int, unit: float = 1) -> Floats:
    """One amount from a list such as `cpu=8,mem=24000M,node=1`."""
    if column is None:
        return np.full(rows, np.nan)
    lists, codes = distinct(column.values)
    found = pc.extract_regex(lists, rf"(?:^|,){resource}=(?P<amount>[^,]+)")
    amounts = sizes_of(pc.struct_field(found, "amount"), column, unit)
    return positive(np.append(amounts, np.nan)[codes])


def _memory(cells: Cells, steps: Steps, tasks: Floats, own_tasks: Floats) -> dict[str, Any]:
    """MaxRSS is a step's largest task. Times the tasks, it is an upper bound on the step."""
    tasks = first_known(tasks, read_or_nan(steps.cells, _counts, "NNodes"), np.ones(len(tasks)))

    def peak(field: str) -> Floats:
        of_steps = read_or_nan(steps.cells, sizes, field)
        if field == "MaxRSS" and not cells.peek(field):
            of_steps = _resource(steps.cells.peek("TRESUsageInMax"), "mem", steps.cells.rows)
        own = read_or_nan(cells, sizes, field) * np.nan_to_num(own_tasks, nan=1)
        return positive(np.fmax(steps.largest(of_steps * tasks), own))

    resident = peak("MaxRSS")
    if cells.peek("MaxRSS", "TRESUsageInMax"):
        return {"memory": resident}
    return {"memory": resident} | virtual_where(peak("MaxVMSize"))


def _requested_memory(cells: Cells, cpus: Floats, nodes: Floats) -> Floats:
    """Before Slurm 21.08, ReqMem ends in `n` (for each node) or `c` (for each CPU)."""
    total = np.full(cells.rows, np.nan)
    if column := cells.use("ReqMem"):

        def parser(words: Any) -> Floats:
            return sizes_of(pc.replace_substring_regex(words, "[nc?]$", ""), column, MIB)

        amount = parse_cells(column, parser).checked("a size such as 4G or 500Mc")
        written = pc.ascii_trim_whitespace(column.values)
        flagged = amount >= _PER_CPU_FLAG
        amount = positive(np.where(flagged, amount - _PER_CPU_FLAG, amount))
        per_cpu = flagged | mask(pc.ends_with(written, "c"))
        total = amount * np.select([per_cpu, mask(pc.ends_with(written, "n"))], [cpus, nodes], 1)
    for name in ("ReqTRES", "AllocTRES"):
        if np.isnan(total).any():
            total = first_known(total, _resource(cells.peek(name), "mem", cells.rows, MIB))
    if column and (lost := np.isnan(total) & (amount > 0)).any():
        warn(
            f"{column.at(int(lost.argmax()))} is for each CPU or node, so the request of "
            f"{counted(lost.sum(), 'job')} is unknown; export AllocCPUS and NNodes too"
        )
    return total
