"""Job tables with a row for each job, under our column names or those of a known source."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError
from kernreg.common.text import column_key
from kernreg.common.units import KIB, MIB, SECONDS_IN
from kernreg.formats.cells.arrays import Floats, among, matches, positive
from kernreg.formats.cells.numbers import numbers
from kernreg.formats.cells.plain import as_written, frame_of, typed_columns
from kernreg.formats.cells.quantities import parse_durations, stated_unit
from kernreg.formats.cells.sheet import Cells, Column, Sheet
from kernreg.formats.cells.text import as_text, relabel, words
from kernreg.formats.logs import bookkeeping
from kernreg.formats.logs.job_columns import job_columns, kept_name, with_state
from kernreg.jobs.column_names import split_unit
from kernreg.jobs.schema import COLUMNS, NUMBER_COLUMNS, SCHEMA
from kernreg.jobs.states import state_name
from kernreg.jobs.table import from_seconds

# Other names for our columns, the best first. Bookkeeping's fallbacks stay columns of their own.
_OTHER_NAMES = {
    spelling: name
    for name, column in SCHEMA.items()
    for spelling in column.spellings
    if spelling not in bookkeeping.FALLBACKS
} | {"status": "state", "WNMEMORY": "memory"}
# NREL's Eagle. Its mem_req has no confirmed unit, so it stays a source column.
_EAGLE_NAMES = {
    "account": "group",
    "partition": "queue",
    "wallclock_req": "requested_time",
    "nodes_req": "nodes",
    "processors_req": "cpus",
    "array_pos": "array_index",
}
# ATLAS's PanDA. Its memory is the whole job's, and maxcpucount limits the wall time.
_PANDA_NAMES = {
    "pandaid": "job_id",
    "jeditaskid": "production",
    "produsername": "user",
    "processingtype": "job_type",
    "homepackage": "version",
    "computingsite": "site",
    "jobstatus": "state",
    "attemptnr": "attempt",
    "creationtime": "submit",
    "wall_time": "runtime",
    "durationsec": "runtime",
    "cpuconsumptiontime": "cpu_time",
    "maxwalltime": "requested_time",
    "maxcpucount": "requested_time",
    "maxpss": "memory",
    "maxrss": "memory",
    "minramcount": "requested_memory",
    "actualcorecount": "cpus",
    "corecount": "cpus",
    "nevents": "events",
    "inputfilebytes": "file_size",
}
_PANDA_SCALES = {"maxpss": KIB, "maxrss": KIB, "minramcount": MIB}
_PANDA_STATES = {
    "closed": "cancelled",
    **dict.fromkeys(("defined", "assigned", "activated", "throttled", "sent"), "pending"),
    **dict.fromkeys(("starting", "holding", "transferring", "merging"), "running"),
}
_NAMES_OF = {"eagle": _EAGLE_NAMES, "panda": _PANDA_NAMES}
_WAITS = ("wait_time", "wait", "queue_time", "queue_wait")
# DIRAC's job parameters. Among them, Memory(MB) and Memory(kB) are the node's.
_DIRAC_KEYS = {"totalcputime(s)", "cpunormalizationfactor"}
# Which jobs succeeded, and whether they are synthetic.
ALWAYS_READ = ("state", "origin")
# What to read besides a wanted column, in case it has to be derived.
DERIVED_FROM = {
    "runtime": ("start", "end"),
    "time_per_event": ("hs06", "cpu_time", "events"),
    "state": (),
}


def is_eagle(header: Sequence[str]) -> bool:
    """Whether this is the header of NREL's published job data."""
    return {"wallclockreq", "submittime"} <= set(map(column_key, header))


def is_panda(header: Sequence[str]) -> bool:
    """Whether this is the header of a table of PanDA's jobs."""
    keys = set(map(column_key, header))
    return "pandaid" in keys and len(keys & set(map(column_key, _PANDA_NAMES))) > 2


