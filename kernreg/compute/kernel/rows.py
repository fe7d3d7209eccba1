"""Training rows, with identical ones merged into a count, a mean and a scatter."""

from typing import NamedTuple

import numpy as np

from kernreg.compute.jit import compiled, inner, read_only
from kernreg.compute.threads import spans

_CHUNK = 1 << 20
_MISSING_BITS = np.uint64(0x7FF8000000000000)
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Rows(NamedTuple):
    points: np.ndarray  # all rows × features
    heads: np.ndarray  # for each distinct row, its first position in `points`
    counts: np.ndarray
    means: np.ndarray  # of the target
    scatter: np.ndarray  # the sum of squared differences from that mean

    @classmethod
    def unmerged(cls, points: np.ndarray, values: np.ndarray) -> "Rows":
        n = len(points)
        return cls(read_only(points), np.arange(n), np.ones(n), values, np.zeros(n))

    @classmethod
    def merged(cls, points: np.ndarray, values: np.ndarray, groups: np.ndarray) -> "Rows":
        """`groups` comes from `number_distinct`."""
        if groups[-1] == len(points) - 1:
            return cls.unmerged(points, values)
        heads = np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))
        counts = np.bincount(groups).astype(np.float64)
        # Measured from each group's first value, so that equal values average to themselves.
        means = values[heads] + np.bincount(groups, values - values[heads][groups]) / counts
        scatter = np.bincount(groups, (values - means[groups]) ** 2)
        return cls(read_only(points), heads, counts, means, scatter)

    def subset(self, chosen: np.ndarray) -> "Rows":
        points = read_only(self.points[self.heads[chosen]])
        return Rows(points, np.arange(len(chosen)), *(field[chosen] for field in self[2:]))


def number_distinct(points: np.ndarray) -> np.ndarray:
    """For each row, the number of its group of identical rows, in order of first appearance."""
    points = read_only(points)
    table = np.full(1 << (len(points) * 3 // 2).bit_length(), -1, np.int32)
    groups = np.empty(len(points), np.int64)
    found = 0
    for start, stop in spans(len(points), _CHUNK):
        found = _number(points, points.view(np.uint64), table, groups, start, stop, found)
    return groups


@compiled
def _number(
    points: np.ndarray,
    raw: np.ndarray,
    table: np.ndarray,
    groups: np.ndarray,
    start: int,
    stop: int,
    found: int,
) -> int:
    last = len(table) - 1
    for i in range(start, stop):
        code = np.uint64(0)
        for p in range(points.shape[1]):
            x = points[i, p]
            word = _MISSING_BITS if x != x else np.uint64(0) if x == 0 else raw[i, p]
            code = (code ^ word) * _MIXER
            code ^= code >> np.uint64(32)
        groups[i] = np.int64((code * _MIXER) >> np.uint64(32)) & last
    # A loop of its own, so that the processor can fetch table entries ahead.
    for i in range(start, stop):
        place = groups[i]
        while table[place] >= 0 and not _identical(points, i, table[place]):
            place = (place + 1) & last
        if table[place] >= 0:
            groups[i] = groups[table[place]]
        else:
            table[place], groups[i] = i, found
            found += 1
    return found


@inner
def _identical(points: np.ndarray, i: int, j: int) -> bool:
    for p in range(points.shape[1]):
        a, b = points[i, p], points[j, p]
        if a != b and (a == a or b == b):
            return False
    return True


@compiled(fastmath=True)
def chain_twins(groups: np.ndarray) -> np.ndarray:
    """For each row, how far ahead the next identical row lies; 0 for the last."""
    following = np.zeros(len(groups), np.int32)
    gaps = np.zeros(len(groups), np.int32)
    for i in range(len(groups) - 1, -1, -1):
        if following[groups[i]]:
            gaps[i] = following[groups[i]] - i
        following[groups[i]] = i
    return gaps


@compiled
def column_ranges(points: np.ndarray) -> np.ndarray:
    """Shape (4, n_features): the least, the greatest, the least above 0, and the count of NaN."""
    found = np.empty((4, points.shape[1]))
    low, high, positive, missing = found[0], found[1], found[2], found[3]
    for p in range(points.shape[1]):
        low[p], high[p], positive[p], missing[p] = np.inf, -np.inf, np.inf, 0.0
    for i in range(len(points)):
        for p in range(points.shape[1]):
            x = points[i, p]
            low[p] = x if x < low[p] else low[p]
            high[p] = x if x > high[p] else high[p]
            positive[p] = x if 0 < x < positive[p] else positive[p]
            missing[p] += x != x
    return found


@compiled
def is_encoded(points: np.ndarray, nominal: np.ndarray, largest: float) -> bool:
    """Whether no number exceeds `largest`, and categories are codes that float32 tells apart."""
    bad = False
    flat = points.reshape(points.size)
    for j in range(len(flat)):
        bad |= abs(flat[j]) > largest
    for p in nominal:
        for i in range(len(points)):
            x = points[i, p]
            bad |= (x < 0) | (x > 2**24) | (x > np.floor(x))
    return not bad
