"""What plots and pages need from a result, whatever its kind."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from kernreg.common.display import Quantity
from kernreg.common.errors import InputError
from kernreg.common.lazy import cached_property
from kernreg.common.text import in_words
from kernreg.estimators.registry import REGRESSORS
from kernreg.jobs.evaluation.replay import Replay
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.schema import quantity_of
from kernreg.jobs.states import FINAL_STATES
from kernreg.jobs.table import has_values, is_synthetic
from kernreg.report.estimates import Pairs, pairs_of
from kernreg.report.page import NothingToShow
from kernreg.workload.analysis import GroupAnalysis, TargetAnalysis
from kernreg.workload.usage import copies_requests

_KINDS = {
    "analysis": "an analysis",
    "replay": "a replay",
    "usage": "a usage report",
    "score": "a score",
    "jobs": "a JobPredictor",
}


@dataclass(frozen=True)
class Subject:
    """One target of a result. Every plot takes one in the place of a result."""

    result: Any
    kind: str
    quantity: Quantity
    synthetic: bool
    target: str = ""  # none for a regressor
    compare: str | Sequence[str] | None = None  # the columns for actual over expected
    X: Any = None
    y: Any = None

    @classmethod
    def of(cls, result: Any, *kinds: str, target: str | None = None, **given: Any) -> "Subject":
        """The result must be of one of the `kinds`, if any. Its first target is the default."""
        if isinstance(result, Subject):
            return result
        # Models are told by their `kind`: their classes would import scikit-learn.
        kind = "replay" if isinstance(result, Replay) else str(getattr(result, "kind", ""))
        called, X, y = type(result).__name__, given.get("X"), given.get("y")
        names = _KINDS | {each: name for each, (_, name) in REGRESSORS.items()}
        if kind not in (kinds := kinds or tuple(names)):
            raise InputError(f"expected one of: {', '.join(names[k] for k in kinds)}; got {called}")
        if kind in REGRESSORS:
            if not hasattr(result, "n_"):
                raise InputError(f"this {called} is not fitted yet: call fit first")
            if X is not None and y is None:
                raise InputError("X was given without y, the actual values")
            if target is not None:
                raise InputError("a regressor has one target, so there is none to choose")
            made = result.notes.get("synthetic") or (
                isinstance(X, pd.DataFrame) and is_synthetic(X)
            )
            return cls(result, kind, _column_quantity(result, y), bool(made), **given)
        if X is not None or y is not None:
            raise InputError(f"X and y are for a regressor, not for this {called}")
        synthetic = result.synthetic_ if kind == "jobs" else result.synthetic
        subject = cls(result, kind, Quantity("usage", None), synthetic, **given)
        return subject if kind == "usage" else subject.at(target)

    def at(self, target: str | None) -> "Subject":
        """The same result, for this target or else the first."""
        result = self.result
        if self.kind == "jobs":
            known, virtual = result.targets_, result.virtual_memory_
        else:
            known = [result.target] if self.kind == "replay" else result.targets
            virtual = result.virtual_memory
        if not known:
            raise InputError("this JobPredictor has seen no finished job yet: call observe first")
        if (target := target or known[0]) not in known:
            raise InputError(f"this result has no target {target!r}, only {in_words(known)}")
        return replace(self, target=target, quantity=quantity_of(target, virtual))

    def study(self, group: str | None) -> tuple[GroupAnalysis, TargetAnalysis]:
        """An analysis's group of that name, by default the largest, and its study of the target."""
        if self.kind != "analysis":
            raise InputError("only an analysis has groups to choose from")
        studies = self.result.studies()[self.target]
        if named := [pair for pair in studies if group in (None, pair[0].name)]:
            return max(named, key=lambda pair: pair[0].jobs)
        known = "; ".join(repr(each.name) for each, _ in studies[:20]) or "none"
        raise NothingToShow(f"no group {group!r} has a {self.target}; those that have are: {known}")

    def group_title(self, group: str | None) -> str:
        """What a plot's title adds for a group of an analysis that has several."""
        return (
            f": {self.study(group)[0].label}" if self.kind == "analysis" and self.result.by else ""
        )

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
            actual, limit = table[self.target], table.get(RESOURCES[self.target].limit)
            actual = actual.where((actual > 0) & table["state"].isin(FINAL_STATES))
        table = table.assign(actual=actual, limit=limit)
        return table.loc[np.isfinite(actual), [name for name in table if has_values(table, name)]]

    @cached_property
    def pairs(self) -> Pairs:
        """Estimates beside actual values."""
        return pairs_of(self.result, self.X, self.y)

    @cached_property
    def risk_curve(self) -> pd.DataFrame:
        """A replay's scores at each risk, which take a replay each."""
        if not self.result.scores["jobs"]:
            raise NothingToShow("no job of this replay was scored")
        return self.result.risk_curve()

    def copies_requests(self) -> bool:
        """Whether the log holds what was allocated in the place of what was used."""
        return copies_requests(self.jobs.get("actual"), self.jobs.get("limit"))


def _column_quantity(model: Any, y: Any) -> Quantity:
    """Times are seconds wherever their column has our name; sizes are bytes only in a job table."""
    name = model.notes.get("target") or getattr(y, "name", None)
    quantity = quantity_of(name if isinstance(name, str) and name else "target")
    known = quantity.unit != "B" or model.notes.get("job_table")
    return quantity if known else quantity._replace(unit=None)
