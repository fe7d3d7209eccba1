"""Finding columns by name, whatever the letter case, spacing and stated unit of the header."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping

from kernreg.common.errors import InputError, warn
from kernreg.common.text import column_key, listed
from kernreg.common.units import BYTES_IN, SECONDS_IN
from kernreg.jobs.schema import SCHEMA, our_name

_ASKED = "(req|requested|request|asked|max|limit|alloc|allocated)"
_WALL = "(wall|run|wallclock|elapsed)?(time|clock|duration)"
_CPUS = "(cpu|core|proc|processor|thread|slot)s?"
# Names that often mean a column of ours, but not surely enough to read them so; the best first.
_LIKELY = {
    "job_id": "job id job(number|num|no) jid",
    "user": "(user|owner|login|submitter)(name|id)? uid accountid",
    "group": "(project|account|group)(name|id)?",
    "name": "(job|task)name (application|app|executable|command|tool|program|script)(name|id)?",
    "queue": "partition queuename",
    "submit": "submitted(at)? submissiontime submitdate queued(timestamp)? created",
    "start": "started(at)? start(date|timestamp)",
    "end": "ended(at)? end(date|timestamp) finished finishtime completiontime",
    "runtime": "elapsed(time)? duration executiontime wallclock walltimeused walltime",
    "requested_time": f"{_WALL}{_ASKED} (?!max(run|elapsed)){_ASKED}{_WALL} walltime",
    "memory": "(max|peak)(rss|mem|memory) memused mem(ory)?(usage|peak) usedmem(ory)? mem",
    "requested_memory": f"{_ASKED}mem(ory)? mem(ory)?{_ASKED}",
    "cpus": f"(n|num|{_ASKED})?{_CPUS}(?<!^cpu)(?<!^core) {_CPUS}(num|count|{_ASKED})",
    "nodes": "node(num|count) (n|num)nodes",
    "gpus": "gpunum (n|num)gpus",
}
# Requests are much the worse without one of these.
MATTERING = ("user", "group", "name", "requested_time", "memory", "requested_memory", "cpus")


def find_column(names: str | Iterable[str], header: Iterable[str]) -> str | None:
    """The header's spelling of a name, or of the first of several that it has; else None.

    Other sources' spellings also find our columns.
    """
    header = list(header)
    for name in [names] if isinstance(names, str) else names:
        if name in header:
            return name
        key = column_key(name)
        alike = [column for column in header if column_key(column) == key]
        if len(alike) > 1:
            raise InputError(f"{name!r} could be any of the columns {listed(alike)}; rename one")
        ours = "memory" if key == "wnmemory" else our_name(name)
        if alike or ours in header:
            return alike[0] if alike else ours
    return None


def match_columns(
    names: Iterable[str], header: Iterable[str], source: str = "the table"
) -> list[str]:
    """The header's spelling of each name; an error that lists the columns if one is absent."""
    header, found = list(header), []
    for name in names:
        if (column := find_column(name, header)) is None:
            close = difflib.get_close_matches(name, header, n=1)
            hint = f" (is it {close[0]!r}?)" if close else ""
            raise InputError(
                f"{source} has no column {name!r}{hint}; its columns are {listed(header)}"
            )
        found.append(column)
    return found


def split_unit(name: str) -> tuple[str, str]:
    """A name such as `Wall time (min)` or `rss_kb` without its unit, and that in lower case."""
    found = re.search(r"[ _(\[]([A-Za-z]{1,12})[)\]]?$", name)
    if found and (found[1].lower() in SECONDS_IN or found[1].lower() in BYTES_IN):
        return name[: found.start()].strip(), found[1].lower()
    return name, ""


def suggested(names: Mapping[str, str]) -> dict[str, str]:
    """Our columns that the table lacks -> the one of its columns that may hold each.

    `names` maps the table's columns to their names in the job table.
    """
    unused = {
        column_key(split_unit(str(n))[0]): n for n, ours in names.items() if ours not in SCHEMA
    }
    present = set(names.values())
    if {"start", "end"} <= present:
        present.add("runtime")
    found = {}
    for ours, keys in _LIKELY.items():
        key = next((k for like in keys.split() for k in unused if re.fullmatch(like, k)), None)
        if key and ours not in present:
            found[ours] = unused.pop(key)
    return found


def warn_of_unused(columns: Collection[str], used: Collection[str]) -> None:
    """For a job table that no reader has seen, whose `used` columns are features or groups."""
    keys = {column_key(name): name for name in columns}
    if "wnmemory" in keys and "memory" not in keys:
        theirs = [keys[key] for key in ("wnmemory", "location") if key in keys]
        warn(
            f"only read_jobs converts Bookkeeping's {listed(theirs)}. Read the jobs from a file, "
            "or give them the columns memory, in bytes, and site",
            kind="unused_columns",
        )
    found = suggested({name: name for name in columns if name not in used})
    if renaming := {theirs: ours for ours, theirs in found.items() if ours in MATTERING}:
        warn(
            f"the jobs have no column {listed(renaming.values())}. Try rename(columns={renaming})",
            kind="unused_columns",
        )
