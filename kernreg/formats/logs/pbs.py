"""The accounting logs of PBS Professional, OpenPBS and Torque."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from kernreg.formats.cells.arrays import Floats, among, distinct, first_known, positive
from kernreg.formats.cells.numbers import numbers
from kernreg.formats.cells.quantities import durations, sizes
from kernreg.formats.cells.sheet import Cells, Sheet, Skipped
from kernreg.formats.cells.text import series
from kernreg.formats.containers.record_sheet import Record, record_sheet
from kernreg.formats.containers.source import Source
from kernreg.formats.logs.job_columns import log_frame, text_or_null, with_state
from kernreg.formats.logs.polling import is_at_limit, is_unsampled, trusted_memory
from kernreg.jobs.table import from_seconds

_RECORD = re.compile(r"\s*(\d\d/\d\d/\d{4} \d\d:\d\d:\d\d)(?:\.\d+)?;(\w);([^;]*);(.*)")
# A value is quoted, or runs up to the next word with an equals sign.
_ATTRIBUTE = re.compile(
    r"""(?<!\S)([\w.-]++)=(?:"([^"]*+)"|'([^']*+)'|(\S*+(?>(?: ++[^\s=]++(?!=))*)))"""
)
_JOB_ID = re.compile(r"(\d+(?:\[\d+\]|-\d+)?)(?:\.(.+))?")  # not `7[]`, an array as a whole
_STATE_AFTER = {"S": "running", "R": "pending", "E": "completed"}
# The times of those records, since Torque's R record says nothing else.
_STARTED, _REQUEUED = "S record", "R record"
_POLL_SECONDS = 45  # Torque's default

# JOB_EXEC_* in Torque's pbs_job.h and OpenPBS's job.h. To OpenPBS, Torque's two codes mean an
# invalid user and a rerun.
_TORQUE_OVER_MEMORY, _TORQUE_OVER_TIME = -10, -11
_OVER_MEMORY, _OVER_TIME = (-26, -27), -29
_STOPPED = (256 + 9, 256 + 15)  # by SIGKILL or SIGTERM, as qdel and the limits send them
_CHILD_STOPPED = (128 + 9, 128 + 15)


def is_accounting_log(head: str) -> bool:
    """Whether most of the first lines are accounting records."""
    lines = [line for line in head.split("\n", 50)[:50] if line.strip()]
    return 2 * sum(_RECORD.match(line) is not None for line in lines) > len(lines)


def accounting_sheet(name: str, sources: Iterable[Source]) -> Sheet:
    """A row for each job that has started, from one log or from daily files in order."""
    return record_sheet(name, _jobs(sources))


def _jobs(sources: Iterable[Source]) -> Iterator[Record]:
    unfinished: dict[str, tuple[int, dict[str, Any]]] = {}
    ended = set()
    for line, (stamp, kind, job_id, message) in _records(sources):
        if kind in "DA" and job_id in unfinished:
            unfinished[job_id][1]["state"] = "cancelled" if kind == "D" else "failed"
        if kind not in _STATE_AFTER or not (parts := _JOB_ID.fullmatch(job_id)):
            continue
        job: dict[str, Any] = {key: a or b or c for key, a, b, c in _ATTRIBUTE.findall(message)}
        before = unfinished.pop(job_id, (line, {}))[1]
        if kind == "R":
            job = before | job | {_REQUEUED: stamp}
        elif kind == "S":
            job[_STARTED] = stamp
        if before.get("ctime") != job.get("ctime"):  # the id has been reused
            before = {}
        if (run := (job_id, job.get("ctime"), job.get("start"))) in ended:  # files overlap
            continue
        if before.get("state") == "pending" and before.get("start") != job.get("start"):
            yield line, before
        deleted = kind == "E" and before.get("state") == "cancelled"
        job |= {
            "job_id": parts[1],
            "server": parts[2],
            "state": "cancelled" if deleted else _STATE_AFTER[kind],
            "starts": before.get("starts", 0) + (before.get("start") != job.get("start")),
        }
        if kind == "E":
            ended.add(run)
            yield line, job
        else:
            unfinished[job_id] = line, job
    yield from unfinished.values()


def _records(sources: Iterable[Source]) -> Iterator[tuple[int, tuple[str, ...]]]:
    for source in sources:
        skipped = Skipped(source.name)
        for number, line in source.lines():
            record = _RECORD.match(line)
            if record and not (line == source.unterminated and _is_cut(record[2], record[4])):
                skipped.kept += 1
                yield number, record.groups()
            elif line.strip():
                skipped.add(number, "not a whole accounting record")
        skipped.report()


def _is_cut(kind: str, message: str) -> bool:
    """Whether an end record without a line end lacks its outcome, or stops within a value."""
    whole = r"Exit_status=.*(:\d\d:\d\d|\d[kmgt]?b|(?<= )\w+=\S+)$|Exit_status=-?\d+$"
    return kind == "E" and not re.search(whole, message)


