"""HTCondor job ads, from `condor_history -long`, `-json` or the history file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.common.text import column_key
from kernreg.common.units import KIB, MIB
from kernreg.formats import limits
from kernreg.formats.cells.arrays import (
    TEXT,
    Floats,
    Mask,
    among,
    blanked,
    first_known,
    matches,
    positive,
)
from kernreg.formats.cells.numbers import parse_numbers
from kernreg.formats.cells.sheet import Cells, Sheet, Skipped
from kernreg.formats.cells.text import as_text, relabel, tidy
from kernreg.formats.containers.record_sheet import Record
from kernreg.formats.containers.source import Source
from kernreg.formats.logs.job_columns import log_frame, text_or_null, virtual_where, with_state
from kernreg.formats.logs.polling import is_at_limit, is_unsampled, trusted_memory
from kernreg.jobs.table import from_seconds

_ATTRIBUTE = re.compile(r"^[ \t]*[A-Za-z_][\w.]*+ = ", re.MULTILINE)
_TELLING = {"clusterid", "jobstatus", "remotewallclocktime", "globaljobid", "committedtime"}
_STATES = dict(
    enumerate(("pending", "running", "cancelled", "completed", "pending", "running", "running"), 1)
)
_RUNNING, _REMOVED, _COMPLETED, _HELD = 2, 3, 4, 5
# HoldReasonCode, and its subcodes, which older versions leave at 0.
_NODE_POLICY, _OUT_OF_RESOURCES, _OVER_TIME = 21, 34, (46, 47)
_OF_MEMORY, _OF_DISK = 102, 104
# A pool's own policies share one code, so only their words tell which limit was passed.
_MEMORY_WORDS = r"(?i)memory.* (exceed|limit)|exceed.*memory|out of memory"
_DISK_WORDS = r"(?i)disk|scratch"
_TIME_WORDS = "(?i)(wall|run)[ _]?time.* exceed|exceed.*(wall|run)[ _]?time"
# What DAGMan calls all the nodes of one run.
_DAG_RUN = r"\.dag\+\d+$"


def is_job_ad(record: Mapping[str, Any]) -> bool:
    """Whether a record has HTCondor's attributes, in HTCondor's spelling or another case."""
    return any(name.lower() in _TELLING for name in record)


def is_table_of_ads(header: Sequence[str]) -> bool:
    """Whether these are attributes, as `-af:h` prints them. `JobStatus` alone is anybody's."""
    names = set(map(column_key, header))
    return len(names & {*_TELLING, "procid", "qdate", "requestmemory", "requestcpus"}) > 1


def is_long_listing(head: str) -> bool:
    """Whether the text is mostly `Name = value` lines with HTCondor's names."""
    lines = [line for line in head.split("\n", 500)[:500] if line.strip()]
    names = [line.partition("=")[0].strip() for line in lines if _ATTRIBUTE.match(line)]
    return 2 * len(names) >= len(lines) and is_job_ad(dict.fromkeys(names))


def long_ads(source: Source) -> Iterator[Record]:
    """The ads of a `-long` listing. Of a repeated attribute, the last stands."""
    skipped = Skipped(source.name)
    spelling: dict[str, str] = {}
    ad: dict[str, Any] = {}
    first = previous = 0
    for number, line in source.lines():
        name, equals, value = line.partition("=")
        name = name.strip()
        ends_ad = not (name or equals) or name.startswith(("***", "-- ", "```"))
        if ad and (ends_ad or number > previous + 1):
            yield first, ad
            ad = {}
        previous = number
        if ends_ad:
            continue
        if equals and name.replace(".", "_").isidentifier():
            skipped.kept += 1
            first = first if ad else number
            ad[spelling.setdefault(name.lower(), name)] = _value(value.strip())
            limits.check_columns(len(spelling), source.name)
        else:
            skipped.add(number, "not of the form Name = value")
    if ad:
        yield first, ad
    skipped.report()


