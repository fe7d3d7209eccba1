"""Summaries of bounded size from which quantiles are read, with no distribution assumed.

Both depend on which rows were seen and not on their batching, so partitions merge to what one
pass would give. Every update returns a new summary.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from kernreg.common.model_file import State
from kernreg.compute.jit import read_only
from kernreg.compute.streaming.row_hash import hash_rows
from kernreg.compute.threads import spans
from kernreg.estimators.streaming.running_fit import aged, stored_array

BINS = 2048
SAMPLE_ROWS = 4096
_CHUNK = 1 << 16
# A row that repeats is sampled once or not at all, so its count is scaled up only this far.
_MAX_REPEATS = 16


def predictive_quantile(
    low: np.ndarray, high: np.ndarray, weights: np.ndarray, q: np.ndarray
) -> np.ndarray:
    """Rank q(n + 1) of n values, which the next value stays below with probability q.

    The values come in sorted bins, each spread evenly from `low` to `high`.
    """
    ends = np.cumsum(weights)
    half_row = np.minimum(weights, 1) / 2
    ranks = np.column_stack([ends - weights + half_row, ends - half_row]).ravel()
    wanted = np.clip(q * (ends[-1] + 1) - 0.5, 0.5, ends[-1] - 0.5)
    return np.asarray(np.interp(wanted, ranks, np.column_stack([low, high]).ravel()))


def _chunks(n: int, counts: np.ndarray | None) -> Iterator[tuple[slice, np.ndarray | None, float]]:
    """Parts of `n` rows, each with its sample weights and their sum."""
    for start, stop in spans(n, _CHUNK):
        some = None if counts is None else counts[start:stop]
        yield slice(start, stop), some, stop - start if some is None else float(some.sum())


def _in_order(bits: np.ndarray) -> np.ndarray:
    """Turn the bits of floats into integers that sort as the floats do, or back."""
    return np.asarray(bits ^ ((bits >> 63) & np.iinfo(np.int64).max))


@dataclass(frozen=True)
class ValueHistogram:
    """Counts of values that share their leading bits, keeping as many bits as BINS allows.

    It is exact up to BINS distinct values; beyond that a bin is about 0.1% to 1% of its value.
    """

    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    dropped_bits: int = 0

    def updated(self, y: np.ndarray, counts: np.ndarray | None, decay: float) -> Self:
        histogram = self
        for part, some, span in _chunks(len(y), counts):
            keys = _in_order((y[part] + 0.0).view(np.int64)) >> histogram.dropped_bits
            if decay == 1 and some is None:
                keys, weights = np.unique(keys, return_counts=True)
            else:
                weights = aged(len(keys), some, decay)[1]
            histogram = histogram._joined(decay**span, keys, weights, histogram.dropped_bits)
        return histogram

    def merged(self, later: Self, span: float, decay: float) -> Self:
        return self._joined(decay**span, later.keys, later.weights, later.dropped_bits)

    def _joined(self, fading: float, keys: np.ndarray, weights: np.ndarray, dropped: int) -> Self:
        bits = max(dropped, self.dropped_bits)
        own = self.keys >> (bits - self.dropped_bits)
        keys = np.concatenate([own, keys >> (bits - dropped)])
        weights = np.concatenate([self.weights * fading, weights])
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        while np.count_nonzero(keys[1:] != keys[:-1]) >= BINS:
            keys >>= 1
            bits += 1
        firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        sums = np.add.reduceat(weights[order], firsts)
        return type(self)(keys[firsts], sums, bits)

    def quantile(self, q: np.ndarray, mean_count: float) -> np.ndarray:
        first = self.keys << self.dropped_bits
        last = first + ((1 << self.dropped_bits) - 1)
        low, high = _in_order(first).view(np.float64), _in_order(last).view(np.float64)
        return predictive_quantile(low, high, self.weights / min(mean_count, 1), q)

    def to_state(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State) -> Self:
        size, bits = len(state["keys"]), int(state["dropped_bits"])
        keys = stored_array(state, "keys", (size,), np.int64)
        weights = stored_array(state, "weights", (size,))
        if not (0 < size <= BINS and 0 <= bits < 63 and np.all(weights >= 0)):
            raise ValueError("the histogram is out of range")
        return cls(keys, weights, bits)


@dataclass(frozen=True)
class RowSample:
    """The SAMPLE_ROWS distinct rows of highest priority (Duffield, Lund and Thorup's sampling).

    A row's priority is its weight over a uniform number, here its hash. Residuals are taken from
    the sample when asked for, so they always belong to the present model.
    """

    rows: np.ndarray  # the features, then the target
    hashes: np.ndarray
    ages: np.ndarray  # rows since the latest occurrence
    weights: np.ndarray  # of all occurrences

    @classmethod
    def empty(cls, n_features: int) -> Self:
        return cls(np.zeros((0, n_features + 1)), np.zeros(0, np.uint64), np.zeros(0), np.zeros(0))

    def updated(
        self, X: np.ndarray, y: np.ndarray, counts: np.ndarray | None, decay: float
    ) -> Self:
        sample = self
        for part, some, span in _chunks(len(y), counts):
            hashes = hash_rows(read_only(X[part]), read_only(y[part]))
            ages, weights = aged(len(hashes), some, decay)
            sample = sample._aged(span, decay)
            new = np.flatnonzero(_priority(hashes, ages, decay) >= sample._floor(decay))
            if len(new):
                rows = np.column_stack([X[part][new], y[part][new]])
                later = type(self)(rows, hashes[new], ages[new], weights[new])
                sample = sample._joined(later, decay)
        return sample

    def merged(self, later: Self, span: float, decay: float) -> Self:
        return self._aged(span, decay)._joined(later, decay)

    def reordered(self, columns: list[int]) -> Self:
        return replace(self, rows=np.ascontiguousarray(self.rows[:, columns]))

    def quantile(
        self, values: np.ndarray, decay: float, q: np.ndarray, mean_count: float
    ) -> np.ndarray:
        """The quantile over all rows seen of something that has `values` in the sampled rows."""
        weights, latest = self.weights / min(mean_count, 1), decay**self.ages
        stands_for = float(np.exp(self._floor(decay)))
        repeats = np.minimum(
            weights / np.maximum(latest, 1e-300), _MAX_REPEATS * max(mean_count, 1)
        )
        weights = np.maximum(weights, repeats * stands_for) / max(stands_for, 1.0)
        order = np.argsort(values, kind="stable")
        return predictive_quantile(values[order], values[order], weights[order], q)

    def _floor(self, decay: float) -> float:
        """The logarithm of the priority that a row needs to get in."""
        if len(self.rows) < SAMPLE_ROWS:
            return -np.inf
        return float(_priority(self.hashes, self.ages, decay).min())

    def _aged(self, rows: float, decay: float) -> Self:
        return replace(self, ages=self.ages + rows, weights=self.weights * decay**rows)

    def _joined(self, later: Self, decay: float) -> Self:
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        rows, hashes, ages, weights = map(np.concatenate, pairs)
        order = np.argsort(hashes, kind="stable")
        firsts = np.flatnonzero(np.append(True, np.diff(hashes[order]) != 0))
        ages = np.minimum.reduceat(ages[order], firsts)
        weights = np.add.reduceat(weights[order], firsts)
        distinct = order[firsts]
        kept = np.arange(len(firsts))
        if len(kept) > SAMPLE_ROWS:
            priority = _priority(hashes[distinct], ages, decay)
            kept = np.sort(np.argpartition(-priority, SAMPLE_ROWS)[:SAMPLE_ROWS])
        return type(self)(rows[distinct[kept]], hashes[distinct[kept]], ages[kept], weights[kept])

    def to_state(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State, n_features: int) -> Self:
        size = len(state["hashes"])
        if not 0 < size <= SAMPLE_ROWS:
            raise ValueError("the sample of rows is empty or too long")
        rows = stored_array(state, "rows", (size, n_features + 1))
        if not np.isfinite(rows[:, -1]).all():
            raise ValueError("a row of the sample has no target")
        return cls(
            rows,
            stored_array(state, "hashes", (size,), np.uint64),
            stored_array(state, "ages", (size,)),
            stored_array(state, "weights", (size,)),
        )


def _priority(hashes: np.ndarray, ages: np.ndarray, decay: float) -> np.ndarray:
    uniform = (hashes.astype(np.float64) + 1) / 2.0**64
    return np.asarray(ages * np.log(max(decay, 1e-300)) - np.log(uniform))
