"""The passes that score a population, as plain data, so that another machine can run them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.criteria import STEPSS, Task
from kernreg.compute.kernel.gradient_pass import GradientPass
from kernreg.compute.kernel.index.tiles import Index
from kernreg.compute.kernel.kernels import UNIFORM
from kernreg.compute.kernel.leave_one_out import AllPairs
from kernreg.compute.kernel.rows import Rows

SMALL_TABLE = 500  # distinct rows

# From packed weights (candidates × features) and bandwidths to a score for each candidate.
Scores = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Passes(NamedTuple):
    """Leave-one-out over `rows`."""

    rows: Rows
    space: Space
    task: Task
    sorting: np.ndarray  # the packed weights by which to index the rows
    left_out: np.ndarray  # the distinct rows to leave out

    @property
    def is_rough(self) -> bool:
        """Whether the score is a staircase: STEPSS leads towards nearest neighbours."""
        stepped = self.task.kernel == UNIFORM or self.task.criterion == STEPSS
        return stepped and len(self.rows.heads) <= SMALL_TABLE

    def gradient_pass(self, n_jobs: int | None) -> GradientPass:
        """Index the rows, ready for scores and slopes."""
        index = Index(self.rows, self.space, self.sorting, n_jobs)
        return GradientPass(self.rows, index, self.task, self.left_out, n_jobs)

    def scorer(self, n_jobs: int | None) -> AllPairs | GradientPass:
        """A candidate's score depends neither on the threads nor on the others in its batch."""
        if self.is_rough:  # thousands of candidates, for which the symmetric pass is quicker
            return AllPairs(self.rows, self.space, self.task, n_jobs)
        return self.gradient_pass(n_jobs)


# Decides where a population is scored; None stands for this machine's threads.
ScorerFactory = Callable[[Passes], Scores]
