"""A job as `--set` describes it."""

import difflib
from collections.abc import Callable, Sequence

from kernreg.common.errors import InputError, warn
from kernreg.common.text import column_key
from kernreg.common.units import MIB, parse_duration, parse_size
from kernreg.jobs.resources import LIMITED
from kernreg.jobs.schema import COLUMNS, OUTCOME_COLUMNS, SCHEMA, our_name

Values = dict[str, str | float | None]

_SHARES = ("memory_per_cpu", "memory_per_gpu")
_SIZES = (*_SHARES, *(c for r in LIMITED if r.unit == "B" for c in (r.limit, r.asked)))
_MIN_LIKELY_TIME = 300  # to sbatch, a bare number is minutes
_USUAL = {
    "time": "requested_time",
    "mem": "requested_memory",
    "memory": "requested_memory",
    "partition": "queue",
    "account": "group",
    "mempercpu": "memory_per_cpu",
}


def column_named(name: str, flag: str, extra: Sequence[str] = ()) -> str:
    """The job table's spelling of a column that is known at submission."""
    names = (*extra, *(column for column in COLUMNS if column not in OUTCOME_COLUMNS))
    known = {column_key(column): column for column in names}
    if found := known.get(column_key(our_name(name) or name)):
        return found
    close = _USUAL.get(column_key(name)) or next(iter(difflib.get_close_matches(name, names)), None)
    hint = f"is it {close}?" if close else f"use one of {', '.join(names)}"
    raise InputError(f"{flag}: {name!r} is not a column known at submission; {hint}")


def parse_settings(settings: Sequence[str], extra: Sequence[str]) -> Values:
    """The values of `COLUMN=VALUE` options; `extra` are the model's own columns."""
    values: Values = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes COLUMN=VALUE, such as user=ada, not {setting!r}")
        column = column_named(name, "--set", (*extra, *_SHARES))
        if column in values:
            raise InputError(f"--set names {column} twice")
        values[column] = _value(column, text) if text.strip() else None
    return values


def parse_time(text: str, flag: str) -> float:
    """Seconds, with a warning for a bare number that looks like minutes."""
    seconds = _parsed(parse_duration, text, flag)
    if text.strip().isdigit() and 0 < seconds < _MIN_LIKELY_TIME:
        warn(f"{flag}: {text} without a unit is in seconds; did you mean {text}m?")
    return seconds


def parse_memory(text: str, flag: str) -> float:
    """Bytes, with a warning for a bare number that looks like megabytes."""
    size = _parsed(parse_size, text, flag)
    if 0 < size < MIB and not text.strip()[-1].isalpha():
        warn(f"{flag}: {text} without a unit is in bytes; did you mean {text}M or {text}G?")
    return size


def _value(column: str, text: str) -> str | float:
    if column in _SIZES:
        return parse_memory(text, f"--set {column}")
    if column in SCHEMA and SCHEMA[column].unit == "s":
        return parse_time(text, f"--set {column}")
    return text


def _parsed(parse: Callable[[str], float], text: str, flag: str) -> float:
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error
