"""Actual over expected by any column, so that a site or a version that is off stands out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernreg.common.display import percent
from kernreg.common.optional import text_dtype
from kernreg.common.text import column_key, in_words, readable
from kernreg.jobs.methods.choice import is_lhcb
from kernreg.jobs.resources import Resource
from kernreg.jobs.selection import as_labels, key_column
from kernreg.jobs.table import has_values
from kernreg.jobs.upkeep.chance import exceeds, shifted_medians

_USUAL_COLUMNS = ("site", "Location", "version", "cluster", "cpu_model", "WNMODEL")
LIKE_JOBS = (
    "Expected is the median of the jobs that do the same work. A request is that times one margin "
    "for all jobs, set by the risk."
)
_PRODUCTION_WORK = ("job_type", "event_type", "version", "production", "cpus")
_BATCH_WORK = ("user", "name", "cpus", "requested_time")
_MAX_VALUES, _MAX_NUMBERS, _BINS = 50, 20, 10
_MIN_CHANGE = np.log(1.1)


@dataclass(frozen=True)
class Deviation:
    """The jobs that share a value: their median of actual over expected, and the share exceeded."""

    value: str
    jobs: int
    ratio: float
    exceeded: float
    stands_out: bool


@dataclass(frozen=True)
class Comparison:
    """A column's values: those that stand out first, then by their number of jobs.

    `jobs`, `ratio` and `exceeded` are those of all jobs; `omitted` counts values beyond the 50th.
    """

    column: str
    jobs: int
    ratio: float
    exceeded: float
    values: list[Deviation]
    omitted: int

    def table(self, most: int = _MAX_VALUES) -> tuple[list[str], list[list[str]]]:
        """A header and rows of text for the first values, then for all jobs."""
        whole = Deviation(
            f"all {len(self.values) + self.omitted:,}", self.jobs, self.ratio, self.exceeded, False
        )
        rows = [
            [v.value, f"{v.jobs:,}", f"{v.ratio:.2f}", percent(v.exceeded), "yes" * v.stands_out]
            for v in (*self.values[:most], whole)
        ]
        return [self.column, "jobs", "actual / expected", "requests exceeded", "stands out"], rows

    def finding(self) -> str | None:
        """The values that stand out, in a sentence."""
        odd = [each for each in self.values if each.stands_out]
        named = [
            f"{readable(each.value, 60)} ({each.ratio:.2f} times the expected, "
            f"{percent(each.exceeded)} exceeded)"
            for each in odd[:4]
        ]
        if not named:
            return None
        named += [f"{len(odd) - 4} more"] if len(odd) > 4 else []
        return (
            f"By {readable(self.column, 60)}, {in_words(named)} "
            f"{'stand' if len(odd) > 1 else 'stands'} out; of all jobs, {percent(self.exceeded)} "
            "exceeded their request."
        )


def chosen_columns(
    jobs: pd.DataFrame, wanted: str | Sequence[str] | None, also: Sequence[str] = ()
) -> "list[pd.Series[Any]]":
    """The columns asked for, or else those of the usual ones and of `also` in which jobs differ."""
    if wanted is None:
        keys = {column_key(name) for name in (*_USUAL_COLUMNS, *also)}
        return [jobs[c] for c in jobs.columns if column_key(c) in keys and jobs[c].nunique() > 1]
    names = dict.fromkeys([wanted] if isinstance(wanted, str) else wanted)
    return [key_column(jobs, name, "compare by") for name in names]


def compare(
    column: "pd.Series[Any]", actual: np.ndarray, expected: np.ndarray, request: np.ndarray
) -> Comparison | None:
    """All have one value for each job. None if no job has all three amounts."""
    known = (actual > 0) & (expected > 0) & (request > 0)
    if not known.any():
        return None
    error, over = np.log(actual[known] / expected[known]), actual[known] > request[known]
    labels = _binned(column[known]).fillna("unknown").array
    grouped = pd.DataFrame({"error": error, "over": over}).groupby(labels)
    found = grouped.agg(jobs=("over", "size"), error=("error", "median"), over=("over", "mean"))
    centre, total = float(np.median(error)), float(over.mean())
    offset = (found["error"] - centre).abs()
    shifted = shifted_medians(grouped["error"], centre, _MIN_CHANGE)
    exposed = (found["over"] > 2 * total) & exceeds(found["over"], found["jobs"], total, len(found))
    found["odd"] = shifted | exposed
    found["rank"] = (offset + found["over"]).where(found["odd"], 0)
    found = found.sort_values(["rank", "jobs"], ascending=False, kind="stable")
    values = [
        Deviation(value, int(jobs), float(np.exp(median)), float(share), bool(odd))
        for value, jobs, median, share, odd, _ in found.head(_MAX_VALUES).itertuples()
    ]
    return Comparison(
        str(column.name), len(error), float(np.exp(centre)), total, values, len(found) - len(values)
    )


def with_like_jobs(
    jobs: pd.DataFrame, resource: Resource, columns: "list[pd.Series[Any]]", risk: float = 0
) -> list[Comparison]:
    """Without a model, which might learn a site's fault and so hide it.

    A job is expected to need the median of the jobs that do the same work, and its request is that
    times the one margin which the share `risk` of all jobs exceed.
    """
    actual, found = jobs[resource.name].to_numpy(np.float64), []
    work = [n for n in (_PRODUCTION_WORK if is_lhcb(jobs) else _BATCH_WORK) if has_values(jobs, n)]
    for column in (each[jobs.index] for each in columns):
        labels = pd.Series(pd.factorize(_binned(column))[0], jobs.index)
        # A production has one version, so it cannot say what to expect of another.
        keys = [jobs[name] for name in work if not _decides(jobs[name], labels)]
        size = np.ones(len(jobs))
        if resource.grows_while_running and column.name != "events" and has_values(jobs, "events"):
            size = jobs["events"].where(jobs["events"] > 0).to_numpy()
        each = pd.Series(actual / size, jobs.index)
        alike = each.groupby(keys or np.zeros(len(jobs)), dropna=False)
        expected = size * alike.transform("median").where(alike.transform("count") > 2).to_numpy()
        if len(ratios := (actual / expected)[expected > 0]):
            margin = np.nanquantile(ratios, 1 - (risk or resource.default_risk), method="higher")
            found.append(compare(column, actual, expected, expected * margin * (1 + 1e-12)))
    return list(filter(None, found))


def _decides(key: "pd.Series[Any]", labels: "pd.Series[int]") -> bool:
    """Whether nearly all jobs of one key have the same label."""
    return bool((labels.groupby(key, dropna=False).transform("nunique") == 1).mean() > 0.9)


def _binned(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Labels as they are, times by month, and many different numbers by tenths of the jobs."""
    if column.dtype.kind == "M":
        return column.dt.to_period("M").astype(text_dtype()).where(column.notna())
    if column.dtype.kind not in "iuf" or column.nunique() <= _MAX_NUMBERS:
        return as_labels(column)
    bins = np.ceil(column.rank(method="min", pct=True) * _BINS)
    ends = column.groupby(bins).agg(["min", "max"])
    names = {
        b: f"{low:.6g}" if low == high else f"{low:.6g} to {high:.6g}"
        for b, low, high in ends.itertuples()
    }
    return bins.map(names).astype(text_dtype())
