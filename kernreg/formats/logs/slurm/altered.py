"""Exports whose times a spreadsheet or SLURM_TIME_FORMAT has changed: read them, or say why not."""

import numpy as np

from kernreg.common.errors import InputError, warn
from kernreg.common.text import quoted
from kernreg.formats.cells.arrays import matches
from kernreg.formats.cells.numbers import parse_numbers
from kernreg.formats.cells.sheet import Cells, Column
from kernreg.formats.cells.text import as_text

_SAMPLE = 1000  # rows at each end; such changes reach nearly every cell
# Today, yesterday, tomorrow, this week and this year.
_RELATIVE = r"^\s*((Ystday|Tomorr|[A-Z][a-z]{2}|\d\d? [A-Z][a-z]{2}) +)?\d\d?:\d\d(:\d\d)?\s*$"
_FRACTION = r"^\s*(\d*[.,]\d*[1-9]|\d[Ee]-\d)"
_WAY_OUT = "use sacct's own output, or export ElapsedRaw and TimelimitRaw, which are plain numbers"
_MAX_DAYS = 366


def check_times(cells: Cells) -> None:
    """Refuse times without a date and unclear durations; note the unit of those that are days."""
    for name in ("Submit", "Start", "End", "SUBMIT_TIME", "START_TIME"):
        if found := _example(cells.peek(name), _RELATIVE):
            raise InputError(
                f"{found} has no full date; export again with SLURM_TIME_FORMAT unset, or set to "
                "`standard`"
            )
    in_days = False
    for name, ours in (("Elapsed", "runtime"), ("Timelimit", "requested_time")):
        column = cells.peek(name)
        if cells.peek(f"{name}Raw") or column.name.strip() == "TIME_LIMIT":  # squeue writes M:SS
            continue
        if found := _example(column, r"^\s*\d+:\d\d\s*$"):
            raise InputError(
                f"{found} is ambiguous: a spreadsheet writes hours and minutes so, and Slurm "
                f"minutes and seconds; {_WAY_OUT}"
            )
        if column.name not in cells.sheet.scales and (found := _example(column, _FRACTION)):
            most = np.nanmax(parse_numbers(column).values, initial=0)
            if 1 < most <= _MAX_DAYS:
                raise InputError(
                    f"{found} could be seconds or a spreadsheet's days; give the unit, as in "
                    f"--column {ours}={name}:d, or {_WAY_OUT}"
                )
            in_days |= bool(0 < most <= 1)
    if in_days:
        warn(
            f"{cells.sheet.name}: durations that are plain numbers are read as a spreadsheet's days"
        )
        names = ("Elapsed", "Timelimit", "TotalCPU", "UserCPU", "SystemCPU")
        cells.sheet.units |= {column.name: "d" for name in names if (column := cells.peek(name))}


def _example(column: Column, pattern: str) -> str | None:
    """The place and text of a cell that matches."""
    for start in {0, max(len(column.values) - _SAMPLE, 0)}:
        sample = as_text(column.values.slice(start, _SAMPLE))
        if (found := matches(sample, pattern)).any():
            row = int(found.argmax())
            return f"{column.at(start + row)}: {quoted(sample[row].as_py())}"
    return None
