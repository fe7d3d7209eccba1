"""Between a kernel's weights and bandwidth, and the genes that the search varies."""

import numpy as np

from kernreg.common.units import ceil_div
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.kernels import PRUNABLE
from kernreg.compute.kernel.rows import Rows

_MIN_GENE, _MAX_GENE = -8.0, 18.0
_MAX_GENE_HEAVY_TAILED = 36.0  # weights that fall as a power need far larger ratios to tell
_KNEE = 2.5  # so far below `neutral`, a feature's weight reaches 0
_PRIOR_WIDTH = 3.0


class Genome:
    """One gene for each feature, or under given weights one for the bandwidth.

    Only θ_p = w_p / h² matters. A feature's gene is log(θ_p + a constant): a logarithm where the
    feature counts, but linear near θ_p = 0, so that a gradient can drop it and bring it back.
    """

    def __init__(self, spreads: np.ndarray, weights: np.ndarray | None, kernel: int) -> None:
        """`spreads` (from `spreads_of`) and the given `weights` are in packed order."""
        self.given = weights
        typical = spreads if weights is None else np.array([(weights * spreads).sum()])
        # At the genes `neutral`, each feature adds about 1 to the mean of D²/h².
        self.neutral = -np.log(np.clip(typical, 1e-24, 1))
        # Outliers stretch a range, so that the other rows lie closer than the usual bounds allow.
        crowding = np.maximum(self.neutral - 5, 0)
        self.low = self.neutral - _KNEE if weights is None else _MIN_GENE + crowding
        self.high = (_MAX_GENE if kernel in PRUNABLE else _MAX_GENE_HEAVY_TAILED) + crowding

    def thetas(self, genes: np.ndarray) -> np.ndarray:
        """θ (n, n_features) of `genes` (n, n_genes). With every feature dropped, all are faint."""
        if self.given is not None:
            return np.asarray(np.exp(genes) * self.given)
        thetas = np.exp(self.low) * np.expm1(np.maximum(genes - self.low, 0))
        return np.where(thetas.any(axis=1, keepdims=True), thetas, np.exp(_MIN_GENE))

    def metrics(self, genes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Packed weights, the largest at 1, and a bandwidth, for each row of genes."""
        thetas = self.thetas(genes)
        largest = thetas.max(axis=1)
        return thetas / largest[:, None], largest**-0.5

    def genes_of(self, theta: np.ndarray) -> np.ndarray:
        """The genes, within their bounds, that come nearest to a packed θ."""
        if self.given is not None:
            genes = np.log(theta.max(keepdims=True) / self.given.max() + 1e-300)
        else:
            genes = self.low + np.log1p(theta / np.exp(self.low))
        return np.clip(genes, self.low, self.high)

    def by_genes(self, by_theta: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Turn derivatives by θ (..., n_features) into derivatives by the genes."""
        if self.given is not None:
            by_theta = (by_theta * self.given).sum(axis=-1, keepdims=True)
        return np.asarray(by_theta * np.exp(genes))

    def scott(self, n_rows: int, kept: np.ndarray | bool = True) -> np.ndarray:
        """Scott's rule for the features that the mask `kept` marks, with the others dropped."""
        kept = np.ones(len(self.low), bool) & kept
        count = kept.sum(axis=-1, keepdims=True)
        return np.where(kept, self.neutral + 2 * np.log(n_rows) / (count + 4), self.low)

    def rules_of_thumb(self, count: int, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Scott's bandwidth and others around it, then the same for random subsets of features."""
        ladder = self.scott(n_rows) + np.linspace(-3, 3, 5)[:, None]
        kept = rng.random((count - 5, len(self.low))) < rng.uniform(0.2, 0.9, (count - 5, 1))
        noise = rng.normal(0, 1.2, kept.shape) + rng.normal(0, 1, (count - 5, 1))
        return np.vstack([ladder, self.scott(n_rows, kept) + noise * kept])

    def prior(self, genes: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray, float]:
        """A wide Gaussian about Scott's rule, to add to the log score: value, slope, curvature."""
        curvature = 2 / _PRIOR_WIDTH**2 / n_rows
        offsets = genes - self.scott(n_rows)
        return np.minimum(curvature / 2 * (offsets**2).sum(-1), 50), curvature * offsets, curvature


def spreads_of(rows: Rows, space: Space) -> np.ndarray:
    """For each packed feature, the mean of d_p² over some pairs of rows, with outliers cut down."""
    left = rows.points[rows.heads[:: ceil_div(len(rows.heads), 1000)]][:, space.order]
    right = np.roll(left, len(left) // 2, axis=0)
    numeric = np.arange(len(space.order)) < space.numeric
    gaps = np.where(numeric, (left - right) * space.per_unit, left != right)
    either = np.isnan(left) | np.isnan(right)
    squares = np.sort(np.where(either, np.isnan(left) != np.isnan(right), gaps**2), axis=0)
    usual = squares[len(squares) * 9 // 10]
    spreads = np.minimum(squares, np.where(usual > 0, 10 * usual, 1)).mean(axis=0)
    return np.where(spreads > 0, spreads, 1 / len(squares))  # the sample missed the rare values
