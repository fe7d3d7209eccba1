"""HTCondor job ads, from `condor_history -long`, `-json` or the history file."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.common.units import KIB, MIB
from kernreg.formats import limits
from kernreg.formats.cells.dates import from_seconds
from kernreg.formats.cells.numbers import parse_numbers
from kernreg.formats.cells.sheet import (
    TEXT,
    Cells,
    Column,
    Floats,
    Sheet,
    Skipped,
    among,
    first_known,
    matches,
    positive,
)
from kernreg.formats.cells.text import as_text, relabel
from kernreg.formats.containers.record_sheet import Record
from kernreg.formats.containers.source import Source
from kernreg.formats.logs.job_columns import (
    log_frame,
    text_or_null,
    virtual_where,
    with_state,
)

_ATTRIBUTE = re.compile(r"^[ \t]*[A-Za-z_][\w.]*+ = ", re.MULTILINE)
_TELLING = {"clusterid", "jobstatus", "remotewallclocktime", "globaljobid", "committedtime"}
_STATES = dict(
    enumerate(("pending", "running", "cancelled", "completed", "pending", "running", "running"), 1)
)
_REMOVED, _HELD = 3, 5
_OVER_MEMORY, _OVER_TIME = (34,), (46, 47)  # HoldReasonCode
# A pool's own policies share one code, so only their words tell which limit was passed.
_MEMORY_WORDS = "(?i)memory.* (exceed|limit)|exceed.*memory"
_TIME_WORDS = "(?i)(wall|run)[ _]?time.* exceed|exceed.*(wall|run)[ _]?time"


def is_job_ad(record: Mapping[str, Any]) -> bool:
    """Whether a record has HTCondor's attributes, in HTCondor's spelling or another case."""
    return any(name.lower() in _TELLING for name in record)


def is_long_listing(head: str) -> bool:
    """Whether the text is mostly `Name = value` lines with HTCondor's names."""
    lines = [line for line in head.split("\n", 500)[:500] if line.strip()]
    names = [line.partition("=")[0].strip() for line in lines if _ATTRIBUTE.match(line)]
    return 2 * len(names) >= len(lines) and is_job_ad(dict.fromkeys(names))


def long_ads(source: Source) -> Iterator[Record]:
    """The ads of a `-long` listing. Of a repeated attribute, the last stands."""
    skipped, kept = Skipped(source.name), 0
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
            kept += 1
            first = first if ad else number
            ad[spelling.setdefault(name.lower(), name)] = _value(value.strip())
            limits.check_columns(len(spelling), source.name)
        else:
            skipped.add(number, "not of the form Name = value")
            skipped.give_up_if_hopeless(kept)
    if ad:
        yield first, ad
    skipped.report(kept)


def _value(text: str) -> str | None:
    """A string without its quotes. Expressions stay text and are never evaluated."""
    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1].replace('\\"', '"')
    return None if text.lower() == "undefined" else text


