"""Finding columns by name, whatever the letter case and spacing of the header."""

import difflib
from collections.abc import Iterable, Sequence

from kernreg.common.errors import InputError
from kernreg.common.text import column_key, listed, quoted
from kernreg.jobs.schema import our_name

UNNAMED = "unnamed column"


def find_column(name: str, header: Iterable[str]) -> str | None:
    """The header's spelling of `name`, or None. Their other spellings also find our columns."""
    header = list(header)
    if name in header:
        return name
    key = column_key(name)
    matches = [column for column in header if column_key(column) == key]
    if len(matches) > 1:
        raise InputError(f"{name!r} could be any of the columns {listed(matches)}; rename one")
    if matches:
        return matches[0]
    ours = "memory" if key == "wnmemory" else our_name(name)
    return ours if ours in header else None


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
