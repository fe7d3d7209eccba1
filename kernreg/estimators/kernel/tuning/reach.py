"""How many rows a query must visit under a kernel, judged from the pairs of a sample.

Beyond some hundred neighbours a wider kernel hardly lowers the error but makes every estimate
dearer, so the search for a large table pays a small price for each row in reach.
"""

import numpy as np

from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.criteria import FREEDOM, PRESS_STAR, Task
from kernreg.compute.kernel.kernels import GAUSSIAN, UNIFORM
from kernreg.compute.kernel.leave_one_out import AllPairs
from kernreg.compute.kernel.rows import Rows
from kernreg.estimators.kernel.tuning.genes import Genome

# Bandwidth factor at which the sum of weights approximates the number of unpruned rows.
_WIDENING = {GAUSSIAN: 3.0, UNIFORM: 1.5}
# The share of the score that one more row in reach must win, and where that price levels off.
_ROW_PRICE, _PRICE_BEND = 3e-6, 0.03


class Reach:
    def __init__(self, sample: Rows, space: Space, kernel: int, genome: Genome) -> None:
        self.can_prune = kernel in _WIDENING
        self._kernel, self._genome, self._size = kernel, genome, len(sample.heads)
        single = sample._replace(counts=np.ones(self._size))
        self._pairs = AllPairs(
            single, space, Task(kernel, PRESS_STAR, leave_out_duplicates=True, tol=0.1), 1
        )

    def share(self, genes: np.ndarray) -> float:
        """The share of all rows that is in reach."""
        if not self.can_prune:
            return 1.0
        weights, bandwidths = self._genome.metrics(genes[None])
        outcomes = self._pairs.outcomes(weights[0], _WIDENING[self._kernel] * bandwidths[0])
        sums = outcomes[:, FREEDOM] / (1 - outcomes[:, FREEDOM])
        return float(sums.mean() / self._size)

    def narrowed(self, genes: np.ndarray, share: float) -> np.ndarray:
        """The same weights, with a bandwidth at which about `share` of the rows are in reach."""
        shift = 4.0
        for step in (2.0, 1.0, 0.5, 0.25, 0.125):
            shift += step if self.share(genes + shift) > share else -step
        return genes + shift

    def penalty(self, genes: np.ndarray, rows: int) -> float:
        """The factor on the score."""
        price = _ROW_PRICE * rows * self.share(genes) if self.can_prune else 0.0
        return 1 + _PRICE_BEND * float(np.log1p(price / _PRICE_BEND))
