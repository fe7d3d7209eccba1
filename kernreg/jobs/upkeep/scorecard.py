"""Finished jobs beside the requests that a model gave them, overall and by any column."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError
from kernreg.common.lazy import cached_property
from kernreg.compute.requests.codes import MEASURED
from kernreg.jobs.requests.kills import Needs
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.selection import as_labels, key_column
from kernreg.jobs.store.records import Records
from kernreg.jobs.table import has_values
from kernreg.jobs.upkeep.chance import exceeds, shifted_medians

OURS, OTHER, USERS = "", "_other", "_users"
_MIN_BENCHMARK_ERROR, _MIN_SITE_JOBS, _MIN_LIKE_JOBS = np.log(1.15), 6, 10
# Of each, the first in which jobs differ is searched for groups that bear too many kills.
_USUAL_GROUPS = (("production",), ("site", "queue"), ("user", "name"))
_WASTEFUL = 1.25  # times what another model reserves


class Answers(NamedTuple):
    """One value for each record; NaN where there is none."""

    estimate: np.ndarray
    request: np.ndarray


@dataclass(frozen=True)
class Scorecard:
    """A job is scored if it has a result, and every model has a request for it.

    Attributes:
        make_jobs: Gives `jobs`, which only groups need.
        answers: By target, then by whose they are: `OURS`, and `OTHER` for a second model's.
        latest: The jobs are the model's own latest, with the requests of their submission.
        learnt: How many were left out as a model had learnt them.
        by: The columns that the reader asked for.
    """

    make_jobs: Callable[[], pd.DataFrame]
    records: Records
    answers: dict[str, dict[str, Answers]]
    risks: Mapping[str, float]
    synthetic: bool
    virtual_memory: bool
    timed: bool
    latest: bool = False
    learnt: int = 0
    by: Sequence[str] = ()

    kind = "score"

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """A job table, with a row for each record."""
        return self.make_jobs()

    @cached_property
    def targets(self) -> list[str]:
        """Those for which some job is scored."""
        return [target for target, terms in self._terms.items() if len(terms.rows)]

    @cached_property
    def overall(self) -> pd.DataFrame:
        """`table` without groups, indexed by target."""
        return self.table().set_index("target", drop=False)

    @cached_property
    def groups(self) -> pd.DataFrame:
        """`table` by the columns that the reader asked for."""
        return self.table(self.by)

    def scored(self, target: str) -> np.ndarray:
        """The positions of the jobs that are."""
        return self._terms[target].rows

    def table(self, by: str | Sequence[str] | None = None) -> pd.DataFrame:
        """See `JobPredictor.score`."""
        names = dict.fromkeys([by] if isinstance(by, str) else by or ())
        return self.split([as_labels(key_column(self.jobs, name, "score by")) for name in names])

    def split(self, keys: "Sequence[pd.Series[Any]]") -> pd.DataFrame:
        """The same for any keys, each with a value for every job."""
        codes, labels = np.zeros(len(self.records), np.intp), pd.DataFrame(index=[0])
        if keys:
            frame = pd.DataFrame({key.name: key.array for key in keys})
            codes = frame.groupby(list(frame), dropna=False).ngroup().to_numpy()
            labels = frame.iloc[np.unique(codes, return_index=True)[1]].reset_index(drop=True)
        parts = []
        for target in self.targets:
            scores = self._scores(target, codes, list(labels) == ["site"])
            if taken := set(labels).intersection(["target", *scores]):
                raise InputError(f"cannot score by {taken.pop()!r}, which names a score: rename it")
            parts.append(labels.join(scores, how="inner").assign(target=target))
        table = pd.concat(parts, ignore_index=True)
        return table[["target", *table.columns.drop("target")]]

    @cached_property
    def over_risk(self) -> pd.DataFrame:
        """The marked rows of `table` by the usual columns, most excess kills first.

        Each is named by its `column` and `value`.
        """
        parts = [self.overall[:0].assign(column="", value="")]
        for candidates in _USUAL_GROUPS:
            for name in [name for name in candidates if self._varies(name)][:1]:
                rows = self.table(name).rename(columns={name: "value"}).assign(column=name)
                parts.append(rows[rows["over_risk"] & rows["value"].notna()])
        found = pd.concat(parts, ignore_index=True)
        excess = found["jobs"] * (found["exceeded"] - found["risk"])
        return found.iloc[np.argsort(-excess.to_numpy(), kind="stable")]

    @cached_property
    def benchmarks_off(self) -> dict[str, float]:
        """For each site that is marked, the power that it claims over its true power."""
        if not self._varies("site") or "claimed_over_true" not in (sites := self.table("site")):
            return {}
        off = sites[sites["benchmark_off"].eq(True) & sites["site"].notna()]
        claims = zip(off["site"], off["claimed_over_true"], strict=True)
        return dict(sorted(claims, key=lambda claim: -abs(np.log(claim[1]))))

    @cached_property
    def failures(self) -> dict[str, str]:
        """By target, why the model should not be deployed, if it should not."""
        found = {}
        for row in self.overall.to_dict("records"):
            other, reserved = row.get(f"exceeded{OTHER}", 0), row["reserved_over_used"]
            wasteful = reserved > _WASTEFUL * row.get(f"reserved_over_used{OTHER}", np.inf)
            if exceeds(row["exceeded"], row["jobs"], max(row["risk"], other)):
                found[row["target"]] = "kills"
            # After a slowdown the other model reserves less, and pays for that in kills.
            elif wasteful and not exceeds(other, row["jobs"], row["risk"]):
                found[row["target"]] = "waste"
        return found

    def to_dict(self) -> dict[str, Any]:
        """Nested dicts and lists."""
        return {
            "scores": self.overall.to_dict("records"),
            **({"groups": self.groups.to_dict("records")} if self.by else {}),
            "over_risk": self.over_risk.to_dict("records"),
            "benchmarks_off": self.benchmarks_off,
            "failures": self.failures,
            "learnt_already": self.learnt,
            "synthetic": self.synthetic,
        }

    def _varies(self, name: str) -> bool:
        return has_values(self.jobs, name) and self.jobs[name].nunique() > 1

    @cached_property
    def _terms(self) -> dict[str, "_Terms"]:
        return {target: _terms(self.records, target, of) for target, of in self.answers.items()}

    def _scores(self, target: str, codes: np.ndarray, by_site: bool) -> pd.DataFrame:
        (rows, residuals, ratios), risk = self._terms[target], self.risks[target]
        codes = codes[rows]
        scores: dict[str, np.ndarray] = {"jobs": np.bincount(codes)}
        for name, pair in ratios.items():
            above, below = (np.bincount(codes, term) for term in pair)
            scores[name] = above / np.where(below > 0, below, np.nan)
        table = pd.DataFrame(scores).assign(risk=risk)[scores["jobs"] > 0]
        table["over_risk"] = exceeds(table["exceeded"], table["jobs"], risk, len(table))
        groups = pd.Series(residuals).groupby(codes)
        table["actual_over_estimate"] = np.exp(groups.median())
        if by_site and RESOURCES[target].per_event:
            table = table.join(_benchmarks(groups, self.records["production"][rows]))
        return table


def _benchmarks(by_site: Any, productions: np.ndarray) -> pd.DataFrame:
    """Work is CPU time x the power claimed, so a wrong claim scales every job of a site."""
    # A step of median polish, or a production that is misjudged would be blamed on its sites.
    like = (by_site.obj - by_site.transform("median")).groupby(productions)
    effects = like.transform("median").where(like.transform("count") >= _MIN_LIKE_JOBS, 0)
    by_site = (by_site.obj - effects).groupby(by_site.keys)
    # The typical site is the standard: a large one that is wrong would move that of all jobs.
    centre = (medians := by_site.median()).median()
    off = shifted_medians(by_site, centre, _MIN_BENCHMARK_ERROR, _MIN_SITE_JOBS)
    return pd.DataFrame({"claimed_over_true": np.exp(medians - centre), "benchmark_off": off})


class _Terms(NamedTuple):
    """For the records at `rows`: log(actual / estimate), and each score as a ratio of two sums."""

    rows: np.ndarray
    residuals: np.ndarray
    ratios: dict[str, tuple[np.ndarray, np.ndarray]]


def _terms(records: Records, target: str, answers: dict[str, Answers]) -> _Terms:
    resource, needs = RESOURCES[target], Needs.of(records, target)
    rows = np.flatnonzero(~np.isnan(needs.needed + sum(a.request for a in answers.values())))
    needs, cpus = needs.take(rows), np.fmax(records["cpus"][rows], 1)
    work = np.fmax(records["runtime"][rows], 0) * cpus
    # What a request is multiplied by to cost something: CPU work, memory-time or core-hours.
    size = np.fmax(records["events" if resource.per_event else "runtime"][rows], 0)
    size = cpus if resource.grows_while_running or not size.any() else size
    given = {whose: (each.estimate[rows], each.request[rows]) for whose, each in answers.items()}
    if (needs.own > 0).any():
        given[USERS] = needs.own, needs.own
    ratios = {}
    for whose, (estimate, request) in given.items():
        (killed, reserved), error = needs.verdicts(request), np.abs(estimate - needs.values)
        known = ~np.isnan(request)
        ratios[f"exceeded{whose}"] = killed, known
        ratios[f"work_exceeded{whose}"] = killed * work, known * work
        ratios[f"reserved_over_used{whose}"] = (
            np.fmax(reserved, 0) * size,
            known * needs.needed * size,
        )
        ratios[f"error{whose}"] = np.fmax(error, 0), ~np.isnan(error)
    estimate = given[OURS][0]
    measured = (records.evidence(target)[1][rows] == MEASURED) & (estimate > 0)
    return _Terms(rows, np.log(needs.values / np.where(measured, estimate, np.nan)), ratios)
