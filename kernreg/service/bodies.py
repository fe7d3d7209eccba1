"""The JSON bodies that the service takes, and their limits."""

import codecs
import json
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import orjson
import pandas as pd

from kernreg.common.errors import InputError, Row
from kernreg.common.text import quoted
from kernreg.common.units import MIB
from kernreg.jobs.arrays import find_extra
from kernreg.jobs.schema import SCHEMA, our_name, our_names
from kernreg.jobs.table import as_job_table

MAX_QUESTION_BYTES = MIB
MAX_RECORDS_BYTES = 16 * MIB
_RECORDS_AT_ONCE = 1000

Job = dict[str, Any]


def read_json(body: bytes, loads: Callable[[bytes], Any] = orjson.loads) -> Any:
    """Any JSON value."""
    try:
        return loads(body.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON: {error}") from None


def check_job(job: Any) -> Job:
    """`job`, if it is an object of single values."""
    if type(job) is not dict:
        raise InputError(f'a job is an object such as {{"name": "align"}}, not {quoted(job)}')
    if not {list, dict}.isdisjoint(map(type, job.values())):
        name = next(name for name, value in job.items() if isinstance(value, list | dict))
        raise InputError(f"{quoted(name)} must be one value; send several jobs as a list")
    return job


def read_records(body: bytes, extra_columns: Collection[str] = ()) -> list[Job]:
    """The one or more records of a post, with our columns and these: a table has all for each."""
    # The hook is Python code, at which requests get their turn; a parser alone would hold them up.
    value = read_json(body, partial(json.loads, object_hook=lambda job: job))
    records = value if isinstance(value, list) else [value]
    for number, record in enumerate(records, 1):
        if not any(map(our_name, check_job(record))):
            raise InputError(f"job {number} has none of a job's columns, such as job_id or runtime")
    if not records:
        raise InputError("the list has no job")
    return [wanted(record, extra_columns) for record in records]


def wanted(record: Job, extra_columns: Collection[str] = ()) -> Job:
    """Our columns of a record under our names, and these."""
    job = dict(zip(our_names(tuple(record)), record.values(), strict=True))
    extra = {name: job[own] for name, own in find_extra(extra_columns, job).items()}
    return {name: job[name] for name in job if name in SCHEMA or name == "origin"} | extra


def as_table(records: list[Job]) -> pd.DataFrame:
    """`as_job_table` in steps, since pandas lets no other thread run while it takes in a list."""
    tables = []
    for start in range(0, len(records), _RECORDS_AT_ONCE):
        try:
            tables.append(as_job_table(records[start : start + _RECORDS_AT_ONCE]))
        except InputError as error:
            parts = (Row(p.number + start) if isinstance(p, Row) else p for p in error.parts)
            raise InputError(*parts) from None
    return pd.concat(tables, ignore_index=True)
