"""Cells as durations in seconds and sizes in bytes."""

import re
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.formats.cells import shortcuts
from kernreg.formats.cells.numbers import Parsed, numbers_of, parse_cells, parse_numbers
from kernreg.formats.cells.sheet import Column, Floats, among, blanked, floats, matches

_SECONDS_IN = {
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
# Batch systems mean powers of 1024 by all of these.
_BYTES_IN = {
    **dict.fromkeys(("b", "byte", "bytes"), 1.0),
    **{
        prefix + ending: 1024.0**power
        for power, prefix in enumerate("kmgtp", 1)
        for ending in ("", "b", "ib")
    },
}
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}

# A comma before exactly three digits could separate thousands, so it is not accepted.
_AMOUNT = r"\d+(?:\.\d+|,\d\d?)?"
_CLOCK = r"^(?:(?P<d>\d+)(?:-| days?,? ))?(?P<h>\d+):(?P<m>[0-5]?\d):(?P<s>[0-5]?\d(?:\.\d+)?)$"
_MINUTES = r"^(?P<m>\d+):(?P<s>[0-5]?\d(?:\.\d+)?)$"
_CLOCK_PARTS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_WITH_UNITS = rf"^({_AMOUNT} ?[a-z]+ ?){{1,5}}$"
_SIZE = rf"^(?P<amount>{_AMOUNT}) ?(?P<unit>[a-z]+)$"


def parse_durations(column: Column, *, unit: float = 1.0, slurm: bool = False) -> Parsed:
    """Bare numbers (in `unit` seconds), `[D-]H:MM:SS`, `1 day, 2:03:04` and `1h 2m 3.5s`.

    Only Slurm's `MM:SS` is read: elsewhere `1:30` could as well be an hour and a half.
    """
    if pa.types.is_duration(column.values.type):
        ticks = column.holding(column.values.cast(pa.int64()))
        return _scaled(parse_numbers(ticks), 1 / _PER_SECOND[column.values.type.unit])
    if not column.is_text:
        return _scaled(parse_numbers(column), unit)

    def parser(words: Any) -> Floats:
        colons = pc.count_substring(words, ":").fill_null(-1).to_numpy()
        seconds = np.full(len(words), np.nan)
        seconds[colons == 2] = _clock_seconds(words.filter(colons == 2), _CLOCK)
        if slurm:
            seconds[colons == 1] = _clock_seconds(words.filter(colons == 1), _MINUTES)
        rest = pc.ascii_lower(words.filter(colons == 0))
        found = numbers_of(rest, column) * unit
        spelt = np.isnan(found) & matches(rest, _WITH_UNITS)
        found[spelt] = [_sum_of_parts(word) for word in rest.filter(spelt).to_pylist()]
        seconds[colons == 0] = found
        return seconds

    return parse_cells(column, parser, partial(shortcuts.clock_seconds, slurm=slurm))


def durations(column: Column, *, unit: float = 1.0, slurm: bool = False) -> Floats:
    """The seconds of a column that must hold durations."""
    parsed = parse_durations(column, unit=unit, slurm=slurm)
    return parsed.checked("a duration such as 90, 0:01:30 or 1m 30s")


def parse_sizes(column: Column, *, unit: float = 1.0) -> Parsed:
    """Bare numbers (in `unit` bytes), `1043168K` and `1.5 GB`."""
    if not column.is_text:
        return _scaled(parse_numbers(column), unit)
    shortcut = partial(shortcuts.whole_amounts, unit=unit)
    return parse_cells(column, partial(sizes_of, column=column, unit=unit), shortcut)


def sizes(column: Column, *, unit: float = 1.0) -> Floats:
    """The bytes of a column that must hold sizes."""
    return parse_sizes(column, unit=unit).checked("a size such as 1048576, 1024K or 1.5 GB")


def sizes_of(words: Any, column: Column, unit: float) -> Floats:
    """Each word's bytes, or NaN."""
    parts = pc.extract_regex(pc.ascii_lower(words), _SIZE)
    amounts = floats(pc.replace_substring(pc.struct_field(parts, "amount"), ",", "."))
    units = pc.struct_field(parts, "unit")
    factors = np.full(len(words), np.nan)
    for name in set(pc.unique(units).to_pylist()) & set(_BYTES_IN):
        factors[among(units, [name])] = _BYTES_IN[name]
    found = amounts * factors
    bare = np.isnan(amounts)
    found[bare] = numbers_of(words.filter(bare), column) * unit
    return found


def stated_seconds(column: Column) -> float:
    """The unit that the header gives a duration, as in `Wall time (min)` or `wall_ms`."""
    return _SECONDS_IN.get(_stated_unit(column), 1.0)


def stated_bytes(column: Column) -> float:
    """The unit that the header gives a size, as in `Memory [MB]` or `rss_kb`."""
    return _BYTES_IN.get(_stated_unit(column), 1.0)


def without_unit(name: str) -> str:
    """A column's name without a unit at its end."""
    words, unit = _split_unit(name)
    return words if unit in _SECONDS_IN or unit in _BYTES_IN else name


def is_unit(word: str) -> bool:
    """Whether a cell looks like part of a row of units."""
    word = word.strip().lower()
    bracketed = bool(re.fullmatch(r"\(.*\)|\[.*\]", word))
    return bracketed or word in _SECONDS_IN or word in _BYTES_IN or word in ("%", "count", "units")


def _split_unit(name: str) -> tuple[str, str]:
    found = re.search(r"[ _(\[]([A-Za-z]{1,12})[)\]]?$", name)
    return (name[: found.start()].strip(), found[1].lower()) if found else (name, "")


def _stated_unit(column: Column) -> str:
    below = column.sheet.units.get(column.name, "").strip("()[] ").lower()
    return below or _split_unit(column.name)[1]


def _scaled(parsed: Parsed, factor: float) -> Parsed:
    return parsed if factor == 1 else Parsed(parsed.column, parsed.values * factor, parsed.stray)


def _clock_seconds(words: Any, pattern: str) -> Floats:
    parts = pc.extract_regex(words, pattern)
    seconds = np.zeros(len(words))
    for part in parts.type:
        digits = pc.struct_field(parts, part.name)
        if part.name == "d":
            seconds += np.nan_to_num(floats(blanked(digits, among(digits, [""])))) * 86400
        else:
            seconds += floats(digits) * _CLOCK_PARTS[part.name]
    return seconds


def _sum_of_parts(word: str) -> float:
    return sum(
        float(amount.replace(",", ".")) * _SECONDS_IN.get(unit, np.nan)
        for amount, unit in re.findall(rf"({_AMOUNT}) ?([a-z]+)", word)
    )
