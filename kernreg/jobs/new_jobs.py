"""What a predictor may know of jobs at their submission, from a table or from one mapping."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernreg.compute.requests.codes import NO_LABEL
from kernreg.jobs.arrays import JobArrays, find_extra
from kernreg.jobs.resources import LIMITED
from kernreg.jobs.schema import LABEL_COLUMNS, SCHEMA, our_names
from kernreg.jobs.store.job_store import JobStore
from kernreg.jobs.store.records import Records
from kernreg.jobs.values import INPUTS, NO_SENSE, is_senseless, read_amount, read_job, read_label

_COMMON_LABELS = ("user", "group", "name", "queue", "job_type", "production")
_COMMON_NUMBERS = ("", "cpus", *(resource.limit for resource in LIMITED))


class NewJobs:
    """Jobs to predict, in the terms of a store's records.

    Attributes:
        count: The number of rows of a table; None for one mapping.
        fields: Any column, as an array for a table and as a number for one job. A label is its
            code, and all that the records lack share the next free one. `requested_*` are the
            users' own requests, and `submit` is NaN if it is not given.
        source: The typed arrays, or the mapping with typed values.
        records: Those of the store.
        now: Running jobs are taken to have run until this time.
    """

    __slots__ = ("count", "fields", "now", "records", "source", "vocabulary")

    def __init__(self, jobs: JobArrays | Mapping[Any, Any], store: JobStore, now: float) -> None:
        """`now` is in seconds since 1970, or NaN."""
        self.records = records = store.records
        self.vocabulary = vocabulary = records.vocabulary
        # The clock is never wound back, and a store without times has no use for `now`.
        self.now = now if now > store.clock and store.timed else store.clock
        self.source: Any
        self.fields: dict[str, Any]
        if isinstance(jobs, JobArrays):
            self.count: int | None = len(jobs)
            for resource in LIMITED:
                if (asked := jobs.numbers.get(resource.asked)) is not None:
                    own = np.where(asked > 0, asked, jobs.number(resource.limit))
                    jobs = jobs.with_numbers(**{resource.limit: own})
            self.source, self.fields = jobs, _TableFields(jobs, records)
            times = jobs.number("submit") if math.isnan(now) else np.full(len(jobs), now)
            self.fields["submit"] = np.where(store.timed, np.maximum(times, self.now), np.nan)
            return
        self.count, self.source = None, (job := read_job(jobs, outcomes=False))
        for name in INPUTS:
            if math.isnan(job.get(name, 0)):
                given = dict(zip(our_names(tuple(jobs)), jobs.values(), strict=True))[name]
                job |= {"events": NO_SENSE} if is_senseless(read_amount(name, given)) else {}
        for resource in LIMITED:
            if job.get(resource.asked, 0) > 0:
                job[resource.limit] = job[resource.asked]
        self.fields = fields = _JobFields()
        fields.job, fields.records = job, records
        for name in _COMMON_LABELS:
            fields[name] = vocabulary.get(job.get(name), len(vocabulary))
        for name in _COMMON_NUMBERS:
            fields[name] = job.get(name, math.nan)
        submit = job.get("submit", now) if math.isnan(now) else now
        fields["submit"] = max(submit, self.now) if store.timed else math.nan

    def __len__(self) -> int:
        return 1 if self.count is None else self.count

    def text(self, name: str) -> Any:
        """A column as text: `Labels` for a table, and a string or None for one job."""
        if self.count is not None:
            return self.source.label(name)
        if name in LABEL_COLUMNS:
            return self.source.get(name)
        return read_label(name, _value(self.source, name))


class _TableFields(dict[str, Any]):
    def __init__(self, jobs: JobArrays, records: Records) -> None:
        self._jobs, self._records = jobs, records

    def __missing__(self, name: str) -> np.ndarray:
        jobs, vocabulary = self._jobs, self._records.vocabulary
        if self._records.is_label(name):
            codes, texts = jobs.label(name)
            known = np.zeros(len(texts) + 1, np.int32)
            used = np.unique(codes[codes >= 0]) if len(texts) > len(codes) else range(len(texts))
            known[used] = [vocabulary.get(texts[code], len(vocabulary)) for code in used]
            known[-1] = NO_LABEL
        elif name in jobs.labels:  # numbers as text, or a mistake
            codes, texts = jobs.labels[name]
            known = np.array([*(read_amount(name, text) for text in texts), np.nan])
        else:
            return self.setdefault(name, jobs.number(name))
        return self.setdefault(name, known[codes])


class _JobFields(dict[str, Any]):
    __slots__ = ("job", "records")
    job: dict[Any, Any]
    records: Records

    def __missing__(self, name: str) -> float:
        value, vocabulary = _value(self.job, name), self.records.vocabulary
        if self.records.is_label(name):
            return vocabulary.get(read_label(name, value), len(vocabulary))
        amount = math.nan if value is None else read_amount(name, value)
        return math.nan if math.isinf(amount) else amount


def _value(job: dict[Any, Any], name: str) -> Any:
    if name in job or name in SCHEMA:
        return job.get(name)
    return job.get(find_extra([name], job).get(name))
