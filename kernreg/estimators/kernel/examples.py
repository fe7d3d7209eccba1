"""The training rows as they were given."""

from typing import NamedTuple

import numpy as np

from kernreg.common.units import ceil_div
from kernreg.compute.kernel.rows import Weights


class Examples(NamedTuple):
    features: np.ndarray  # encoded: (n_rows, n_features)
    targets: np.ndarray
    counts: Weights  # the sample weights, all above 0; `weights` are those of the features

    @property
    def each_count(self) -> np.ndarray:
        return np.broadcast_to(1.0, len(self.targets)) if self.counts is None else self.counts

    def take(self, rows: np.ndarray | slice) -> "Examples":
        counts = None if self.counts is None else self.counts[rows]
        return Examples(self.features[rows], self.targets[rows], counts)

    def joined(self, later: "Examples") -> "Examples":
        weighted = self.counts is not None or later.counts is not None
        return Examples(
            np.vstack([self.features, later.features]),
            np.append(self.targets, later.targets),
            np.append(self.each_count, later.each_count) if weighted else None,
        )

    def sample(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """At most `size` features and targets, evenly spaced as if each row were repeated."""
        if self.counts is None:
            return self.take(slice(None, None, ceil_div(len(self.targets), size)))[:2]
        return self.take(evenly_spaced(self.counts, size))[:2]


def evenly_spaced(counts: np.ndarray, size: int) -> np.ndarray:
    """At most `size` positions, in which each row occurs in proportion to its sample weight."""
    ends = np.cumsum(counts / min(counts.mean(), 1))
    return ends.searchsorted(np.arange(0.5, ends[-1], ceil_div(round(ends[-1]), size)))
