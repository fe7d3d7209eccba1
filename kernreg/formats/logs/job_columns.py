"""From cells to the job table: the parser for each of our columns, and the source's others."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.common.errors import Count, InputError, warn
from kernreg.common.text import column_key
from kernreg.common.units import BYTES_IN, SECONDS_IN
from kernreg.compute.threads import run_chunks
from kernreg.formats.cells.arrays import TEXT, Floats, mask, matches
from kernreg.formats.cells.dates import times
from kernreg.formats.cells.numbers import numbers
from kernreg.formats.cells.plain import as_written, frame_of
from kernreg.formats.cells.quantities import durations, sizes, stated_unit
from kernreg.formats.cells.sheet import Cells, Column, is_unnamed
from kernreg.formats.cells.text import MISSING_TEXT, as_text, categories, relabel, words
from kernreg.jobs.schema import COLUMNS, CORE_COLUMNS, SCHEMA, TIME_COLUMNS
from kernreg.jobs.states import STATES, state_name

_NUMBERED = ("job_id", "user", "group", "queue", "production", "event_type", "array_index")
_GROUPED = r"^[1-9]\d?\d?(([, ]\d{3})+|(\.\d{3}){2,})$"
_OUR_KEYS = {column_key(name) for name in COLUMNS}


class StateError(InputError):
    """The column that should hold the states holds something else."""


def job_columns(found: Mapping[str, Column]) -> dict[str, Any]:
    """Parse columns that have been matched with our names."""
    moments = times({name: found[name] for name in TIME_COLUMNS if name in found})
    columns = {
        name: moments[name] if name in moments else _job_column(name, column)
        for name, column in found.items()
    }
    for name in _NUMBERED:
        # HTCondor's ids, which come with a cluster, really do end in ".0".
        if name in columns and not (name == "job_id" and "cluster" in columns):
            columns[name] = plain_digits(columns[name])
    return columns


def plain_digits(labels: Any) -> Any:
    """Spreadsheets show 13,332,803, SQL 7.000, and pandas 7.0 once a column has a blank."""
    if matches(labels[:100], _GROUPED).any():
        digits = pc.replace_substring_regex(labels, r"\D", "")
        return pc.if_else(matches(labels, _GROUPED), digits, labels)
    known = labels.drop_null()
    padded = len(known) and re.fullmatch(r"\d+(\.0+)", known[0].as_py())
    if not padded or not mask(pc.ends_with(known, padded[1])).all():
        return labels
    return pc.utf8_slice_codeunits(labels, 0, -len(padded[1]))


def _job_column(name: str, column: Column) -> Any:
    if name == "state":
        return states(column)
    if SCHEMA[name].kind == "id":
        return words(column)
    if name == "name":  # a job may be called None
        return categories(column, missing=tuple(word for word in MISSING_TEXT if word != "None"))
    if SCHEMA[name].kind in ("label", "flag"):
        return categories(column)
    if SCHEMA[name].unit == "s":
        return durations(column, unit=stated_unit(column, SECONDS_IN))
    if SCHEMA[name].unit == "B":
        return sizes(column, unit=stated_unit(column, BYTES_IN))
    return numbers(column)


def states(column: Column) -> Any:
    """Our name for each state. A word that we do not know is no success, so it counts as failed."""
    written = as_text(column.values)
    names = relabel(written, state_name)
    if names.null_count == written.null_count:
        return names
    written = words(column)
    unknown = mask(names.is_null()) & mask(written.is_valid())
    if unknown.any():
        problem, count = f"{column.cite(unknown)} is not a job state", int(unknown.sum())
        if 2 * count > len(written) - written.null_count:
            raise StateError(f"{problem} ({', '.join(STATES)})")
        parts = f"{problem}; ", Count(count, "such job"), " taken as failed"
        warn(*parts, kind="unknown_states", place=column.name)
        return with_state(names, unknown, "failed")
    return names


def text_or_null(cells: Cells, *names: str, missing: tuple[str, ...] = ("",)) -> Any:
    """The text of the first of these columns that is there, or null throughout."""
    column = cells.use(*names)
    return words(column, missing=missing) if column else column.values


def log_frame(cells: Cells, ours: Mapping[str, Any]) -> pd.DataFrame:
    """Our columns, without optional ones that say nothing; then those that were not used."""
    ours = {name: v for name, v in ours.items() if name in CORE_COLUMNS or _says_something(v)}
    unused = [column for column in cells.unused() if not is_unnamed(column.name)]
    values = run_chunks(as_written, unused, cells.threads)
    others = {kept_name(column.name): v for column, v in zip(unused, values, strict=True)}
    frame = frame_of({**ours, **others}, cells.rows)
    frame.attrs["unlisted"] = tuple(others)
    return frame


def _says_something(values: Any) -> bool:
    return bool(np.any(values > 0) if type(values) is np.ndarray else len(values.drop_null()))


def kept_name(name: str) -> str:
    """A source column's name, changed if it would pass for one of ours."""
    return f"source_{name}" if column_key(name) in _OUR_KEYS else name


def virtual_where(memory: Floats) -> dict[str, Any]:
    """The columns for a source that has no resident memory, but address space."""
    return {"memory": memory} | ({"memory_is_virtual": memory > 0} if (memory > 0).any() else {})


def with_state(current: Any, where: Any, state: str) -> Any:
    """The states, changed in some places."""
    return pc.if_else(where, pa.scalar(state, TEXT), current)
