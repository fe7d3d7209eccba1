"""Workload analysis, after sections 2 and 3 of the LHCb paper."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernreg.common import progress
from kernreg.common.errors import InputError
from kernreg.common.text import category_text
from kernreg.common.validation import check_share, check_whole
from kernreg.estimators.streaming.running_fit import DEFAULT_THRESHOLD
from kernreg.jobs.methods.choice import is_lhcb
from kernreg.jobs.methods.productions.columns import (
    feature_matrix,
    named_features,
    numeric_features,
    successes,
)
from kernreg.jobs.methods.productions.drift import Drift
from kernreg.jobs.methods.productions.findings import find_shifts
from kernreg.jobs.resources import RESOURCES, RUNTIME, Resource
from kernreg.jobs.selection import end_dates, key_column
from kernreg.jobs.table import (
    as_job_table,
    default_features,
    has_values,
    is_synthetic,
    memory_is_virtual,
)
from kernreg.workload import comparison, distribution, feature_study

# CPU time is analysed, though never requested. A rate comes first: it says most about the work.
_CPU_TIME = Resource("cpu_time", "CPU time", "s", RUNTIME.default_risk, grows_while_running=True)
_MEASURES = {
    r.name: r for r in sorted((*RESOURCES.values(), _CPU_TIME), key=lambda r: -r.per_event)
}
_MAX_SHIFTS = 20


@dataclass(frozen=True)
class TargetAnalysis:
    """One quantity in one group, over the `jobs` that succeeded and have a value above 0."""

    target: str
    unit: str
    jobs: int
    percentiles: dict[int, float]
    gaussian: distribution.GaussianFit
    histogram: distribution.Histogram
    outliers: distribution.Outliers
    correlations: list[feature_study.Correlation]
    explained: dict[str, float]  # share of the variance, by each column of categories
    theta: feature_study.ThetaTable | None
    by_run: list[distribution.RunPoint]
    drift: list[Drift]


@dataclass(frozen=True)
class GroupAnalysis:
    """The jobs that agree in the `by` columns. A target that none of them has is absent."""

    name: str
    key: dict[str, str | None]
    jobs: int
    targets: dict[str, TargetAnalysis]

    @property
    def label(self) -> str:
        """A short name: where there are several columns, the values alone."""
        values = ("unknown" if value is None else value for value in self.key.values())
        return ", ".join(values) if len(self.key) > 1 else self.name


Studies = list[tuple[GroupAnalysis, TargetAnalysis]]


@dataclass(frozen=True)
class Analysis:
    """What `analyze` found. Its size does not grow with the number of jobs."""

    jobs: int
    unsuccessful: int  # jobs that failed or have not ended, and are left out
    without_value: dict[str, int]  # jobs that succeeded and lack a target
    synthetic: bool
    virtual_memory: bool
    by: list[str]
    targets: list[str]
    groups: list[GroupAnalysis]
    omitted_groups: int  # the smallest, beyond `max_groups`
    comparisons: dict[str, list[comparison.Comparison]]  # by target

    kind = "analysis"

    def studies(self) -> dict[str, Studies]:
        """For each target, the groups that have it."""
        return {t: [(g, g.targets[t]) for g in self.groups if t in g.targets] for t in self.targets}

    def to_dict(self) -> dict[str, Any]:
        """Nested dicts, lists, numbers and text."""
        return asdict(self)


def analyze(
    jobs: Any,
    by: str | Sequence[str] | None = None,
    *,
    targets: str | Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    max_groups: int = 50,
    compare: str | Sequence[str] | None = None,
) -> Analysis:
    """Distributions, outliers, correlations and the θ table of the jobs that succeeded.

    Args:
        by: Any columns, or "year". Default: job type and year for LHCb jobs, else no split.
        targets: Default: time per event (without it, run time) and memory.
        features: Numeric columns. Default: those that describe a job and its node.
        threshold: Features whose |θ| is below this share of the largest are dropped.
        max_groups: Only this many largest groups are analysed.
        compare: The columns by which to compare actual with expected. Default: those of `by`, and
            site, version, cluster and processor model, where the jobs differ in them.
    """
    jobs = as_job_table(jobs)
    threshold = check_share(threshold, "threshold")
    max_groups = check_whole(max_groups, "max_groups")
    chosen = _targets(jobs, targets)
    numbers = list(numeric_features(jobs) if features is None else named_features(jobs, features))
    categories = [name for name in default_features(jobs) if jobs[name].dtype.kind not in "iuf"]

    succeeded = jobs[jobs["state"] == "completed"]
    keys = _group_columns(succeeded, by)
    groups = _groups(keys)
    largest = set(sorted(range(len(groups)), key=lambda g: -len(groups[g][1]))[:max_groups])
    analysed: list[GroupAnalysis] = []
    for number in sorted(largest):
        key, rows = groups[number]
        members = succeeded.iloc[rows]
        studies = (_study(members, target, numbers, categories, threshold) for target in chosen)
        name = ", ".join(f"{c}={'unknown' if v is None else v}" for c, v in key.items())
        found = {study.target: study for study in studies if study is not None}
        analysed.append(GroupAnalysis(name or "all jobs", key, len(rows), found))
        progress.report("Analysing", len(analysed), len(largest))
    columns = comparison.chosen_columns(succeeded, compare, [] if by is None else list(keys))
    comparisons = {
        t: comparison.with_like_jobs(succeeded[succeeded[t] > 0], _MEASURES[t], columns)
        for t in chosen
    }
    return Analysis(
        jobs=len(jobs),
        unsuccessful=len(jobs) - len(succeeded),
        without_value={t: int(np.isnan(successes(succeeded, t)).sum()) for t in chosen},
        synthetic=is_synthetic(jobs),
        virtual_memory=memory_is_virtual(jobs),
        by=list(keys.columns),
        targets=chosen,
        groups=analysed,
        omitted_groups=len(groups) - len(analysed),
        comparisons=comparisons,
    )


def _targets(jobs: pd.DataFrame, wanted: str | Sequence[str] | None) -> list[str]:
    present = [name for name in _MEASURES if not np.isnan(successes(jobs, name)).all()]
    if not present:
        raise InputError("nothing to analyse: no job has succeeded with a known time or memory")
    if not wanted:
        sizes = [name for name in present if _MEASURES[name].unit == "B"]
        return [name for name in present if name not in sizes][:1] + sizes
    names = list(dict.fromkeys([wanted] if isinstance(wanted, str) else wanted))
    for name in names:
        if name not in present:
            raise InputError(f"cannot analyse {name!r}; these jobs have {', '.join(present)}")
    return names


def _group_columns(jobs: pd.DataFrame, by: str | Sequence[str] | None) -> pd.DataFrame:
    if by is None:
        typed = has_values(jobs, "job_type")
        dated = (typed or is_lhcb(jobs)) and end_dates(jobs).notna().any()
        by = [name for name, known in (("job_type", typed), ("year", dated)) if known]
    columns = [key_column(jobs, name, "group by") for name in ([by] if isinstance(by, str) else by)]
    return pd.DataFrame({column.name: column for column in columns}, index=jobs.index)


def _groups(keys: pd.DataFrame) -> list[tuple[dict[str, str | None], np.ndarray]]:
    """Each group's values and rows, sorted by value."""
    if keys.shape[1] == 0:
        return [({}, np.arange(len(keys)))]
    numbers = keys.groupby(list(keys.columns), dropna=False).ngroup().to_numpy()
    order = np.argsort(numbers, kind="stable")
    starts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
    values = keys.iloc[order[starts]].to_dict("records")
    return [
        ({name: None if pd.isna(v) else category_text(v) for name, v in key.items()}, rows)
        for key, rows in zip(values, np.split(order, starts[1:]), strict=True)
    ]


