"""Estimates beside actual values, from rows that the model did not see where possible."""

from typing import Any, NamedTuple

import numpy as np

from kernreg.estimators.encoding import as_frame, read_target
from kernreg.jobs.evaluation.replay import Replay
from kernreg.report.results import NothingToShow

_MAX_ROWS = 20_000


class Pairs(NamedTuple):
    """Actual values and their estimates, each of shape (n,)."""

    actual: np.ndarray
    estimate: np.ndarray
    origin: str  # "replay", "left out" or "given"
    weight: np.ndarray | None = None  # where groups were sampled unevenly: rows for each pair

    def share_within(self, tolerance: float) -> float:
        """The share of estimates within this fraction of the actual value."""
        near = np.abs(self.estimate - self.actual) <= tolerance * np.abs(self.actual)
        return float(np.average(near, weights=self.weight))

    def rmse(self) -> float:
        """The root mean square error."""
        return float(np.sqrt(np.average((self.estimate - self.actual) ** 2, weights=self.weight)))


def pairs_of(result: Any, X: Any = None, y: Any = None) -> Pairs:
    """Those of a replay's scored jobs, of a kernel's own rows left out, or of `X` and `y`."""
    if isinstance(result, Replay):
        scored = result.predictions[result.predictions["scored"]]
        pairs = Pairs(scored["actual"].to_numpy(), scored["estimate"].to_numpy(), "replay")
    elif (models := _kernel_models(result)) and (y is None or _were_learnt(result, y)):
        pairs = _left_out(models)
    elif X is None:
        raise NothingToShow("this model keeps no rows: give X and y to compare its estimates with")
    else:
        pairs = _predicted(result, X, y)
    known = np.isfinite(pairs.actual + pairs.estimate)
    if not known.any():
        raise NothingToShow("no estimate can be compared with an actual value")
    weight = None if pairs.weight is None else pairs.weight[known]
    return Pairs(pairs.actual[known], pairs.estimate[known], pairs.origin, weight)


def _kernel_models(model: Any) -> list[Any]:
    models = list(model.models_.values()) if model.kind == "grouped" else [model]
    return models if models[0].kind == "kernel" else []


def learnt_targets(model: Any) -> np.ndarray:
    """Only kernel models keep any."""
    return np.concatenate([[], *(m.training_targets() for m in _kernel_models(model))])


def _were_learnt(model: Any, y: Any) -> bool:
    """A kernel all but repeats the rows that it holds, so those must be left out."""
    return np.array_equal(np.sort(learnt_targets(model)), np.sort(read_target(y)))


def _left_out(models: list[Any]) -> Pairs:
    parts = [(model.n_, *model.left_out_estimates()) for model in models]
    parts = [part for part in parts if len(part[1])]
    if not parts:
        raise NothingToShow("no row can be left out: there is no other to estimate it from")
    weights = [np.full(len(actual), rows / len(actual)) for rows, actual, _ in parts]
    actual, estimate = (np.concatenate([part[i] for part in parts]) for i in (1, 2))
    return Pairs(actual, estimate, "left out", np.concatenate(weights))


def _predicted(model: Any, X: Any, y: Any) -> Pairs:
    frame = as_frame(X)
    table = frame if frame is not None else X if isinstance(X, np.ndarray) else np.array(X, object)
    actual = read_target(y, len(table))
    rows = np.arange(len(actual))
    if len(rows) > _MAX_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(len(rows), _MAX_ROWS, replace=False))
    return Pairs(actual[rows], model.predict(table.take(rows, axis=0)), "given")
