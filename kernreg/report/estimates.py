"""Estimates beside actual values, from rows that the model did not see where possible."""

from typing import Any, NamedTuple

import numpy as np

from kernreg.estimators.encoding import as_frame, read_target
from kernreg.jobs.evaluation.replay import Replay
from kernreg.report.page import NothingToShow

_MAX_ROWS = 20_000


class Pairs(NamedTuple):
    """Actual values and their estimates, each of shape (n,)."""

    actual: np.ndarray
    estimate: np.ndarray
    weight: np.ndarray  # the rows that each pair stands for: groups are sampled unevenly
    origin: str

    def share_within(self, tolerance: float) -> float:
        """The share of estimates within this fraction of the actual value."""
        near = np.abs(self.estimate - self.actual) <= tolerance * np.abs(self.actual)
        return float(np.average(near, weights=self.weight))

    def rmse(self) -> tuple[float, float]:
        """That of the estimates, and that of always guessing the mean."""
        guesses = self.estimate, np.average(self.actual, weights=self.weight)
        ours, mean = (np.average((g - self.actual) ** 2, weights=self.weight) for g in guesses)
        return ours**0.5, mean**0.5


def pairs_of(result: Any, X: Any, y: Any) -> Pairs:
    """Those of a replay's scored jobs, of a kernel's own rows left out, or of `X` and `y`."""
    if isinstance(result, Replay):
        scored = result.predictions[result.predictions["scored"]]
        origin, parts = "as replayed", [(len(scored), scored["actual"], scored["estimate"])]
    elif (models := _kernel_models(result)) and (y is None or _were_learnt(result, y)):
        origin, parts = "each row left out", [(m.n_, *m.left_out_estimates()) for m in models]
    elif X is None:
        raise NothingToShow("this model keeps no rows: give X and y to compare its estimates with")
    else:
        origin, parts = "on the rows given", [_predicted(result, X, y)]
    columns = np.hstack([[a, e, np.full(len(a), n / max(len(a), 1))] for n, a, e in parts])
    actual, estimate, weight = columns[:, np.isfinite(columns).all(axis=0)]
    if len(actual) == 0:
        raise NothingToShow("no estimate can be compared with an actual value")
    return Pairs(actual, estimate, weight, origin)


def _kernel_models(model: Any) -> list[Any]:
    models = model.models_.values() if model.kind == "grouped" else [model]
    return [each for each in models if each.kind == "kernel"]


def learnt_targets(model: Any) -> np.ndarray:
    """Only kernel models keep any."""
    return np.concatenate([[], *(m.training_targets() for m in _kernel_models(model))])


def _were_learnt(model: Any, y: Any) -> bool:
    """A kernel all but repeats the rows that it holds, so those must be left out."""
    return np.array_equal(np.sort(learnt_targets(model)), np.sort(read_target(y)))


def _predicted(model: Any, X: Any, y: Any) -> tuple[int, np.ndarray, np.ndarray]:
    frame = as_frame(X)
    table = frame if frame is not None else X if isinstance(X, np.ndarray) else np.array(X, object)
    actual = read_target(y, len(table))
    rows = np.sort(np.random.default_rng(0).permutation(len(actual))[:_MAX_ROWS])
    return len(rows), actual[rows], model.predict(table.take(rows, axis=0))