def _value(text: str) -> str | None:
    """A string without its quotes. Expressions stay text and are never evaluated."""
    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1].replace('\\"', '"')
    return None if text.lower() == "undefined" else text


def read_htcondor(sheet: Sheet) -> pd.DataFrame:
    """One row for each ad."""
    cells = Cells.of(sheet)
    for name, column in cells.columns.items() if not sheet.held else ():  # as `-af` prints them
        text = tidy(as_text(column.values))
        cells.columns[name] = column.holding(blanked(text, among(text, ["undefined"])))
    status = _number(cells, "JobStatus")
    start = _moment(cells, "JobCurrentStartDate", "JobStartDate")
    state = _state(cells, status)
    runtime = _runtime(cells, status)
    # These attributes are written when an attempt ends, so they tell nothing of the next one.
    unfinished = among(state, ("pending", "running"))
    runtime[unfinished] = np.nan
    ran = ~np.isnan(runtime) | ~np.isnan(start)
    cpu_time = _number(cells, "RemoteUserCpu") + np.nan_to_num(_number(cells, "RemoteSysCpu"))
    changed = _moment(cells, "EnteredCurrentStatus")
    changed[unfinished] = np.nan
    schedd = relabel(cells.peek("GlobalJobId").values, lambda text: text.partition("#")[0])
    # A slot may be larger than was asked for, and a request is often an expression.
    limit, cpus, gpus = (
        np.fmax(_first_positive(cells, f"Request{n}"), _first_positive(cells, f"{n}Provisioned"))
        for n in ("Memory", "Cpus", "GPUs")
    )
    limit *= MIB
    no_gpus = ~_says(cells, "RequestGPUs", "[A-Za-z]") & np.isnan(gpus)
    evicted = positive(_number(cells, "RemoteWallClockTime") - runtime)
    allowed = np.fmin(*(_first_positive(cells, f"Allowed{n}Duration") for n in ("Execute", "Job")))
    columns = {
        "job_id": _job_id(cells),
        "user": text_or_null(cells, "Owner", "User"),
        "group": text_or_null(cells, "AcctGroup", "AccountingGroup"),
        "name": _name(cells),
        "state": state,
        "submit": from_seconds(_moment(cells, "QDate")),
        "start": from_seconds(start),
        "end": from_seconds(first_known(_moment(cells, "CompletionDate"), changed)),
        "runtime": runtime,
        "cpu_time": np.where(ran, cpu_time, np.nan),
        "requested_time": first_known(allowed, _first_positive(cells, "MaxRuntime")),
        **_memory(cells, ran, state, runtime, limit),
        "requested_memory": limit,
        "cpus": cpus,
        "cluster": schedd,
        "gpus": np.where(no_gpus, 0, gpus),
        "earlier_core_time": np.where(_number(cells, "NumJobStarts") < 2, np.nan, evicted * cpus),
    }
    # A job that waits is before its next start.
    if ((attempt := _number(cells, "NumJobStarts") + among(state, ["pending"])) > 1).any():
        columns["attempt"] = np.fmax(attempt, 1)
    jobs = log_frame(cells, columns)
    # condor_history lists the newest first, and learners expect time order.
    return jobs.sort_values("submit", kind="stable") if jobs["submit"].notna().all() else jobs


def _number(cells: Cells, name: str) -> Floats:
    """An attribute's numbers. An expression in place of one is unknown, and nothing unusual."""
    values = parse_numbers(cells.peek(name)).values
    return np.where(np.isinf(values), np.nan, values)


def _first_positive(cells: Cells, *names: str) -> Floats:
    return first_known(*(positive(_number(cells, name)) for name in names))


def _moment(cells: Cells, *names: str) -> Floats:
    """Seconds since 1970. Ads that went through a monitoring database come in milliseconds."""
    found = _first_positive(cells, *names)
    return np.where(found > 1e11, found / 1000, found)


