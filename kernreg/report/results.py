"""What plots and pages need from a result, whatever its kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from kernreg.common.display import Quantity
from kernreg.common.errors import InputError
from kernreg.common.lazy import cached_property
from kernreg.common.text import in_words
from kernreg.jobs.evaluation.replay import Replay
from kernreg.jobs.schema import LIMITS
from kernreg.jobs.states import FINAL_STATES
from kernreg.jobs.table import has_values, is_synthetic
from kernreg.workload.analysis import Analysis, GroupAnalysis, TargetAnalysis
from kernreg.workload.usage import copies_requests

REGRESSORS = ("kernel", "grouped", "linear", "mle")
KINDS = {
    "analysis": "an analysis",
    "replay": "a replay",
    "usage": "a usage report",
    "jobs": "a JobPredictor",
    "kernel": "a KernelRegressor",
    "grouped": "a GroupedRegressor",
    "linear": "a LinearEstimator",
    "mle": "an MLEEstimator",
}


class NothingToShow(InputError):
    """A page leaves the section out; someone who asked for that very plot is told why."""


@dataclass(frozen=True)
class Subject:
    """One target of a result."""

    result: Any
    kind: str
    target: str
    quantity: Quantity
    synthetic: bool
    compare: Sequence[str] | None = None  # the columns for actual over expected

    @classmethod
    def of(
        cls, result: Any, *kinds: str, target: str | None = None, X: Any = None, y: Any = None
    ) -> Self:
        """Check that the result is of one of these kinds, and take its first target by default."""
        # Models are told by their `kind`: their classes would import scikit-learn.
        kind = {Analysis: "analysis", Replay: "replay"}.get(type(result))
        kind = kind or getattr(result, "kind", "")
        if not isinstance(kind, str) or kind not in kinds:
            wanted = ", ".join(KINDS[each] for each in kinds)
            raise InputError(f"expected one of: {wanted}; got {type(result).__name__}")
        if kind in REGRESSORS:
            if not hasattr(result, "n_"):
                raise InputError(f"this {type(result).__name__} is not fitted yet: call fit first")
            if X is not None and y is None:
                raise InputError("X was given without y, the actual values")
            synthetic = isinstance(X, pd.DataFrame) and is_synthetic(X)
            synthetic = synthetic or bool(result.notes.get("synthetic"))
            return cls(result, kind, "", _column_quantity(result, y), synthetic)
        if kind == "usage":
            return cls(result, kind, "", Quantity("usage", None), result.synthetic)
        if kind == "jobs":
            known, virtual, synthetic = result.targets_, result.virtual_memory_, result.synthetic_
        else:
            known = [result.target] if kind == "replay" else result.targets
            virtual, synthetic = result.virtual_memory, result.synthetic
        if not known:
            raise InputError("this JobPredictor has seen no finished job yet: call observe first")
        if target is not None and target not in known:
            raise InputError(
                f"there is no target {target!r} in this result, only {in_words(known)}"
            )
        target = target or known[0]
        return cls(result, kind, target, Quantity.of(target, virtual), synthetic)

    def study(self, group: str | None) -> tuple[GroupAnalysis, TargetAnalysis]:
        """An analysis's group of that name, by default the largest, and its study of the target."""
        studies = self.result.studies()[self.target]
        if named := [pair for pair in studies if group in (None, pair[0].name)]:
            return max(named, key=lambda pair: pair[0].jobs)
        known = "; ".join(repr(each.name) for each, _ in studies[:20]) or "none"
        raise NothingToShow(f"no group {group!r} has a {self.target}; those that have are: {known}")

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """The jobs of a replay, or those that a JobPredictor keeps, whose target is known.

        The target is in the column `actual`, and the job's own request for it in `limit`.
        """
        if self.kind == "replay":
            table, predictions = self.result.jobs, self.result.predictions
            actual, limit = predictions["actual"], predictions.get("limit")
        else:
            table = self.result.records()
            actual, limit = table[self.target], table.get(LIMITS.get(self.target))
            actual = actual.where((actual > 0) & table["state"].isin(FINAL_STATES))
        table = table.assign(actual=actual, limit=limit)
        return table.loc[np.isfinite(actual), [name for name in table if has_values(table, name)]]

    def copies_requests(self) -> bool:
        """Whether the log holds what was allocated in the place of what was used."""
        return copies_requests(self.jobs.get("actual"), self.jobs.get("limit"))


def _column_quantity(model: Any, y: Any) -> Quantity:
    """Times are seconds wherever their column has our name; memory is bytes only in a job table."""
    name = model.notes.get("target") or getattr(y, "name", None)
    if not isinstance(name, str) or not name:
        return Quantity("target", None)
    if name == "memory" and not model.notes.get("job_table"):
        return Quantity(name, None)
    return Quantity.of(name)
