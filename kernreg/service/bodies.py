"""The JSON bodies that the service takes, and their limits."""

import json
from typing import Any

from kernreg.common.errors import InputError
from kernreg.common.text import quoted
from kernreg.common.units import MIB
from kernreg.jobs.schema import our_name

MAX_QUESTION_BYTES = MIB
MAX_RECORDS_BYTES = 16 * MIB

Job = dict[str, Any]


def read_json(body: bytes) -> Any:
    """Any JSON value."""
    try:
        return json.loads(body.decode("utf-8-sig"))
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


def read_records(body: bytes) -> list[Job]:
    """The one or more records of a post."""
    value = read_json(body)
    records = value if isinstance(value, list) else [value]
    for number, record in enumerate(records, 1):
        if not any(map(our_name, check_job(record))):
            raise InputError(f"job {number} has none of a job's columns, such as job_id or runtime")
    if not records:
        raise InputError("the list has no job")
    return records
