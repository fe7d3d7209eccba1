"""Cells as durations in seconds and sizes in bytes."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.common.units import BYTES_IN, CLOCK, SECONDS_IN, SIZE, SLURM_MINUTES, seconds_of
from kernreg.formats.cells import shortcuts
from kernreg.formats.cells.arrays import Floats, among, floats, matches
from kernreg.formats.cells.numbers import Parsed, numbers_of, parse_cells, parse_numbers
from kernreg.formats.cells.sheet import Column
from kernreg.jobs.column_names import split_unit


def parse_durations(column: Column, *, unit: float = 1.0, slurm: bool = False) -> Parsed:
    """Bare numbers (in `unit` seconds), what `parse_duration` reads, and Slurm's `MM:SS`."""
    unit = column.sheet.scales.get(column.name, unit)
    if pa.types.is_duration(column.values.type):
        seconds = column.values.to_numpy() / np.timedelta64(1, "s")
        return parse_numbers(column.holding(pa.chunked_array([seconds])))
    if not column.is_text:
        return _scaled(parse_numbers(column), unit)

    def parser(words: Any) -> Floats:
        words = pc.ascii_lower(words)
        clocks = shortcuts.contains(words, ":")
        seconds = np.empty(len(words))
        seconds[~clocks] = numbers_of(words.filter(~clocks), column) * unit
        seconds[clocks] = _clock_seconds(words.filter(clocks), CLOCK)
        if slurm:
            rest = clocks & np.isnan(seconds)
            seconds[rest] = _clock_seconds(words.filter(rest), SLURM_MINUTES)
        rest = np.isnan(seconds) & matches(words, r"^[\d.]")
        seconds[rest] = [seconds_of(word) for word in words.filter(rest).to_pylist()]
        return seconds

    return parse_cells(column, parser, partial(shortcuts.clock_seconds, slurm=slurm))


def durations(column: Column, *, unit: float = 1.0, slurm: bool = False) -> Floats:
    """The seconds of a column that must hold durations."""
    parsed = parse_durations(column, unit=unit, slurm=slurm)
    return parsed.checked("a duration such as 90, 0:01:30 or 1m 30s")


def parse_sizes(column: Column, *, unit: float = 1.0) -> Parsed:
    """Bare numbers (in `unit` bytes), `1043168K` and `1.5 GB`."""
    unit = column.sheet.scales.get(column.name, unit)
    if not column.is_text:
        return _scaled(parse_numbers(column), unit)
    shortcut = partial(shortcuts.whole_amounts, unit=unit)
    return parse_cells(column, partial(sizes_of, column=column, unit=unit), shortcut)


def sizes(column: Column, *, unit: float = 1.0) -> Floats:
    """The bytes of a column that must hold sizes."""
    return parse_sizes(column, unit=unit).checked("a size such as 1048576, 1024K or 1.5 GB")


def sizes_of(words: Any, column: Column, unit: float) -> Floats:
    """Each word's bytes, or NaN."""
    parts = pc.extract_regex(pc.ascii_lower(words), SIZE)
    amounts = floats(pc.replace_substring(pc.struct_field(parts, "amount"), ",", "."))
    units = pc.struct_field(parts, "unit")
    factors = np.full(len(words), np.nan)
    for name in set(pc.unique(units).to_pylist()) & set(BYTES_IN):
        factors[among(units, [name])] = BYTES_IN[name]
    found = amounts * factors
    bare = np.isnan(amounts)
    found[bare] = numbers_of(words.filter(bare), column) * unit
    return found


def stated_unit(column: Column, units: Mapping[str, float]) -> float:
    """The seconds or bytes in the unit that the header gives, or a row of units below it."""
    below = column.sheet.units.get(column.name, "").strip("()[] ").lower()
    return units.get(below or split_unit(column.name)[1], 1.0)


def is_unit(word: str) -> bool:
    """Whether a cell looks like part of a row of units."""
    word = word.strip().lower()
    bracketed = bool(re.fullmatch(r"\(.*\)|\[.*\]", word))
    return bracketed or word in SECONDS_IN or word in BYTES_IN or word in ("%", "count", "units")


def _scaled(parsed: Parsed, factor: float) -> Parsed:
    return parsed if factor == 1 else Parsed(parsed.column, parsed.values * factor, parsed.stray)


def _clock_seconds(words: Any, pattern: str) -> Floats:
    parts = pc.extract_regex(words, pattern)
    seconds = np.zeros(len(words))
    for part in parts.type:
        digits = pc.ascii_lpad(pc.struct_field(parts, part.name), 1, "0")  # days may be absent
        seconds += floats(digits) * SECONDS_IN[part.name]
    return seconds