def read_htcondor(sheet: Sheet) -> pd.DataFrame:
    """One row for each ad."""
    cells = Cells.of(sheet, sheet.header, sheet.batches(sheet.header))
    status = _number(cells, "JobStatus")
    start = _first_positive(cells, "JobCurrentStartDate", "JobStartDate")
    # RemoteWallClockTime also counts the attempts that were evicted.
    runtime = _first_positive(
        cells, "CommittedTime", "LastRemoteWallClockTime", "RemoteWallClockTime"
    )
    instant = (status == 4) & (_number(cells, "RemoteWallClockTime") == 0)
    runtime = np.where(np.isnan(runtime) & instant, 0, runtime)
    state = _state(cells, status)
    # These attributes are written when an attempt ends, so they tell nothing of the next one.
    unfinished = among(state, ("pending", "running"))
    runtime[unfinished] = np.nan
    ran = ~np.isnan(runtime) | ~np.isnan(start)
    cpu_time = _number(cells, "RemoteUserCpu") + np.nan_to_num(_number(cells, "RemoteSysCpu"))
    changed = _first_positive(cells, "EnteredCurrentStatus")
    changed[unfinished] = np.nan
    schedd = _part(cells.peek("GlobalJobId"), cells, lambda text: text.partition("#")[0])
    program = _part(cells.peek("Cmd"), cells, lambda path: re.split(r"[/\\]", path)[-1])
    columns = {
        "job_id": _job_id(cells),
        "user": text_or_null(cells, "Owner", "User"),
        "group": text_or_null(cells, "AcctGroup", "AccountingGroup"),
        "name": pc.coalesce(text_or_null(cells, "JobBatchName"), program),
        "state": state,
        "submit": from_seconds(_first_positive(cells, "QDate")),
        "start": from_seconds(start),
        "end": from_seconds(first_known(_first_positive(cells, "CompletionDate"), changed)),
        "runtime": runtime,
        "cpu_time": np.where(ran, cpu_time, np.nan),
        "requested_time": _first_positive(cells, "AllowedExecuteDuration", "MaxRuntime"),
        **_memory(cells, ran),
        "requested_memory": _first_positive(cells, "RequestMemory") * MIB,
        "cpus": _first_positive(cells, "RequestCpus"),
        "cluster": schedd,
    }
    jobs = log_frame(cells, columns)
    # condor_history lists the newest first, and learners expect time order.
    return jobs.sort_values("submit", kind="stable") if jobs["submit"].notna().all() else jobs


def _number(cells: Cells, name: str) -> Floats:
    """An attribute's numbers. An expression in place of one is unknown, and nothing unusual."""
    column = cells.peek(name)
    return np.full(cells.rows, np.nan) if column is None else parse_numbers(column).values


def _first_positive(cells: Cells, *names: str) -> Floats:
    return first_known(*(positive(_number(cells, name)) for name in names))


def _part(column: Column | None, cells: Cells, part: Any) -> Any:
    return text_or_null(cells) if column is None else relabel(column.values, part)


def _job_id(cells: Cells) -> Any:
    names = ("ClusterId", "ProcId")
    parts = [as_text(pa.chunked_array([_number(cells, name)])) for name in names]
    for name in names:
        cells.use(name)
    full = pc.binary_join_element_wise(*parts, pa.scalar(".", TEXT))
    return pc.coalesce(full, parts[0])


def _state(cells: Cells, status: Floats) -> Any:
    state = pa.array([_STATES.get(code) for code in status.tolist()], TEXT)

    def says(name: str, pattern: str) -> Any:
        column = cells.peek(name)
        return np.zeros(cells.rows, bool) if column is None else matches(column.values, pattern)

    crashed = (np.nan_to_num(_number(cells, "ExitCode")) != 0) | says("ExitBySignal", "(?i)^true$")
    state = with_state(state, (status == 4) & crashed, "failed")
    stopped = np.isin(status, (_REMOVED, _HELD))
    reason = first_known(_number(cells, "HoldReasonCode"), _number(cells, "LastHoldReasonCode"))
    over_memory, over_time = np.isin(reason, _OVER_MEMORY), np.isin(reason, _OVER_TIME)
    for name in ("RemoveReason", "HoldReason", "LastHoldReason"):
        over_memory |= says(name, _MEMORY_WORDS)
        over_time |= says(name, _TIME_WORDS)
    state = with_state(state, stopped & over_memory, "out_of_memory")
    return with_state(state, stopped & over_time, "timeout")


def _memory(cells: Cells, ran: Any) -> dict[str, Any]:
    """Resident memory; address space only if the pool reports nothing better for any job."""
    resident = first_known(
        _first_positive(cells, "ResidentSetSize_RAW", "ResidentSetSize") * KIB,
        _first_positive(cells, "MemoryUsage") * MIB,
    )
    if not np.isnan(resident).all():
        return {"memory": resident}
    image = _first_positive(cells, "ImageSize_RAW", "ImageSize") * KIB
    return virtual_where(np.where(ran, image, np.nan))
