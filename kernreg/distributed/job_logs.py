"""Workers read and convert a job log's batches, and this process learns them in their order."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from uuid import uuid4

import pandas as pd
from distributed import Client

from kernreg.common.errors import DataWarning, collected_warnings, reissue
from kernreg.distributed.partitions import absolute, on_a_shared_disk
from kernreg.distributed.tasks import in_order, task
from kernreg.formats.interpreting import Paths
from kernreg.formats.reading import PartReader, job_log_parts, read_jobs


def job_batches(client: Client, paths: Paths, **options: Any) -> Iterator[pd.DataFrame]:
    """The very tables of `read_job_batches`. A log that is one batch by its format is read here."""
    options["join"] = [absolute(path) for path in options.get("join") or ()]
    if not (parts := job_log_parts(paths, **options)):
        yield read_jobs(paths, **options)
        return
    token = uuid4().hex
    tasks = [task(partial(_read, p), name="jobs", place=(token, n)) for n, p in enumerate(parts)]
    for batches, warnings in in_order(client, tasks):
        for warning in warnings:
            reissue(warning)
        while batches:
            yield batches.pop(0)


def _read(part: PartReader) -> tuple[list[pd.DataFrame], list[DataWarning]]:
    with on_a_shared_disk(), collected_warnings() as warnings:
        return list(part()), warnings
