"""The hashes by which jobs are recognised. Saved models hold these hashes, so they never change."""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernreg.common.optional import pa, pd, text_dtype
from kernreg.compute.jit import read_only
from kernreg.compute.requests.text_hash import hash_texts, mixed
from kernreg.jobs.arrays import JobArrays, Labels
from kernreg.jobs.schema import TIME_COLUMNS

Hashes = NDArray[np.uint64]

# What stands for a job without an id.
_WHOLE_RECORD = (
    *("user", "group", "name", "queue", "state", "submit", "start", "end", "runtime"),
    *("cpu_time", "requested_time", "memory", "requested_memory", "cpus", "nodes", "tasks"),
    *("job_type", "production", "version", "run", "trigger", "hs06", "events", "file_size"),
    *("event_size", "luminosity", "multiplicity", "time_per_event"),
)


class JobHashes(NamedTuple):
    """For each job. They are sums, so that a part can be left out or added.

    Attributes:
        id: Its id with its array index or step; without one, its user and first moment.
        record: Its id and submit time; without an id, its whole record. Neither has the cluster.
    """

    id: Hashes
    record: Hashes
    cluster: Hashes


def hashes_of(jobs: JobArrays) -> JobHashes:
    ids, named = np.zeros(len(jobs), np.uint64), has_id(jobs)
    for name in ("job_id", "record_id"):
        if name in jobs.labels:
            ids = np.where(jobs.has(name), _hashed_labels(jobs.labels[name], "job_id"), ids)
    ids, submit = ids + _sum(jobs, ("array_index", "step")), _sum(jobs, ("submit",))
    record = ids + submit
    if not named.all():
        first = np.where(jobs.has("submit"), submit, _sum(jobs, ("start",)))
        ids = np.where(named, ids, _sum(jobs, ("user",)) + first + np.uint64(1))
        record = np.where(named, record, _sum(jobs, _WHOLE_RECORD))
    return JobHashes(ids, record, _sum(jobs, ("cluster",)))


def has_id(jobs: JobArrays) -> np.ndarray:
    """For each job, whether it has an id."""
    return jobs.has("job_id") | jobs.has("record_id")


@lru_cache(maxsize=64)
def cluster_hash(name: str | None) -> np.uint64:
    """As in `JobHashes`."""
    return np.uint64(0) if name is None else _salted(_of_texts([name]), "cluster")[0]


def with_number(hashes: Hashes, numbers: np.ndarray) -> Hashes:
    """A hash of both, which is the first alone where the number is NaN."""
    bits = mixed((numbers + 0.0).view(np.uint64) + np.uint64(1))
    return np.where(np.isnan(numbers), hashes, hashes + bits)


def ordinals(hashes: Hashes) -> np.ndarray:
    """For each hash, how many equal ones come before it."""
    counts = np.zeros(len(hashes), np.intp)
    if len(hashes) > 1 and (np.diff(np.sort(hashes)) == 0).any():
        order = np.argsort(hashes, kind="stable")
        counts[order] = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    return counts


def _sum(jobs: JobArrays, columns: Iterable[str]) -> Hashes:
    """A sum over the known values, so that an absent column and a null one hash alike."""
    total = np.zeros(len(jobs), np.uint64)
    for name in columns:
        if name in jobs.labels:
            total += _hashed_labels(jobs.labels[name], name)
        elif name in jobs.numbers:
            known = ~np.isnan(values := jobs.numbers[name])
            plain = _microseconds(values[known]) if name in TIME_COLUMNS else values[known]
            total[known] += _salted(plain.view(np.uint64), name)
    return total


def _microseconds(seconds: np.ndarray) -> np.ndarray:
    whole = np.floor(seconds)
    return whole.astype(np.int64) * 10**6 + np.rint((seconds - whole) * 1e6).astype(np.int64)


def _hashed_labels(labels: Labels, name: str) -> Hashes:
    codes, texts = labels
    if len(texts) > len(codes):  # a part of a larger table
        known = codes >= 0
        texts = pd.array(texts, dtype=text_dtype(), copy=False).take(codes[known])
        codes = np.where(known, known.cumsum() - 1, -1)
    return np.append(_salted(_of_texts(texts), name), np.uint64(0))[codes]


def _of_texts(texts: Any) -> Hashes:
    if type(texts) is list and len(texts) == 1:  # Arrow would take ten times as long
        data = np.frombuffer(texts[0].encode(), np.uint8)
        return hash_texts(data, read_only(np.array([0, len(data)]), np.int64))
    array = pa.array(texts, pa.large_string())
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    _, offsets, buffer = array.buffers()
    offsets = np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1]
    return hash_texts(
        read_only(np.frombuffer(buffer or b"", np.uint8), np.uint8), read_only(offsets, np.int64)
    )


def _salted(values: Hashes, name: str) -> Hashes:
    return mixed(mixed(values) ^ _salt(name))


@cache
def _salt(name: str) -> Hashes:
    return mixed(_of_texts([name]))
