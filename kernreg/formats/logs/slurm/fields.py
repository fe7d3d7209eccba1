"""Recognising sacct's output, and mending records that a `|` or a line break has split."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence

from kernreg.common.text import column_key
from kernreg.formats.containers.layout import Layout, find_known_header
from kernreg.formats.containers.splitting import Record

# The export that we recommend. Fields of free text stand apart, so that a `|` in one is no doubt.
FIELDS = (
    *("JobID", "Cluster", "User", "Account", "Partition", "Submit", "Start", "End", "Elapsed"),
    *("TotalCPU", "Timelimit", "AdminComment", "State", "AllocCPUS", "ReqCPUS", "NNodes", "NTasks"),
    *("NodeList", "ReqMem", "ReqTRES", "AllocTRES", "MaxRSS", "TRESUsageInTot", "JobName"),
)
# What Open XDMoD asks sacct for, without a header.
XDMOD_ORDER = (
    *("JobID", "JobIDRaw", "Cluster", "Partition", "QOS", "Account", "Group", "GID", "User"),
    *("UID", "Submit", "Eligible", "Start", "End", "Elapsed", "ExitCode", "State", "NNodes"),
    *("NCPUS", "ReqCPUS", "ReqMem", "ReqTRES", "AllocTRES", "Timelimit", "NodeList", "JobName"),
)

_XDMOD_KEYS = [column_key(name) for name in XDMOD_ORDER]

_DURATION = r"[\d:.-]*|UNLIMITED|Partition_Limit|INVALID"
_SHAPES = {
    r"\d[\w.+\[\],%:-]*": "jobid jobidraw",
    _DURATION: "elapsed elapsedraw timelimit timelimitraw totalcpu usercpu systemcpu cputime "
    "cputimeraw suspended reserved planned avecpu mincpu",
    r"[\dT :./-]*|Unknown|None": "submit eligible start end",
    r"[\d.-]*[KMGTP]?[nc?]?": "maxrss maxvmsize averss avevmsize reqmem alloccpus ncpus reqcpus "
    "nnodes allocnodes reqnodes ntasks uid gid priority associd dbindex consumedenergy "
    "consumedenergyraw maxdiskread maxdiskwrite avediskread avediskwrite maxpages avepages",
    r"(\d+:\d+)?": "exitcode derivedexitcode",
    r"[A-Z_]*( by \S+)?": "state",
    r"(\S+=\S+)?": "reqtres alloctres tresusageinmax tresusageintot tresusageinave",
    r"\S*": "user group account partition qos cluster",
    r"\S*|None assigned": "nodelist",
    r"(/.*)?": "workdir",
}
_SHAPE_OF = {
    field: re.compile(shape, re.DOTALL)
    for shape, fields in _SHAPES.items()
    for field in fields.split()
}
_FREE_TEXT = {
    *("jobname", "submitline", "comment", "workdir"),
    *("admincomment", "systemcomment", "constraints", "extra", "name"),
}
_KNOWN = {*_SHAPE_OF, *_FREE_TEXT} - {"name"}  # squeue's word, but everybody else's too
# A table with one of these is in our own format, whatever else it has.
_OURS = {"runtime", "requestedtime", "memory", "requestedmemory", "timeperevent", "exectime"}
_ONLY_SLURM = {
    *("elapsed", "elapsedraw", "timelimit", "timelimitraw", "totalcpu", "cputimeraw", "maxrss"),
    *("maxvmsize", "reqmem", "alloccpus", "reqcpus", "jobidraw", "reqtres", "alloctres", "jobname"),
}
# Not what spreadsheets use, as they also quote.
_CHOSEN_DELIMITER = re.compile(r"(?ma)^\w++([^\w\s\"]{2,8}|[^\w\s\",;])(?>(?:\w++\1)*)\w*$")
_HEADER_WITHIN = 10_000  # characters
_MAX_PIECES = 200  # of one record: lines, or surplus fields


def is_sacct(header: Sequence[str], separator: str = "|") -> bool:
    """Whether these are sacct's field names, as it printed them or saved from a spreadsheet."""
    keys = {column_key(name) for name in header if len(name) < 40} - {""}
    known = keys & _KNOWN
    if keys & _OURS or len(known) < 2:
        return False
    has_id = any(name.strip().lower() in ("jobid", "jobidraw") for name in header)
    if separator in ("|", " "):
        return has_id or (bool(keys & _ONLY_SLURM) and 2 * len(known) > len(keys))
    return bool(keys & _ONLY_SLURM) and (has_id or (known == keys and len(keys & _ONLY_SLURM) > 1))


