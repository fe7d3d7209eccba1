"""Training rows, with identical ones merged into a count, a mean and a scatter."""

from typing import NamedTuple

import numpy as np

from kernreg.compute.jit import compiled, inner, read_only
from kernreg.compute.threads import run_chunks, spans

_CHUNK = 1 << 16
_BUCKET_BITS = 3  # rows are shared out by so many bits of their hash, for threads to match them
_MISSING_BITS = np.uint64(0x7FF8000000000000)
_MIXER = np.uint64(0x9E3779B97F4A7C15)

Weights = np.ndarray | None  # one for each row; None is 1 for all


class Rows(NamedTuple):
    points: np.ndarray  # all rows × features
    heads: np.ndarray  # for each distinct row, its first position in `points`
    counts: np.ndarray  # the sum of its rows' weights
    means: np.ndarray  # of the target
    scatter: np.ndarray  # the sum of squared differences from that mean

    @classmethod
    def unmerged(cls, points: np.ndarray, values: np.ndarray, weights: Weights = None) -> "Rows":
        return cls.merged(points, values, np.arange(len(points)), weights)

    @classmethod
    def merged(
        cls, points: np.ndarray, values: np.ndarray, groups: np.ndarray, weights: Weights = None
    ) -> "Rows":
        """`groups` comes from `number_distinct`."""
        if groups[-1] == len(points) - 1:
            counts = np.ones(len(groups)) if weights is None else weights
            return cls(read_only(points), groups, counts, values, np.zeros(len(groups)))
        heads = np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))
        counts = np.bincount(groups, weights).astype(np.float64)
        rows = cls(read_only(points), heads, counts, values, values)
        return rows.with_values(values, groups, weights)

    def with_values(self, values: np.ndarray, groups: np.ndarray, weights: Weights) -> "Rows":
        """The same rows with other targets, one for each of `points`."""
        if len(self.heads) == len(values):
            return self._replace(means=values)
        # Measured from each group's first value, so that equal values average to themselves.
        first, each = values[self.heads], 1.0 if weights is None else weights
        means = first + np.bincount(groups, each * (values - first[groups])) / self.counts
        scatter = np.bincount(groups, each * (values - means[groups]) ** 2)
        return self._replace(means=means, scatter=scatter)

    def subset(self, chosen: np.ndarray) -> "Rows":
        """Some of the distinct rows; `points` is shared."""
        return Rows(self.points, *(field[chosen] for field in self[1:]))


def number_distinct(points: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
    """For each row, the number of its group of identical rows, in order of first appearance."""
    points, n = read_only(points), len(points)
    raw, hashes, firsts = points.view(np.uint64), np.empty(n, np.uint32), np.arange(n)
    run_chunks(lambda span: _hash(points, raw, hashes, *span), spans(n, _CHUNK), n_jobs)
    shift = 32 - _BUCKET_BITS if n > _CHUNK else 32

    def match(bucket: int) -> int:
        rows = np.flatnonzero(hashes >> shift == bucket)
        table = np.full(1 << (2 * len(rows)).bit_length(), -1, np.int32)
        return _match(points, rows, hashes[rows], table, firsts)

    if not any(run_chunks(match, range(1 << (32 - shift)), n_jobs)):
        return firsts
    return np.asarray(np.cumsum(firsts == np.arange(n))[firsts] - 1)


@compiled
def _hash(points: np.ndarray, raw: np.ndarray, hashes: np.ndarray, start: int, stop: int) -> None:
    for i in range(start, stop):
        code = np.uint64(0)
        for p in range(points.shape[1]):
            x = points[i, p]
            word = _MISSING_BITS if x != x else np.uint64(0) if x == 0 else raw[i, p]
            code = (code ^ word) * _MIXER
            code ^= code >> np.uint64(32)
        hashes[i] = (code * _MIXER) >> np.uint64(32)


@compiled
def _match(
    points: np.ndarray, rows: np.ndarray, hashes: np.ndarray, table: np.ndarray, firsts: np.ndarray
) -> int:
    """Point each repeat among `rows` to its first occurrence, and count the repeats."""
    last, repeats = len(table) - 1, 0
    for i in range(len(rows)):
        place = hashes[i] & last
        while table[place] >= 0:
            j = table[place]
            if hashes[j] == hashes[i] and _identical(points, rows[i], rows[j]):
                break
            place = (place + 1) & last
        if table[place] >= 0:
            firsts[rows[i]] = rows[table[place]]
            repeats += 1
        else:
            table[place] = i
    return repeats


@inner
def _identical(points: np.ndarray, i: int, j: int) -> bool:
    for p in range(points.shape[1]):
        a, b = points[i, p], points[j, p]
        if a != b and (a == a or b == b):
            return False
    return True


def chain_twins(groups: np.ndarray) -> np.ndarray:
    """For each row, how far ahead the next identical row lies; 0 for the last."""
    gaps = np.zeros(len(groups), np.int32)
    if groups[-1] < len(groups) - 1:
        _chain(groups, np.zeros_like(gaps), gaps)
    return gaps


@compiled
def _chain(groups: np.ndarray, following: np.ndarray, gaps: np.ndarray) -> None:
    for i in range(len(groups) - 1, -1, -1):
        if following[groups[i]]:
            gaps[i] = following[groups[i]] - i
        following[groups[i]] = i


def column_ranges(points: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
    """Shape (4, n_features): the least, the greatest, the least above 0, and the count of NaN."""
    points = read_only(points)

    def measure(span: tuple[int, int]) -> np.ndarray:
        found = np.repeat([[np.inf], [-np.inf], [np.inf], [0.0]], points.shape[1], axis=1)
        _widen(points[slice(*span)], *found)
        return found

    if len(points) <= _CHUNK:
        return measure((0, len(points)))
    low, high, positive, missing = np.stack(
        run_chunks(measure, spans(len(points), _CHUNK), n_jobs), 1
    )
    return np.array([low.min(0), high.max(0), positive.min(0), missing.sum(0)])


@compiled
def _widen(
    points: np.ndarray, low: np.ndarray, high: np.ndarray, positive: np.ndarray, missing: np.ndarray
) -> None:
    for i in range(len(points)):
        for p in range(points.shape[1]):
            x = points[i, p]
            low[p] = x if x < low[p] else low[p]
            high[p] = x if x > high[p] else high[p]
            positive[p] = x if (x > 0) & (x < positive[p]) else positive[p]
            missing[p] += x != x
