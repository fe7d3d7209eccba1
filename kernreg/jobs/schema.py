"""The columns of a job: what each holds, in which unit, when it is known and how it is spelt."""

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from kernreg.common.display import Quantity
from kernreg.common.errors import InputError
from kernreg.common.text import column_key
from kernreg.jobs.resources import MEMORY, RESOURCES, Resource


class Column(NamedTuple):
    """One column of the job table.

    Attributes:
        kind: An `id` and a `label` are text, but only labels make jobs alike.
        unit: "s" or "B" for a duration or a size, which may also be written with a unit.
        known: From when on: the job's `submission`, its `placement` on a node, or its `end`.
        positive: Whether sources write 0 for "not measured" or "not asked for".
        spellings: Other names for the same values in the same unit, the best first.
    """

    kind: Literal["id", "label", "state", "time", "number", "flag"]
    unit: str | None = None
    known: Literal["submission", "placement", "end"] = "submission"
    positive: bool = False
    spellings: tuple[str, ...] = ()


# Every job table from a file has these.
_CORE = {
    "job_id": Column("id", spellings=("DiracJobId",)),
    "user": Column("label"),
    "group": Column("label"),
    "name": Column("label"),
    "queue": Column("label"),
    "state": Column("state", known="end"),
    "submit": Column("time", spellings=("submit_time",)),
    "start": Column("time", known="end", spellings=("start_time", "JobStart")),
    "end": Column("time", known="end", spellings=("end_time", "JobEnd")),
    "runtime": Column("number", "s", known="end", spellings=("ExecTime",)),
    "cpu_time": Column("number", "s", known="end", spellings=("TotalCPUTime(s)",)),
    "requested_time": Column("number", "s", positive=True),
    "memory": Column("number", "B", known="end", positive=True),
    "requested_memory": Column("number", "B", positive=True),
    "cpus": Column("number", positive=True, spellings=("NumberOfProcessors",)),
    "nodes": Column("number", positive=True),
    "tasks": Column("number", positive=True),
}
SCHEMA = _CORE | {
    "job_type": Column("label", spellings=("ProgramName", "ApplicationName")),
    "production": Column("label"),
    "version": Column("label", spellings=("ProgramVersion", "ApplicationVersion")),
    "run": Column("number", spellings=("RunNumber",)),
    "trigger": Column("label", spellings=("TCK",)),
    "hs06": Column(
        "number",
        known="placement",
        positive=True,
        spellings=("CPUNormalizationFactor", "WNCPUHS06"),
    ),
    "events": Column(
        "number", spellings=("NumberOfEvents", "EventInputStat", "StatisticsRequested")
    ),
    "event_type": Column("label", spellings=("EventTypeId",)),
    "site": Column("label", known="placement"),
    "file_size": Column("number", "B", spellings=("input_size",)),
    "event_size": Column("number", "B"),
    "luminosity": Column("number", spellings=("TotalLuminosity", "TotalLumonosity")),
    "multiplicity": Column("number"),
    "cluster": Column("label"),
    # Stands in for a `job_id` that the source does not keep stable between exports.
    "record_id": Column("id"),
    "array_index": Column("id"),
    "step": Column("id"),
    "attempt": Column("number", positive=True),  # from 1
    "retry_reason": Column("label"),  # the state in which the attempt before ended
    "script": Column("label"),  # tells apart the scripts of one name, as a digest does
    "gpus": Column("number"),
    # Core-seconds that were held: by a job whose size changed, and by its earlier attempts.
    "core_time": Column("number", known="end"),
    "earlier_core_time": Column("number", known="end"),
    "fullest_node_memory": Column("number", "B", known="end", positive=True),
    "memory_is_virtual": Column("flag", known="end"),
    "memory_is_bound": Column("flag", known="end"),
}


def _columns_of(resource: Resource) -> Iterator[tuple[str, Column]]:
    unit = resource.unit if resource.unit in ("s", "B") else None
    yield resource.name, Column("number", unit, known="end", positive=True)
    for name in filter(None, (resource.limit, resource.asked)):
        yield name, Column("number", unit, positive=True)


SCHEMA |= {n: c for r in RESOURCES.values() for n, c in _columns_of(r) if n not in _CORE}


def _of_kind(*kinds: str) -> tuple[str, ...]:
    return tuple(name for name, column in SCHEMA.items() if column.kind in kinds)


COLUMNS, CORE_COLUMNS = tuple(SCHEMA), tuple(_CORE)
ID_COLUMNS = (*_of_kind("id"), "run")
LABEL_COLUMNS = _of_kind("label")
TEXT_COLUMNS = _of_kind("id", "label", "state")
TIME_COLUMNS = _of_kind("time")
NUMBER_COLUMNS = _of_kind("number")
OUTCOME_COLUMNS = tuple(name for name in SCHEMA if SCHEMA[name].known == "end")
# Ours, and the usual names in other sources, for what is known once a node has been chosen.
NODE_COLUMNS = (
    *(name for name in SCHEMA if SCHEMA[name].known == "placement"),
    *("cpu_type", "cpu_frequency", "cores", "cache_size", "memory_size", "free_memory"),
    *("load", "cpu_model", "host"),
    *("WNMODEL", "WNCPUPOWER", "WNCACHE", "WNMJFHS06", "WorkerNode", "Location"),
)

# For each key of a name: its rank among the names for that column, and the column.
_NAMES = {
    column_key(spelling): (rank, name)
    for name, column in SCHEMA.items()
    for rank, spelling in enumerate((name, *column.spellings), 1)
}


def quantity_of(column: str, virtual: bool = False) -> Quantity:
    """How a column's values are written. Only resources and the CPU time have a known unit."""
    if resource := RESOURCES.get(column):
        prefix = "virtual " if virtual and resource is MEMORY else ""
        return Quantity(prefix + resource.title, resource.unit)
    return Quantity("CPU time", "s") if column == "cpu_time" else Quantity(column, None)


def our_name(name: object) -> str | None:
    """The column that a name stands for, whatever its letter case and spacing."""
    return _NAMES.get(column_key(name), (0, None))[1]


@lru_cache(maxsize=256)
def our_names(names: tuple[Any, ...], kept: Collection[str] = ()) -> tuple[Any, ...]:
    """`names`, with the best one for each of our columns in our spelling; `kept` ones stay."""
    candidates: dict[str, list[tuple[int, int]]] = {}
    for place, name in enumerate(names):
        rank, ours = (0, name) if name in SCHEMA else _NAMES.get(column_key(name), (0, None))
        if ours and (name == ours or name not in kept):
            candidates.setdefault(ours, []).append((rank, place))
    renamed = list(names)
    for ours, found in candidates.items():
        best = min(found)
        for rank, place in found:
            renamed[place] = ours if rank == best[0] else renamed[place]
    if len(set(renamed)) < len(renamed):
        twice = next(name for name in renamed if renamed.count(name) > 1)
        raise InputError(f"the job table has two columns for {twice!r}; drop or rename one")
    return tuple(renamed)


def names_jobs(header: Iterable[object]) -> bool:
    """Whether these column names are a job table's. A `runtime` or `memory` alone is not enough."""
    names = {
        ours for rank, ours in (_NAMES.get(column_key(n), (0, "")) for n in header) if rank == 1
    }
    return (
        ("job_id" in names and len(names) > 1)
        or {"start", "end", "state"} <= names
        or {"user", "submit"} <= names
        or {"submit", "state"} <= names
        or {"cpu_time", "hs06", "events"} <= names
        or ("time_per_event" in names and bool(names & {"job_type", "production", "run"}))
    )