def sacct_layout(head: str) -> Layout | None:
    """The layout of parsable output: with a header and any `--delimiter`, or in XDMoD's order."""
    chosen = _CHOSEN_DELIMITER.search(head[:_HEADER_WITHIN])
    for separator in (*([chosen[1]] if chosen else []), "|"):
        if layout := find_known_header(head, separator, is_sacct):
            return layout
    lines = head.lstrip().split("\n", 5)[:5]
    for separator, line in itertools.product("|\t;,", lines):
        quoted = separator != "|" or line.startswith('"')
        try:
            fields = next(csv.reader([line], delimiter=separator)) if quoted else line.split("|")
        except (csv.Error, StopIteration):
            continue
        if len(fields) >= len(XDMOD_ORDER) and all(map(_fits, _XDMOD_KEYS, map(str.strip, fields))):
            closed = len(fields) > len(XDMOD_ORDER) and not fields[-1]  # as by --parsable
            return Layout(separator, [*XDMOD_ORDER, *[""] * closed], lines_above=0, quoted=quoted)
    return None


def mend(header: Sequence[str], records: list[Record], separator: str = "|") -> list[Record]:
    """sacct escapes nothing, so give surplus fields to the one column that can have held them.

    A record stays as it is, and is then skipped, if there are several ways to do that.
    """
    keys = [column_key(name) for name in header]
    return [
        (line, _only_reading(fields, keys, separator)) for line, fields in _rejoined(records, keys)
    ]


def _fits(key: str, field: str) -> bool:
    return key not in _SHAPE_OF or _SHAPE_OF[key].fullmatch(field) is not None


def _rejoined(records: list[Record], keys: list[str]) -> Iterator[Record]:
    """Join the lines of a record whose free text, such as `sbatch --wrap`, has line breaks."""
    index = 0
    while index < len(records):
        line, fields = records[index]
        end = index + 1
        while len(fields) < len(keys) and keys[len(fields) - 1] in _FREE_TEXT:
            # Blank lines are not among the records, so a small gap is no break.
            if (
                end in (len(records), index + _MAX_PIECES)
                or records[end][0] > records[end - 1][0] + 3
            ):
                break
            more = records[end][1]
            fields, end = [*fields[:-1], f"{fields[-1]}\n{more[0]}", *more[1:]], end + 1
        if end > index + 1 and len(fields) == len(keys) and all(map(_fits, keys, fields)):
            yield line, fields
            index = end
        else:
            yield records[index]
            index += 1


def _only_reading(fields: list[str], keys: list[str], separator: str) -> list[str]:
    surplus = len(fields) - len(keys)
    free = [position for position, key in enumerate(keys) if key in _FREE_TEXT]
    if len(free) == 1 and surplus > 0:
        stop = free[0] + 1 + surplus
        return [*fields[: free[0]], separator.join(fields[free[0] : stop]), *fields[stop:]]
    if not 0 < surplus < _MAX_PIECES:
        return fields
    # By the number of surplus fields used so far: up to two readings of the columns so far.
    readings: dict[int, list[list[str]]] = {0: [[]]}
    for at, key in enumerate(keys):
        before, readings = readings, {}
        for used, starts in before.items():
            for now in range(used, surplus + 1) if at in free else [used]:
                cell = separator.join(fields[at + used : at + now + 1])
                if _fits(key, cell) and len(found := readings.setdefault(now, [])) < 2:
                    found += [[*start, cell] for start in starts]
    return readings[surplus][0] if len(readings.get(surplus, ())) == 1 else fields
