"""Counts, durations and lists of trackable resources (TRES), as Slurm prints them."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from kernreg.common.units import DAY
from kernreg.formats.cells.arrays import Floats, distinct, matches, positive
from kernreg.formats.cells.numbers import parse_cells
from kernreg.formats.cells.quantities import durations, sizes_of
from kernreg.formats.cells.sheet import Cells, Column
from kernreg.formats.cells.shortcuts import last_bytes
from kernreg.formats.cells.text import as_text


def counts(cells: Cells, *names: str) -> Floats:
    """The first of these fields. 2048 may be `2K`, and a pending job's nodes a range."""
    column = cells.use(*names)

    def parser(words: Any) -> Floats:
        return sizes_of(pc.replace_substring_regex(words, r"^(\d+)-\d+$", r"\1"), column, 1)

    return positive(parse_cells(column, parser).checked("a count"))


def seconds(cells: Cells, name: str, unit: float = 1) -> Floats:
    """A duration, from the field's raw form if there is one; a bare number is in `unit`."""
    column = cells.use(name)
    column = cells.use(f"{name}Raw") or column
    # The default listing has ten characters for a duration, so 14 days are `14-00:00:+`.
    if column and column.is_text and (last_bytes(column.values) == ord("+")).any():
        whole = pc.replace_substring_regex(column.values, r"^(\d+-\d+:\d\d):?\d?\+$", r"\1:00")
        column = column.holding(whole)
    if cells.sheet.units.get(column.name) == "d":
        return np.round(durations(column, unit=DAY, slurm=True), 3 if "CPU" in name else 0)
    return durations(column, unit=unit, slurm=True)


def or_resource(
    amounts: Floats, cells: Cells, fields: tuple[str, ...], resource: str, unit: float = 1
) -> Floats:
    """The amounts, with the unknown ones taken from lists such as `cpu=8,mem=24000M,node=1`."""
    for field in fields:
        if (column := cells.peek(field)) and (unknown := np.isnan(amounts)).any():
            lists, codes = distinct(as_text(column.values).filter(unknown))
            # A list that ends in `+` has been cut, perhaps within the amount.
            found = pc.extract_regex(lists, rf"(?:^|,){resource}=(?P<amount>[^,+]+)(?:,|$)")
            listed = sizes_of(pc.struct_field(found, "amount"), column, unit)
            amounts = amounts.copy()
            amounts[unknown] = positive(np.append(listed, np.nan)[codes])
    return amounts


def gpus_in(column: Column) -> Floats:
    """0 for a list without any. A site may track only types, such as `gres/gpu:a100`."""

    def total(listed: str) -> float:
        found = re.findall(r"(?:^|,)gres/gpu(:[^=,]+)?=(\d{1,9})(?=,|$)", listed)
        untyped = [int(count) for kind, count in found if not kind]
        return untyped[0] if untyped else sum(int(count) for _, count in found) or np.nan

    lists, codes = distinct(as_text(column.values))
    counts = np.where(last_bytes(lists) == ord("+"), np.nan, 0)  # cut short
    if (some := matches(lists, "gres/gpu[:=]")).any():
        counts[some] = [total(listed) for listed in lists.filter(some).to_pylist()]
    return np.append(counts, np.nan)[codes]
