"""One stage of the search: fixed rows and features, with what is minimised on them."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernreg.common.lazy import cached_property
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.criteria import STEPSS, Task
from kernreg.compute.kernel.gradient_pass import GradientPass
from kernreg.compute.kernel.index.tiles import Index
from kernreg.compute.kernel.kernels import GAUSSIAN, UNIFORM
from kernreg.compute.kernel.leave_one_out import AllPairs
from kernreg.compute.kernel.rows import Rows
from kernreg.estimators.kernel.tuning.genes import Genome
from kernreg.estimators.kernel.tuning.newton import Quadratic, refine
from kernreg.search.objective import Optimum

SMALL_TABLE = 500  # distinct rows
# Beyond some hundred neighbours a wider kernel hardly lowers the error, but makes every estimate
# dearer. The share of the score that each unit of Σ K must win, and where that price levels off:
_WEIGHT_PRICE, _PRICE_BEND = 6e-5, 0.03
_GENE_PRICE = 0.5  # in left-out rows' worth of score: what a feature could win by chance
_EVIDENCE = 2.5  # standard errors by which a gradient must ask for a dropped feature


@dataclass
class Stage:
    """The leave-one-out criterion times the penalties, as a function of the genes."""

    rows: Rows
    space: Space
    task: Task
    sorting: np.ndarray  # the packed weights by which to index the rows
    left_out: np.ndarray  # the distinct rows to leave out
    genome: Genome
    n_jobs: int
    large: bool  # a wide kernel then has a price, for the sake of quick predictions

    def __post_init__(self) -> None:
        task, self.size = self.task, len(self.rows.heads)
        small, gaussian = self.size <= SMALL_TABLE, task.kernel == GAUSSIAN
        # Whether the score is a staircase: STEPSS leads towards nearest neighbours.
        self.is_rough = small and (task.kernel == UNIFORM or task.criterion == STEPSS)
        self._priced = self.large and gaussian
        self._evidence = max(self.size, 0 if task.leave_out_duplicates else self.rows.counts.sum())
        # On a grid of repeated rows, or on very few, quite different weights score alike by chance.
        self.has_prior = (task.leave_out_duplicates or self._evidence < 20) and gaussian
        sparse = not small and self.genome.given is None and not self.has_prior
        self._gene_price = _GENE_PRICE / len(self.left_out) if sparse else 0.0

    @cached_property
    def gradient_pass(self) -> GradientPass:
        index = Index(self.rows, self.space, self.sorting, self.n_jobs)
        return GradientPass(self.rows, index, self.task, self.left_out, self.n_jobs)

    @cached_property
    def _scorer(self) -> AllPairs | GradientPass:
        if self.is_rough:  # thousands of candidates, for which the symmetric pass is quicker
            return AllPairs(self.rows, self.space, self.task, self.n_jobs)
        return self.gradient_pass

    def objective(self, genes: np.ndarray) -> np.ndarray:
        """For each row of `genes`, without the price on a wide kernel."""
        scores = self._scorer.scores(*self.genome.metrics(genes))
        return np.asarray(scores * np.exp(self._penalty(genes)[0]))

    def refine(self, genes: np.ndarray, steps: int = 20) -> Optimum:
        """Follow the gradient from `genes`."""
        gain = 1e-4 if self._evidence >= 30 else 5e-3
        if self.size > SMALL_TABLE:  # less could be won by chance
            gain = max(1e-3, 3 / len(self.left_out))
        model = partial(self._model, np.ones(len(self.space.order), bool))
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
            price = _WEIGHT_PRICE * found.weight * self.size / self.rows.counts.sum()
            widening = by_genes(found.weight_gradient)
            marginal = price / (1 + price / _PRICE_BEND)
            penalty = penalty + _PRICE_BEND * math.log1p(price / _PRICE_BEND)
            slope, curvature = (
                slope + marginal * widening,
                curvature + marginal * np.outer(widening, widening),
            )
        return Quadratic(found.score * math.exp(penalty), slope, curvature)
