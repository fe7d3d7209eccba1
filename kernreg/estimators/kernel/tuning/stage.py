"""One stage of the search: fixed rows and features, with what is minimised on them."""

import math
from functools import partial

import numpy as np

from kernreg.common.lazy import cached_property
from kernreg.compute.kernel.gradient_pass import GradientPass
from kernreg.compute.kernel.kernels import GAUSSIAN
from kernreg.estimators.kernel.tuning.genes import Genome
from kernreg.estimators.kernel.tuning.newton import Quadratic, refine
from kernreg.estimators.kernel.tuning.scoring import SMALL_TABLE, Passes, Scores
from kernreg.search.objective import Optimum

# Beyond some hundred neighbours a wider kernel hardly lowers the error, but makes every estimate
# dearer. The share of the score that each unit of Σ K must win, and where that price levels off:
_WEIGHT_PRICE, _PRICE_BEND = 6e-5, 0.03
_GENE_PRICE = 0.5  # in left-out rows' worth of score: what a feature could win by chance
_EVIDENCE = 2.5  # standard errors by which a gradient must ask for a dropped feature


class Stage:
    """The criterion times the penalties, as a function of the genes."""

    def __init__(self, passes: Passes, genome: Genome, n_jobs: int | None, priced: bool) -> None:
        """`priced` puts a price on a wide kernel, for the sake of a large table's predictions."""
        self.passes, self.genome, self.size = passes, genome, len(passes.rows.heads)
        task, self._n_jobs = passes.task, n_jobs
        self._priced = priced and task.kernel == GAUSSIAN
        # On a grid of repeated rows, or on very few, quite different weights score alike by chance.
        self.has_prior = (task.leave_out_duplicates or self.size < 20) and task.kernel == GAUSSIAN
        sparse = self.size > SMALL_TABLE and genome.given is None and not self.has_prior
        self._gene_price = _GENE_PRICE / len(passes.left_out) if sparse else 0.0

    @cached_property
    def gradient_pass(self) -> GradientPass:
        """The pass on this machine's threads."""
        return self.passes.gradient_pass(self._n_jobs)

    def local_scores(self) -> Scores:
        """Scores a population on this machine's threads."""
        rough = self.passes.is_rough
        return (self.passes.scorer(self._n_jobs) if rough else self.gradient_pass).scores

    def objective(self, scores: Scores, genes: np.ndarray) -> np.ndarray:
        """For each row of `genes`, without the price on a wide kernel."""
        return np.asarray(scores(*self.genome.metrics(genes)) * np.exp(self._penalty(genes)[0]))

    def refine(self, genes: np.ndarray, steps: int = 20) -> Optimum:
        """Follow the gradient from `genes`."""
        gain = 1e-4 if self.size >= 30 else 5e-3
        if self.size > SMALL_TABLE:  # less could be won by chance
            gain = max(1e-3, 3 / len(self.passes.left_out))
        model = partial(self._model, np.ones(len(self.passes.space.order), bool))
        return refine(model, genes, self.genome.low, self.genome.high, steps=steps, gain=gain)

    def _penalty(self, genes: np.ndarray) -> tuple[np.ndarray, np.ndarray | float, float]:
        if self.has_prior:
            return self.genome.prior(genes, self.size)
        return self._gene_price * (genes - self.genome.low).sum(axis=-1), self._gene_price, 0.0

    def _model(self, free: np.ndarray, genes: np.ndarray) -> Quadratic:
        """A dropped feature that the gradient does not clearly ask for leaves the mask `free`."""
        genome, theta = self.genome, self.genome.thetas(genes[None])[0]
        wanted = np.flatnonzero(free := np.logical_or(free, theta > 0, out=free))
        found = self.gradient_pass.slopes(theta, wanted, self._priced)
        if self._gene_price:
            free[wanted] = (theta[wanted] > 0) | (-found.gradient > _EVIDENCE * found.noise)

        def by_genes(by_theta: np.ndarray) -> np.ndarray:
            every = np.zeros((len(theta), *by_theta.shape[:-1]))
            every[wanted] = (by_theta * free[wanted]).T
            return genome.by_genes(every.T, genes)

        penalty, slope, bend = self._penalty(genes)
        slope = slope + by_genes(found.gradient)
        jacobian = np.ascontiguousarray(by_genes(found.jacobian).T)
        # Not `@`: the search would magnify the rounding by which BLAS's thread counts differ.
        curvature = np.einsum("pi,qi->pq", jacobian, jacobian) + bend * np.eye(len(genes))
        if self._priced:
            price = _WEIGHT_PRICE * found.weight * self.size / self.passes.rows.counts.sum()
            widening = by_genes(found.weight_gradient)
            marginal = price / (1 + price / _PRICE_BEND)
            penalty = penalty + _PRICE_BEND * math.log1p(price / _PRICE_BEND)
            slope, curvature = (
                slope + marginal * widening,
                curvature + marginal * np.outer(widening, widening),
            )
        return Quadratic(found.score * math.exp(penalty), slope, curvature)
