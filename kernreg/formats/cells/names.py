"""Finding columns by name, whatever the letter case and spacing of the header."""

import difflib
from collections.abc import Iterable, Sequence

from kernreg.common.errors import InputError
from kernreg.jobs.table import column_key

UNNAMED = "unnamed column"
_MAX_LISTED = 30

# LHCb's names for our columns. Where two mean the same, the earlier one is preferred.
BOOKKEEPING_NAMES = {
    "DiracJobId": "job_id",
    "ExecTime": "runtime",
    "WNMEMORY": "memory",
    "WNCPUHS06": "hs06",
    "NumberOfEvents": "events",
    "ProgramVersion": "version",
    "TCK": "trigger",
    "RunNumber": "run",
    "JobStart": "start",
    "JobEnd": "end",
    "TotalLuminosity": "luminosity",
    "TotalLumonosity": "luminosity",
}
_RENAMED = {column_key(theirs): ours for theirs, ours in BOOKKEEPING_NAMES.items()}


def find_column(name: str, header: Iterable[str]) -> str | None:
    """The header's spelling of `name`, or None. Bookkeeping's names also find ours."""
    header = list(header)
    if name in header:
        return name
    key = column_key(name)
    matches = [column for column in header if column_key(column) == key]
    if len(matches) > 1:
        raise InputError(f"{name!r} could be any of the columns {listed(matches)}; rename one")
    if matches:
        return matches[0]
    return _RENAMED[key] if _RENAMED.get(key) in header else None


def match_columns(
    names: Iterable[str], header: Iterable[str], source: str = "the table"
) -> list[str]:
    """The header's spelling of each name; an error that lists the columns if one is absent."""
    header = list(header)
    found = []
    for name in names:
        column = find_column(name, header)
        if column is None:
            close = difflib.get_close_matches(name, header, n=1)
            hint = f" (is it {close[0]!r}?)" if close else ""
            raise InputError(
                f"{source} has no column {name!r}{hint}; its columns are {listed(header)}"
            )
        found.append(column)
    return found


def listed(names: Sequence[str]) -> str:
    """Names for a message."""
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(quoted(name) for name in names[:_MAX_LISTED]) + more


def quoted(value: object) -> str:
    """A user's value for a message: short, and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def unique_names(header: Sequence[str], source: str, *, repeats_allowed: bool) -> list[str]:
    """The header with a name for each unnamed column, and a number for each repeated one."""
    names: dict[str, None] = {}
    for position, name in enumerate(header, 1):
        if name in names and not repeats_allowed:
            raise InputError(f"{source} has two columns named {quoted(name)}; rename one")
        unique = name or UNNAMED
        while unique in names or unique == UNNAMED:
            unique += f" {position}"
        names[unique] = None
    return list(names)


def is_unnamed(name: str) -> bool:
    """Whether `unique_names` made this name up."""
    return name.startswith(UNNAMED + " ")
