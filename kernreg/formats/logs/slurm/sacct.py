"""Slurm's jobs, as `sacct` or `squeue` lists them."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from kernreg.common.errors import warn
from kernreg.common.text import counted
from kernreg.common.units import MIB, MINUTE
from kernreg.compute.threads import run_chunks
from kernreg.formats.cells.arrays import Floats, among, first_known, floats, matches, positive
from kernreg.formats.cells.dates import times
from kernreg.formats.cells.numbers import parse_cells
from kernreg.formats.cells.quantities import sizes_of
from kernreg.formats.cells.sheet import Cells, Column, Sheet
from kernreg.formats.cells.shortcuts import last_bytes
from kernreg.formats.cells.text import as_text, words
from kernreg.formats.logs.job_columns import log_frame, states, text_or_null, with_state
from kernreg.formats.logs.slurm.altered import check_times
from kernreg.formats.logs.slurm.amounts import counts, gpus_in, or_resource, seconds
from kernreg.formats.logs.slurm.attempts import ENDING, endings
from kernreg.formats.logs.slurm.memory import memory_columns, read_usage
from kernreg.formats.logs.slurm.steps import Steps, split_steps
from kernreg.formats.logs.slurm.timeline import Timeline
from kernreg.jobs.schema import COLUMNS

_PER_CPU_FLAG = 2**31 * MIB
# Names in capitals are squeue's.
_CPUS = ("AllocCPUS", "NCPUS", "ReqCPUS", "CPUS")
_NODES = ("NNodes", "AllocNodes", "ReqNodes", "NODES")
_RESOURCES = ("AllocTRES", "ReqTRES", "TRES_ALLOC")
_LABELS = {
    "job_id": ("JobID", "JobIDRaw"),
    "user": ("User", "UID"),
    "group": ("Group", "Account"),
    "name": ("JobName", "NAME"),
    "queue": ("Partition",),
    "cluster": ("Cluster",),
}


def read_sacct(sheet: Sheet) -> pd.DataFrame:
    """A row for each record, with the memory of its steps added up. `whole_jobs` makes jobs."""
    cells, steps = split_steps(sheet)
    check_times(cells)
    parts = (_times_and_state, _usage, _allocation, _labels, _limit_and_cpu_time)
    columns: dict[str, Any] = {}
    for part in run_chunks(lambda read: read(cells, steps), parts, cells.threads):
        columns |= part
    if usage := columns.pop("usage"):
        columns |= memory_columns(cells, steps, usage, columns["timeline"], columns)
    jobs = log_frame(cells, {name: columns[name] for name in COLUMNS if name in columns})
    if sheet.cut_line:  # the steps that are there need not include the job's largest
        cut = jobs["job_id"].isin(re.findall(r"(?<![\w.:-])(\d[\d_+]*)\.\w", sheet.cut_line))
        jobs.loc[cut, jobs.columns.intersection(["memory", "fullest_node_memory"])] = np.nan
    if count := np.count_nonzero(last_bytes(columns["job_id"]) == ord("+")):
        warn(f"{sheet.name}: {counted(count, 'job id')} cut short; export with --parsable2")
    jobs[ENDING] = endings(cells.peek("State", "ST"))
    return jobs


def _usage(cells: Cells, steps: Steps) -> dict[str, Any]:
    return {"usage": read_usage(cells, steps)}


def _labels(cells: Cells, _: Steps) -> dict[str, Any]:
    return {
        ours: text_or_null(cells, *fields)
        for ours, fields in _LABELS.items()
        if ours == "job_id" or cells.peek(*fields)
    }


def _times_and_state(cells: Cells, steps: Steps) -> dict[str, Any]:
    found = {"submit": cells.use("Submit", "SUBMIT_TIME"), "end": cells.use("End")}
    found["start"] = cells.use("Start", "START_TIME")
    found |= {f"step {name}": steps.launches.peek(name) for name in ("start", "end")}
    moments = times(found)
    of_steps = {n: moments.pop(f"step {n}") for n in ("start", "end") if f"step {n}" in moments}
    field = "TIME" if cells.peek("TIME") and not cells.peek("Elapsed", "ElapsedRaw") else "Elapsed"
    elapsed = seconds(cells, field) if cells.peek(field, "ElapsedRaw") else _between(cells, moments)
    state = _state(cells, steps, moments, elapsed)
    if cells.peek("START_TIME"):  # for a pending job, this is the scheduler's guess
        moments["start"][among(state, ["pending"])] = np.datetime64("NaT", "us")
    instant = np.flatnonzero(elapsed == 0)
    never_ran = among(state.filter(elapsed == 0), ["pending", "cancelled"])
    if "start" in moments:
        never_ran |= np.isnat(moments["start"][instant])
    elapsed[instant[never_ran]] = np.nan
    return {**moments, "state": state, "runtime": elapsed, "timeline": Timeline.of(steps, of_steps)}


def _between(cells: Cells, moments: dict[str, Any]) -> Floats:
    """Elapsed is right across suspensions and changes of the clocks; End minus Start is not."""
    if "start" not in moments or "end" not in moments:
        return np.full(cells.rows, np.nan)
    elapsed: Floats = (moments["end"] - moments["start"]) / np.timedelta64(1, "s")
    if (backwards := elapsed < 0).any():
        elapsed[backwards] = np.nan
        warn(
            f"{cells.sheet.name}: End is before Start in {counted(backwards.sum(), 'job')}, "
            "as when the clocks go back, so the run time is unknown; export Elapsed too"
        )
    return elapsed


def _state(cells: Cells, steps: Steps, moments: dict[str, Any], runtime: Floats) -> Any:
    if column := cells.use("State", "ST"):
        state = states(column)
    else:
        state = text_or_null(cells)
        if code := cells.peek("ExitCode"):
            state = with_state(state, matches(code.values, "[1-9]"), "failed")
        if cells.peek("MIN_MEMORY", "TIME", "NODELIST(REASON)"):  # squeue lists unfinished jobs
            state = with_state(with_state(state, runtime > 0, "running"), ~(runtime > 0), "pending")
        if "end" in moments:
            state = with_state(state, np.isnat(moments["end"]), "running")
            if "start" in moments:
                never_ran = np.isnat(moments["start"]) & ~(runtime > 0)
                state = with_state(state, never_ran, "cancelled")
                state = with_state(state, never_ran & np.isnat(moments["end"]), "pending")
    if steps.out_of_memory.any():  # when the kill hits a step, the job only fails, or goes on
        hit = steps.out_of_memory & among(state, ["failed", "completed"])
        state = with_state(state, hit, "out_of_memory")
    return state


def _limit_and_cpu_time(cells: Cells, _: Steps) -> dict[str, Any]:
    columns = {}
    if cells.peek("Timelimit", "TimelimitRaw"):
        columns["requested_time"] = seconds(cells, "Timelimit", MINUTE)  # as for sbatch
    if asked := _asked(cells, "asked_time", r"\d+"):
        columns["asked_time"] = own = floats(asked.values)
        # A limit that is raised as needed kills only at the user's own, and calibrates nothing.
        if raised := _asked(cells, "set_time", r"\d+"):
            limits = columns.get("requested_time", own)
            columns["requested_time"] = np.where(floats(raised.values) > 0, own, limits)
    # TotalCPU sums the steps, and is 0 when nothing was measured. CPUTime is no usage.
    if cells.peek("TotalCPU"):
        columns["cpu_time"] = positive(seconds(cells, "TotalCPU"))
    elif cells.peek("UserCPU"):
        system = np.nan_to_num(seconds(cells, "SystemCPU"))
        columns["cpu_time"] = positive(seconds(cells, "UserCPU") + system)
    if cells.peek("Restarts"):
        columns["attempt"] = np.nan_to_num(counts(cells, "Restarts")) + 1
    return columns


def _allocation(cells: Cells, _: Steps) -> dict[str, Any]:
    if not cells.peek(*_CPUS, *_NODES, *_RESOURCES, "ReqMem", "MIN_MEMORY", "AdminComment"):
        return {}
    cpus, nodes = _count(cells, "cpu", *_CPUS), _count(cells, "node", *_NODES)
    columns = {
        "cpus": cpus,
        "nodes": nodes,
        "requested_memory": _requested_memory(cells, cpus, nodes),
    }
    if asked := _asked(cells, "asked_memory", r"\d+M[nc]?"):
        columns["asked_memory"] = _for_whole_job(asked, cpus, nodes)[1]
    if script := _asked(cells, "script", r"\w+"):
        columns["script"] = script.values
    if killed := _asked(cells, "killed_memory", r"\w+"):
        columns["retry_reason"] = pc.replace_substring_regex(killed.values, ".+", "out_of_memory")
    if cells.peek(*_RESOURCES):
        columns["gpus"] = first_known(*(gpus_in(cells.peek(name)) for name in _RESOURCES))
    return columns


def _count(cells: Cells, resource: str, *names: str) -> Floats:
    """What was allocated or, for a job that has not started, asked for."""
    there = [name for name in names if cells.peek(name)] or names[:1]
    found = first_known(*(counts(cells, name) for name in there))
    return or_resource(found, cells, _RESOURCES, resource)


def _asked(cells: Cells, key: str, pattern: str) -> Column | None:
    """Part of the user's own request, from the note that our submit hook leaves with a job."""
    for field in ("AdminComment", "Comment"):
        if column := cells.peek(field):
            note = rf"(?:^|\s)kernreg:(?:\S*,)?{key}=(?P<value>{pattern})(?:[,\s]|$)"
            found = pc.struct_field(pc.extract_regex(as_text(column.values), note), "value")
            if found.null_count < len(found):
                return column.holding(found)
    return None


def _requested_memory(cells: Cells, cpus: Floats, nodes: Floats) -> Floats:
    """What the job was given, which is more than it asked for where a core has two threads."""
    total = or_resource(np.full(cells.rows, np.nan), cells, ("AllocTRES",), "mem", MIB)
    if column := cells.use("ReqMem"):
        amount, asked = _for_whole_job(column, cpus, nodes)
        total = first_known(total, asked)
    total = or_resource(total, cells, ("ReqTRES", "TRES_ALLOC"), "mem", MIB)
    if column and (lost := np.isnan(total) & (amount > 0)).any():
        warn(
            f"{column.at(int(lost.argmax()))} is for each CPU or node, so the request of "
            f"{counted(lost.sum(), 'job')} is unknown; export AllocCPUS, ReqCPUS and NNodes"
        )
    if column := cells.use("MIN_MEMORY"):  # for each node, or for each CPU: squeue does not say
        total = first_known(total, _for_whole_job(column, cpus, nodes)[1] * np.fmax(nodes, 1))
    return total


def _for_whole_job(column: Column, cpus: Floats, nodes: Floats) -> tuple[Floats, Floats]:
    """Memory as written, and in all. It may end in `n` (for each node) or `c` (for each CPU)."""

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
    return amount, total
