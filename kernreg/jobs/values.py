"""One value of a job, read by the schema. Tables apply these rules to their distinct values."""

import math
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, cast

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.optional import pd
from kernreg.common.text import category_text, well_formed
from kernreg.common.units import parse_duration, parse_size
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.schema import SCHEMA, our_names
from kernreg.jobs.states import STATES, state_name

RESULTS = (*RESOURCES, "cpu_time")  # a job with one has completed
MAX_EPOCH_SECONDS = 2.5e11  # beyond the year 9999, a number is not in seconds
INPUTS = ("events", "file_size", "event_size", "cpus")
NO_SENSE = -3.0  # as its `events`, this marks a new job with an input that cannot be
_NO_LIMIT = 2**32 - 2  # Slurm's marks for a time limit that is unset or infinite
_EPOCH = datetime(1970, 1, 1)
_WITH_UNIT: dict[str | None, Callable[[str], float]] = {"s": parse_duration, "B": parse_size}


def read_job(job: Mapping[Any, Any], *, outcomes: bool = True) -> dict[Any, Any]:
    """A mapping under our names, with text or None, and floats or NaN, in our columns.

    Times become seconds since 1970, and other columns stay as they are. Without `outcomes`, what
    is known only after a job has run is left out.
    """
    return {
        name: job[key] if read is None else read(name, job[key])
        for key, name, read in _readers(tuple(job), outcomes)
    }


def read_label(name: str, value: Any) -> str | None:
    if type(value) is not str:
        value = None if value is None or is_missing(value) else category_text(value)
    if value and not value.isascii():
        value = well_formed(value)
    return (production_name(value) if name == "production" else value) if value else None


def read_state(name: str, value: Any) -> str | None:
    word = read_label(name, value) or ""
    state = word if word in STATES else state_name(word)
    if state is None and word.strip():
        raise InputError(f"{name} must be one of {', '.join(STATES)}, not {word!r}")
    return state


def read_flag(name: str, value: Any) -> bool:
    return str(read_label(name, value)).lower() in ("true", "1")


def read_amount(name: str, value: Any) -> float:
    """A number, a timedelta, or text, which has a unit if the column has one. NaN if missing."""
    try:
        return float(value) if type(value) is not np.timedelta64 else value / np.timedelta64(1, "s")
    except (TypeError, ValueError):
        if is_missing(value):
            return math.nan
    if hasattr(value, "total_seconds"):
        return float(value.total_seconds())
    if isinstance(value, str) and name in SCHEMA and SCHEMA[name].unit:
        try:
            return _WITH_UNIT[SCHEMA[name].unit](value)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    raise InputError(f"{name} must be a number, not {value!r}")


def is_known(name: str, amounts: Any) -> Any:
    """Sources write 0, -1 or infinity for what they do not know. For a number or an array."""
    most = _NO_LIMIT if SCHEMA[name].positive and SCHEMA[name].unit == "s" else math.inf
    return (amounts > 0 if SCHEMA[name].positive else amounts >= 0) & (amounts < most)


def is_senseless(amounts: Any) -> Any:
    """Of a new job's input, which must then not pass for the usual one. -1 and -2 mean unknown."""
    return (amounts < -2) | (amounts == math.inf)


def read_number(name: str, value: Any) -> float:
    amount = value if type(value) is float else read_amount(name, value)
    return amount if 0 < amount < _NO_LIMIT or is_known(name, amount) else math.nan


def read_time(name: str, value: Any) -> float:
    """Seconds since 1970, or NaN. A time without a zone counts as UTC."""
    if is_missing(value):
        return math.nan
    try:
        time = _parsed(value) if _is_date_text(value) else value
        time = time.astype("M8[us]").item() if isinstance(time, np.datetime64) else time
        if isinstance(time, datetime):
            naive = time if time.tzinfo is None else time.astimezone(UTC).replace(tzinfo=None)
            return (naive - _EPOCH).total_seconds()
        if not isinstance(value, np.datetime64) and abs(float(time)) < MAX_EPOCH_SECONDS:
            return float(time)
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"{name} must be a datetime, ISO 8601 text or seconds since 1970, not {value!r}"
    )


def derived(job: Mapping[str, Any]) -> dict[str, Any]:
    """The run time and time per event where they follow from other columns: numbers or arrays."""
    found = {}
    if "runtime" not in job and "start" in job and "end" in job:
        elapsed = np.round(job["end"] - job["start"], 6)
        # Local times can run backwards when the clocks change.
        found["runtime"] = np.where(elapsed >= 0, elapsed, np.nan)[()]
    if "hs06" in job and "cpu_time" in job and "events" in job:
        with np.errstate(over="ignore"):  # an infinite cost is unknown
            cost = (
                job["hs06"] * job["cpu_time"] / np.where(job["events"] > 0, job["events"], np.nan)
            )
        given = job.get("time_per_event", np.nan)
        cost = np.where(is_known("time_per_event", cost), cost, np.nan)
        found["time_per_event"] = np.where(np.isnan(given), cost, given)[()]
    return found


def production_name(text: str) -> str:
    """Reports pad a production's number with zeros and database exports do not."""
    return re.sub(r"^0+(?=[0-9]+$)", "", text) if text.startswith("0") else text


READERS: dict[str, Callable[[str, Any], Any]] = {
    "id": read_label,
    "label": read_label,
    "state": read_state,
    "flag": read_flag,
    "number": read_number,
    "time": read_time,
}


@lru_cache(maxsize=256)
def _readers(keys: tuple[Any, ...], outcomes: bool) -> list[tuple[Any, Any, Any]]:
    return [
        (key, name, READERS[SCHEMA[name].kind] if name in SCHEMA else None)
        for key, name in zip(keys, our_names(keys), strict=True)
        if outcomes or name not in SCHEMA or SCHEMA[name].known != "end"
    ]


def _is_date_text(value: Any) -> bool:
    """Nine digits or more are seconds, as eight may be a date."""
    return isinstance(value, str) and not re.fullmatch(r"\d{9,}(\.\d*)?", value)


def _parsed(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:  # as a table would read it, which allows 2024-3-1 too
        return cast(datetime, pd.to_datetime(text, format="ISO8601"))


def is_missing(value: Any) -> bool:
    if value is None or isinstance(value, str):
        return not value
    differs = value != value
    return differs is True or differs is np.True_ or type(value).__name__ == "NAType"
