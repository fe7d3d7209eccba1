"""`--column OURS=THEIRS[:UNIT]`: applying it, and suggesting it for a table that we do not know."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kernreg.common.errors import InputError
from kernreg.common.text import quoted
from kernreg.common.units import BYTES_IN, SECONDS_IN
from kernreg.formats.cells.sheet import Sheet
from kernreg.jobs.column_names import find_column, match_columns
from kernreg.jobs.schema import SCHEMA, our_name


@dataclass(frozen=True)
class ColumnChoices:
    """Our name -> the file's name with an optional unit, and which some file has proved to have."""

    columns: dict[str, str] = field(default_factory=dict)
    found: set[str] = field(default_factory=set)

    def renamed(self, header: Iterable[str], sheet: Sheet) -> dict[str, str]:
        """The header's spelling -> the new name. The units go into `sheet.scales`."""
        header, renamed = list(header), {}
        for ours, theirs in self.columns.items():
            name = find_column(theirs, header)
            written, colon, unit = theirs.rpartition(":")
            if name is None and colon and (name := find_column(written.strip(), header)):
                sheet.scales[name] = _scale(ours, unit.strip())
            if name is not None:
                renamed[name] = ours
                self.found.add(ours)
        return renamed

    def check_found(self, header: Iterable[str], source: str) -> None:
        """Raise `InputError`, which lists `header`, for a column that no file had."""
        for ours, theirs in self.columns.items():
            if ours not in self.found:
                name = theirs.rpartition(":")[0] or theirs
                match_columns([name], [other for other in header if other != name], source)


def as_options(columns: Mapping[str, str]) -> str:
    """The choices as they are typed in a shell."""
    return " ".join(f"--column {shlex.quote(f'{ours}={name}')}" for ours, name in columns.items())


def _scale(ours: str, unit: str) -> float:
    """The seconds or bytes in one `unit`."""
    column = SCHEMA.get(our_name(ours) or "")
    measure = (
        column.unit if column else "B" if unit == "M" or unit.lower() not in SECONDS_IN else "s"
    )
    if measure is None:
        raise InputError(f"--column: {ours} takes no unit; only durations and sizes do")
    if scale := (SECONDS_IN if measure == "s" else BYTES_IN).get(unit.lower()):
        return scale
    known = "ms, s, min, h or d" if measure == "s" else "B, KB, MB or GB"
    raise InputError(f"--column: {quoted(unit)} is no unit for {ours}; use {known}")
