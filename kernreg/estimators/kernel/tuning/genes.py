"""Between a kernel's weights and bandwidth, and the genes that the search varies."""

import numpy as np

from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.kernels import PRUNABLE

_MIN_GENE, _MAX_GENE = -8.0, 18.0
_PRIOR_WIDTH = 3.0
_MAX_GENE_HEAVY_TAILED = 36.0  # weights that fall as a power need far larger ratios to tell


class Genome:
    """Genes are log(w_p / h²) of the features that vary, or log(1 / h²) under given weights."""

    def __init__(
        self,
        sample: np.ndarray,
        space: Space,
        varying: np.ndarray,
        weights: np.ndarray | None,
        kernel: int,
    ) -> None:
        """`varying` and the given `weights` (the largest at 1) are in packed order."""
        self._varying, self._given = varying, weights
        spreads = _spreads(sample, space)
        typical = spreads[varying] if weights is None else np.array([weights @ spreads])
        # At the genes `neutral`, each feature adds 1 to the mean of D²/h².
        self.neutral = -np.log(np.clip(typical, 1e-24, 1))
        highest = _MAX_GENE if kernel in PRUNABLE else _MAX_GENE_HEAVY_TAILED
        # Outliers stretch a range, so that the other rows lie closer than the usual bounds allow.
        crowding = np.maximum(self.neutral - 5, 0)
        self.low, self.high = _MIN_GENE + crowding, highest + crowding

    def metrics(self, genes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Packed weights, the largest at 1, and a bandwidth, for each row of genes."""
        largest = genes.max(axis=1)
        if self._given is not None:
            return np.tile(self._given, (len(genes), 1)), np.exp(-largest / 2)
        weights = np.zeros((len(genes), len(self._varying)))
        weights[:, self._varying] = np.exp(genes - largest[:, None])
        return weights, np.exp(-largest / 2)

    def genes_of(self, sharpness: np.ndarray) -> np.ndarray:
        """From w_p / h², in packed order."""
        kept = sharpness[self._varying] if self._given is None else sharpness.max(keepdims=True)
        return np.clip(np.log(np.maximum(kept, 1e-300)), self.low, self.high)

    def rules_of_thumb(self, count: int, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Scott's bandwidth and others around it, then the same for random subsets of features."""
        m = len(self.neutral)
        ladder = self.neutral + np.linspace(-3, 3, 5)[:, None] + 2 * np.log(rows) / (m + 4)
        kept = rng.random((count - 5, m)) < rng.uniform(0.2, 0.9, (count - 5, 1))
        scott = 2 * np.log(rows) / (kept.sum(axis=1, keepdims=True) + 4)
        noise = rng.normal(0, 1.2, kept.shape) + rng.normal(0, 1, (count - 5, 1))
        return np.vstack([ladder, self.neutral + noise + np.where(kept, scott, -4.0)])

    def penalty(self, genes: np.ndarray, rows: int) -> np.ndarray:
        """A factor on the score: a wide Gaussian prior about Scott's rule, which few rows feel."""
        scott = self.neutral + 2 * np.log(rows) / (len(self.neutral) + 4)
        return np.exp(np.minimum((((genes - scott) / _PRIOR_WIDTH) ** 2).sum(axis=1) / rows, 50))

    def by_importance(self, importance: np.ndarray) -> list[np.ndarray]:
        """Genes that favour features as `importance` (in packed order) does, mildly and fully."""
        if self._given is not None or not importance[self._varying].any():
            return []
        logs = np.log(importance[self._varying] / importance.max() + 1e-7)
        return [self.neutral + np.maximum(power * logs, -7) for power in (0.5, 1.0)]

    def with_fewer_features(self, genes: np.ndarray) -> list[np.ndarray]:
        """Variants that keep only the two to six features that count most."""
        ranks = np.argsort(np.argsort(self.neutral - genes))
        faint = np.minimum(genes, self.neutral - 5)
        return [np.where(ranks < kept, genes, faint) for kept in range(2, min(len(genes), 7))]


def _spreads(sample: np.ndarray, space: Space) -> np.ndarray:
    """The mean of d_p² over some pairs of rows, with outliers cut down."""
    left = sample[:, space.order]
    right = np.roll(left, len(left) // 2, axis=0)
    numeric = np.arange(len(space.order)) < space.numeric
    gaps = np.where(numeric, (left - right) * space.per_unit, left != right)
    either = np.isnan(left) | np.isnan(right)
    squares = np.sort(np.where(either, np.isnan(left) != np.isnan(right), gaps**2), axis=0)
    usual = squares[len(squares) * 9 // 10]
    spreads = np.minimum(squares, np.where(usual > 0, 10 * usual, 1)).mean(axis=0)
    return np.where(spreads > 0, spreads, 1 / len(squares))  # the sample missed the rare values
