"""Finding columns by name, whatever the letter case, spacing and stated unit of the header."""

import difflib
import re
from collections.abc import Iterable

from kernreg.common.errors import InputError
from kernreg.common.text import column_key, listed
from kernreg.common.units import BYTES_IN, SECONDS_IN
from kernreg.jobs.schema import our_name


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