def _study(
    jobs: pd.DataFrame, target: str, numbers: list[str], categories: list[str], threshold: float
) -> TargetAnalysis | None:
    jobs = jobs[~np.isnan(successes(jobs, target))]
    if len(jobs) == 0:
        return None
    y = jobs[target].to_numpy(np.float64)
    features = [name for name in numbers if jobs[name].min() < jobs[name].max()]
    X = feature_matrix(jobs, features)
    fit = distribution.gaussian_fit(y)
    percentiles = np.percentile(y, distribution.PERCENTILES).tolist()
    # In a batch log users change their work all the time, which is no news.
    watched = has_values(jobs, "run") or has_values(jobs, "production")
    return TargetAnalysis(
        target,
        _MEASURES[target].unit.replace("B", "bytes"),
        len(y),
        percentiles=dict(zip(distribution.PERCENTILES, percentiles, strict=True)),
        gaussian=fit,
        histogram=distribution.histogram(y, fit),
        outliers=distribution.outliers(y, jobs),
        correlations=feature_study.correlations(X, y, features),
        explained={
            name: feature_study.explained_by(jobs[name], y)
            for name in categories
            if jobs[name].nunique() > 1
        },
        theta=feature_study.theta_table(X, y, features, threshold),
        by_run=distribution.by_run(y, jobs),
        drift=find_shifts(jobs, target)[:_MAX_SHIFTS] if watched else [],
    )
