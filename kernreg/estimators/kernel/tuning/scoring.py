"""The passes of one stage of a search, as plain data, so that another machine can run them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.criteria import Task
from kernreg.compute.kernel.index.tiles import Index
from kernreg.compute.kernel.leave_one_out import AllPairs
from kernreg.compute.kernel.rows import Rows
from kernreg.estimators.kernel.tuning.sampled_score import SampledScore

# From packed weights (candidates × features) and bandwidths to a score for each candidate.
Scores = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Passes(NamedTuple):
    rows: Rows
    space: Space
    task: Task
    # For a large table: the weights by which to index it, and the distinct rows to leave out.
    sorting: np.ndarray | None = None
    left_out: np.ndarray | None = None

    def scorer(self, n_jobs: int | None) -> AllPairs | SampledScore:
        """A candidate's score depends neither on the threads nor on the others in its batch."""
        if self.sorting is None or self.left_out is None:
            return AllPairs(self.rows, self.space, self.task, n_jobs)
        index = Index(self.rows, self.space, self.sorting, n_jobs)
        return SampledScore(self.rows, index, self.task, self.left_out, n_jobs)


# Decides where passes run; None stands for this machine's threads.
ScorerFactory = Callable[[Passes], Scores]