def _job_id(cells: Cells) -> Any:
    columns = [cells.use("ClusterId"), cells.use("ProcId")]
    parts = [as_text(pa.chunked_array([parse_numbers(column).values])) for column in columns]
    return pc.coalesce(pc.binary_join_element_wise(*parts, pa.scalar(".", TEXT)), parts[0])


def _says(cells: Cells, name: str, pattern: str) -> Mask:
    return matches(as_text(cells.peek(name).values), pattern)


def _name(cells: Cells) -> Any:
    """The batch's name, else the program's. A DAG's name covers all its steps and only one run."""
    in_dag = (_number(cells, "DAGManJobId") > 0) | _says(cells, "JobBatchName", _DAG_RUN)
    batch = blanked(text_or_null(cells, "JobBatchName"), in_dag)
    program = relabel(cells.peek("Cmd").values, lambda path: re.split(r"[/\\]", path)[-1])
    return pc.coalesce(batch, program, cells.peek("DAGNodeName").values)


def _runtime(cells: Cells, status: Floats) -> Floats:
    # In turn: the work that was kept, the last attempt, and all attempts.
    committed, last, total = (
        _first_positive(cells, name)
        for name in ("CommittedTime", "LastRemoteWallClockTime", "RemoteWallClockTime")
    )
    only_attempt = np.where(_number(cells, "NumJobStarts") > 1, np.nan, total)
    # A job that was stopped has committed its time only up to its last checkpoint.
    stopped = first_known(last, only_attempt, committed, total)
    runtime = np.where(status == _COMPLETED, first_known(committed, last, total), stopped)
    instant = (status == _COMPLETED) & (_number(cells, "RemoteWallClockTime") == 0)
    return np.where(np.isnan(runtime) & instant, 0, runtime)


def _state(cells: Cells, status: Floats) -> Any:
    state = pa.array([_STATES.get(code) for code in status.tolist()], TEXT)
    crashed = np.nan_to_num(_number(cells, "ExitCode")) != 0
    crashed |= _says(cells, "ExitBySignal", "(?i)^true$")
    state = with_state(state, (status == _COMPLETED) & crashed, "failed")
    # An earlier hold is not the cause if there is a newer one, or if the job ran again.
    held_now = ~np.isnan(_number(cells, "HoldReasonCode")) | _says(cells, "HoldReason", ".")
    ran_again = _number(cells, "LastJobStatus") == _RUNNING
    stopped = np.isin(status, (_REMOVED, _HELD))
    for reason, applies in (
        ("LastHoldReason", stopped & ~held_now & ~ran_again),
        ("HoldReason", stopped),
        ("RemoveReason", stopped),
    ):
        code, subcode = (_number(cells, reason + ending) for ending in ("Code", "SubCode"))
        of_memory, of_disk = _says(cells, reason, _MEMORY_WORDS), _says(cells, reason, _DISK_WORDS)
        over_memory = np.isin(code, (_NODE_POLICY, _OUT_OF_RESOURCES)) & (subcode == _OF_MEMORY)
        over_memory |= (subcode != _OF_DISK) & (of_memory | (code == _OUT_OF_RESOURCES) & ~of_disk)
        over_time = np.isin(code, _OVER_TIME) | _says(cells, reason, _TIME_WORDS)
        state = with_state(state, applies & over_memory, "out_of_memory")
        state = with_state(state, applies & over_time, "timeout")
    return state


def _memory(cells: Cells, ran: Mask, state: Any, runtime: Floats, limit: Floats) -> dict[str, Any]:
    """Resident memory; address space only if the pool reports nothing better for any job."""
    resident = first_known(
        _first_positive(cells, "ResidentSetSize_RAW", "ResidentSetSize") * KIB,
        _first_positive(cells, "MemoryUsage") * MIB,
    )
    if not np.isnan(resident).all():
        unsampled = is_unsampled(resident, runtime)
        return trusted_memory(resident, state, unsampled, is_at_limit(resident, limit))
    image = _first_positive(cells, "ImageSize_RAW", "ImageSize") * KIB
    return virtual_where(np.where(ran, image, np.nan))