def read_pbs(sheet: Sheet) -> pd.DataFrame:
    """One row for each job, in the order of submission."""
    cells = Cells.of(sheet)
    submit = first_known(_count(cells, "ctime"), _count(cells, "qtime"))
    start, end = _count(cells, "start"), _count(cells, "end")
    runtime = first_known(_seconds(cells, "resources_used.walltime"), end - start)
    cpus = np.fmax.reduce(
        [_count(cells, f"Resource_List.{name}") for name in ("ncpus", "procs")]
        + [_count(cells, "total_execution_slots"), _from_nodes(cells, "ppn", 1)]
    )
    time_limit = positive(_seconds(cells, "Resource_List.walltime"))
    memory, virtual = (positive(sizes(cells.peek(f"resources_used.{n}"))) for n in ("mem", "vmem"))
    limit, virtual_limit = (
        first_known(
            _bytes(cells, f"Resource_List.{name}"), _bytes(cells, f"Resource_List.p{name}") * cpus
        )
        for name in ("mem", "vmem")
    )
    over_memory = is_at_limit(memory, limit) | (memory > limit) | (virtual >= virtual_limit)
    state = _state(cells, runtime >= time_limit, over_memory)
    is_virtual = np.isnan(limit) & (virtual_limit > 0) & (virtual > 0)  # what is limited counts
    resident, memory = memory, np.where(is_virtual, virtual, memory)
    stamps = (series(cells.use(name).values) for name in (_STARTED, _REQUEUED))
    began, stopped = (pd.to_datetime(at, "coerce", format="%m/%d/%Y %H:%M:%S") for at in stamps)
    held = cpus * first_known(runtime, positive((stopped - began).dt.total_seconds().to_numpy()))
    waiting = among(state, ["pending"])  # to be run again: these figures are of the last attempt
    start[waiting] = end[waiting] = runtime[waiting] = memory[waiting] = np.nan
    unsampled = is_unsampled(resident, runtime, _POLL_SECONDS)
    gpus = first_known(_count(cells, "Resource_List.ngpus"), _from_nodes(cells, "gpus"))
    columns = {
        "job_id": text_or_null(cells, "job_id"),
        "user": text_or_null(cells, "user"),
        "group": text_or_null(cells, "group", "account"),
        "name": text_or_null(cells, "jobname"),
        "queue": text_or_null(cells, "queue"),
        "state": state,
        "submit": from_seconds(submit),
        "start": from_seconds(start),
        "end": from_seconds(end),
        "runtime": runtime,
        "cpu_time": np.where(waiting, np.nan, _seconds(cells, "resources_used.cput")),
        "requested_time": time_limit,
        **trusted_memory(memory, state, unsampled, is_at_limit(memory, limit)),
        "memory_is_virtual": is_virtual & (memory > 0),
        "requested_memory": first_known(limit, virtual_limit),
        "cpus": cpus,
        "nodes": first_known(
            _count(cells, "unique_node_count"), _count(cells, "Resource_List.nodect")
        ),
        "cluster": text_or_null(cells, "server"),
        "gpus": np.nan_to_num(gpus),
    }
    attempt = np.fmax(_count(cells, "run_count"), _count(cells, "starts")) + waiting
    if (attempt > 1).any():
        columns["attempt"] = attempt
    jobs = log_frame(cells, columns)
    # An attempt that is run again has an R record, and some servers write an end record too.
    keys = [name for name in ("cluster", "job_id", "submit") if name in jobs]
    job = jobs.groupby(keys, dropna=False, sort=False).ngroup()
    if (rerun := job.duplicated(keep="last")).any():
        runs = pd.DataFrame({"job": job, "start": _count(cells, "start")})
        earlier = pd.Series(held).where(~runs.duplicated(keep="last") & rerun)
        jobs["earlier_core_time"] = earlier.groupby(job).transform("sum", min_count=1)
    return jobs[~rerun].sort_values("submit", kind="stable")


def _state(cells: Cells, over_time: Any, over_memory: Any) -> Any:
    state = text_or_null(cells, "state")
    status = np.nan_to_num(numbers(cells.peek("Exit_status")))
    status[among(state, ["pending"])] = 0
    torque = not cells.peek("exec_vnode", "run_count", "Resource_List.select")
    signalled = np.isin(status, _STOPPED + _CHILD_STOPPED)
    over_time = (
        (status == _OVER_TIME) | (torque & (status == _TORQUE_OVER_TIME)) | signalled & over_time
    )
    over_memory = (
        np.isin(status, _OVER_MEMORY)
        | (torque & (status == _TORQUE_OVER_MEMORY))
        | (signalled & over_memory)
    )
    state = with_state(state, (status != 0) & among(state, ["completed"]), "failed")
    state = with_state(state, np.isin(status, _STOPPED), "cancelled")
    return with_state(with_state(state, over_memory, "out_of_memory"), over_time, "timeout")


def _count(cells: Cells, name: str) -> Floats:
    return positive(numbers(cells.use(name)))


def _seconds(cells: Cells, name: str) -> Floats:
    return durations(cells.use(name), slurm=True)  # PBS too writes [[H:]M:]S


def _bytes(cells: Cells, name: str) -> Floats:
    return positive(sizes(cells.use(name)))


def _from_nodes(cells: Cells, resource: str, default: int = 0) -> Floats:
    """A resource's sum over Torque's request for nodes, such as `2:ppn=8:gpus=1+big01:ppn=4`."""

    def total(request: str) -> float:
        amounts = []
        for part in request.split("+"):
            nodes = re.match(r"\d{1,9}(?=:|$)", part)
            each = re.search(rf":{resource}=(\d{{1,9}})", part)
            amounts.append(int(nodes[0] if nodes else 1) * int(each[1] if each else default))
        return sum(amounts)

    requests, codes = distinct(cells.peek("Resource_List.nodes").values)
    return np.array([*map(total, requests.to_pylist()), np.nan])[codes]