def our_names(header: Sequence[str], renamed: Mapping[str, str], kind: str) -> dict[str, str]:
    """The name that each of the file's columns has in the job table.

    `renamed` maps the file's names to the user's choices, which come before anything we guess.
    """
    ours = {column_key(name): name for name in COLUMNS}
    theirs = {column_key(name): name for name in header}
    names = {name: ours.get(column_key(new), new) for name, new in renamed.items()}
    # Bookkeeping's Name and JobId belong to a step, not to the job.
    stepwise = ("name", "jobid") if kind == "bookkeeping" else ()
    claims = [(n, ours.get(column_key(n))) for n in header if n.lower() not in stepwise]
    claimed = Counter(new for n, new in claims if n not in names and new not in names.values())
    if twice := next((new for new in claimed if new and claimed[new] > 1), None):
        raise InputError(f"two columns stand for {twice!r}; pick one with --column {twice}=")
    aliases = _OTHER_NAMES | _NAMES_OF.get(kind, {})
    claims += [(theirs[k], new) for n, new in aliases.items() if (k := column_key(n)) in theirs]
    amounts = set(NUMBER_COLUMNS) - ({"memory"} if theirs.keys() & _DIRAC_KEYS else set())
    bare = ((name, ours.get(column_key(split_unit(name)[0]))) for name in header)
    for name, new in (*claims, *(claim for claim in bare if claim[1] in amounts)):
        if new and new not in names.values():
            names.setdefault(name, new)
    return {name: names.get(name) or kept_name(name) for name in header}


def holds_states(column: Column) -> bool:
    """A column called `status` may as well hold exit codes, or anything else."""
    written = words(column)
    return bool(2 * relabel(written, state_name).null_count <= len(written) + written.null_count)


def job_table(
    cells: Cells,
    names: Mapping[str, str],
    kind: str,
    text: Collection[str],
    numeric: Collection[str],
) -> pd.DataFrame:
    """The cells under our names, in the file's order."""
    status = cells.peek("status")
    if status and names[status.name] == "state" and not holds_states(status):
        names = {**names, status.name: status.name}
    found = {
        names[name]: column for name, column in cells.columns.items() if names[name] in COLUMNS
    }
    if kind == "panda":
        _prepare_panda(found, cells.sheet)
    if "memory" in found and column_key(found["memory"].name) == "wnmemory":
        columns = bookkeeping.memory(found.pop("memory")) | job_columns(found)
    else:
        columns = job_columns(found)
    if kind == "panda" and (work := cells.peek("hs06sec")) and {"runtime", "cpus"} <= set(columns):
        # PanDA multiplies the core-seconds by the site's declared power.
        core_seconds = positive(columns["runtime"] * columns["cpus"])
        columns.setdefault("hs06", np.round(numbers(work) / core_seconds, 2))
    wait = cells.peek(*_WAITS) if {"job_id", "submit"} <= set(columns) else cells.peek()
    _add_times_and_timeouts(columns, found, wait)
    from_lhcb = kind == "bookkeeping" or cells.peek("TCK", "TotalLuminosity", "TotalLumonosity")
    order = [names[name] for name in cells.columns]
    # The node's cache is "512 KB" in one report, and a clock rate in the next.
    if (cache := cells.peek("WNCACHE")) and cache.name not in numeric:
        columns.setdefault(names[cache.name], as_written(cache))
    others = {n: names[n] for n in cells.columns if names[n] not in (*COLUMNS, *columns)}
    columns |= typed_columns(cells, others, text, numeric)
    frame = frame_of({name: None for name in order if name in columns} | columns, cells.rows)
    if from_lhcb:
        frame = bookkeeping.without_defaults(frame)
    # A wait and a second state are known only afterwards.
    afterwards = (wait.name, "source_state")
    frame.attrs["unlisted"] = tuple(
        name for name in frame if name in afterwards or (kind in _NAMES_OF and name not in COLUMNS)
    )
    return bookkeeping.finish(frame) if kind == "bookkeeping" else frame


def _prepare_panda(found: dict[str, Column], sheet: Sheet) -> None:
    for column in found.values():
        if scale := _PANDA_SCALES.get(column_key(column.name)):
            sheet.scales.setdefault(column.name, scale)
    if state := found.get("state"):
        found["state"] = state.holding(relabel(words(state), lambda w: _PANDA_STATES.get(w, w)))


def _add_times_and_timeouts(
    columns: dict[str, Any], found: Mapping[str, Column], wait: Column
) -> None:
    """Start and end follow from a wait, and a job that was `killed` at its limit timed out."""
    if wait and "start" not in columns:
        waited = parse_durations(wait, unit=stated_unit(wait, SECONDS_IN)).values
        columns["start"] = columns["submit"] + _time_spans(waited)
        if "runtime" in columns:
            columns.setdefault("end", columns["start"] + _time_spans(columns["runtime"]))
    if {"state", "runtime", "requested_time"} <= set(columns):
        at_limit = columns["runtime"] >= positive(columns["requested_time"])
        if (at_limit := at_limit & among(columns["state"], ["cancelled"])).any():
            killed = matches(as_text(found["state"].values), "(?i)killed")
            columns["state"] = with_state(columns["state"], at_limit & killed, "timeout")


def _time_spans(seconds: Floats) -> Any:
    return from_seconds(np.where(seconds >= 0, seconds, np.nan)) - np.datetime64(0, "us")
