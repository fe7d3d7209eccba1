"""Which jobs count as similar, from the tightest likeness to the loosest, and by which features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError, warn
from kernreg.common.lazy import cached_property
from kernreg.common.text import listed
from kernreg.compute.requests.codes import OWN_BASIS, SIMILAR_BASIS
from kernreg.estimators.encoding import Encoding, factorise
from kernreg.jobs.schema import NODE_COLUMNS, OUTCOME_COLUMNS, TEXT_COLUMNS
from kernreg.jobs.table import default_features, has_values
from kernreg.jobs.values import read_amount

# A group of similar jobs: its level, then its value in each of that level's columns.
Key = tuple[Any, ...]

PRODUCTION_FEATURES = ("file_size", "event_size", "hs06", "events", "luminosity", "multiplicity")
BATCH_FEATURES = ("requested_time", "requested_memory", "cpus", "nodes", "tasks")
# All jobs of an LHC run share these, so hundreds of jobs may be only two points on their slope.
_RUN_CONDITIONS = ("luminosity", "multiplicity")
_CONDITION_REACH = 3.0


class _Ladder(NamedTuple):
    levels: tuple[tuple[str, ...], ...]  # a job skips a level whose last column it lacks
    least_jobs: tuple[int, ...]  # before a group of that level is used
    owner: str  # jobs that share this are a job's own
    features: tuple[str, ...]


_LADDERS = {
    "production": _Ladder(
        (("job_type", "version", "production"), ("job_type", "version"), ("job_type",), ()),
        (20, 5, 1, 1),
        "production",
        PRODUCTION_FEATURES,
    ),
    "batch": _Ladder(
        (("user", "name", "queue"), ("user", "name"), ("user",), ("name",), ("queue",), ()),
        (1, 1, 1, 1, 1, 1),
        "user",
        BATCH_FEATURES,
    ),
}


class Rows(NamedTuple):
    """Jobs as the learner needs them. Jobs of one kind agree in every column of the ladder."""

    X: np.ndarray
    kinds: np.ndarray
    values: list[tuple[str | None, ...]]  # for each kind, in the order of `GroupHierarchy.columns`
    keys: list[list[Key | None]]  # for each kind, its group at each level

    def take(self, index: np.ndarray | slice) -> "Rows":
        return Rows(self.X[index], self.kinds[index], self.values, self.keys)


@dataclass(frozen=True)
class GroupHierarchy:
    """The ladder of levels and the numeric features that suit a table."""

    ladder: str
    features: tuple[str, ...]
    run_conditions: tuple[str, ...] = ()  # those of the features that belong to an LHC run

    @classmethod
    def choose(cls, jobs: pd.DataFrame, features: Sequence[str] | None, node_columns: bool) -> Self:
        """Productions go by job type and version, batch logs by user, name and queue."""
        labelled = any(has_values(jobs, name) for name in ("job_type", "version", "production"))
        batch = any(has_values(jobs, name) for name in ("user", "name", "queue"))
        physics = any(has_values(jobs, name) for name in PRODUCTION_FEATURES)
        ladder = "production" if labelled or (physics and not batch) else "batch"
        if features is not None:
            chosen = named_features(jobs, features)
            return cls(ladder, chosen, _run_conditions(jobs, chosen))
        # The ladder's own features count even while empty, since a later export may have them.
        usual = [n for n in _LADDERS[ladder].features if node_columns or n not in NODE_COLUMNS]
        present = numeric_features(jobs, node_columns)
        conditions = _run_conditions(jobs, [*usual, *present])
        # A column that we do not know may be a result under another name, unless it is a run's.
        known = (*PRODUCTION_FEATURES, *BATCH_FEATURES, *NODE_COLUMNS, *conditions)
        chosen = tuple(dict.fromkeys([*usual, *(name for name in present if name in known)]))
        if present and not any(name in known for name in present):
            chosen = (*chosen, *present)
            warn(
                f"none of the usual features is here, so jobs are predicted from {listed(present)}"
            )
        return cls(ladder, chosen, conditions)

    def __post_init__(self) -> None:
        if self.ladder not in _LADDERS:
            raise ValueError(f"unknown ladder of similar jobs {self.ladder!r}")

    @property
    def levels(self) -> tuple[tuple[str, ...], ...]:
        return _LADDERS[self.ladder].levels

    @property
    def columns(self) -> tuple[str, ...]:
        """All that the levels use. The first is a job's family: its job type, or its user."""
        return self.levels[0]

    @property
    def owner(self) -> str:
        return _LADDERS[self.ladder].owner

    @cached_property
    def least_jobs(self) -> np.ndarray:
        return np.array(_LADDERS[self.ladder].least_jobs, dtype=np.int64)

    @cached_property
    def reach(self) -> np.ndarray:
        """How many standard deviations from its mean each feature is followed."""
        limits = [_CONDITION_REACH if n in self.run_conditions else np.inf for n in self.features]
        return np.array(limits, dtype=float)

    def rows(self, jobs: pd.DataFrame) -> Rows:
        X = feature_matrix(jobs, self.features)
        kinds = np.zeros(len(jobs), np.intp)
        columns = []
        for name in self.columns:
            codes, found = factorise(jobs[name]) if name in jobs else (np.full(len(jobs), -1), [])
            kinds = pd.factorize(kinds * (len(found) + 1) + codes + 1)[0]
            columns.append((codes, np.array([*found, None], dtype=object)))
        firsts = np.unique(kinds, return_index=True)[1]
        values = list(zip(*(found[codes[firsts]] for codes, found in columns), strict=True))
        return Rows(X, kinds, values, [self._keys(kind) for kind in values])

    def row(self, job: Mapping[str, Any]) -> Rows:
        """`rows` for one job from `read_job`, without the cost of a frame."""
        X = np.array([[read_amount(name, job.get(name)) for name in self.features]], dtype=float)
        X[np.isinf(X)] = np.nan
        values = tuple(job.get(name) for name in self.columns)
        return Rows(X, np.zeros(1, np.intp), [values], [self._keys(values)])

    def describe(self, key: Key) -> str:
        named = zip(self.levels[key[0]], key[1:], strict=True)
        return ", ".join(f"{n}={value}" for n, value in named if value is not None) or "all jobs"

    def basis(self, key: Key) -> int:
        named = dict(zip(self.levels[key[0]], key[1:], strict=True))
        return SIMILAR_BASIS if named.get(self.owner) is None else OWN_BASIS

    def _keys(self, values: tuple[str | None, ...]) -> list[Key | None]:
        job = dict(zip(self.columns, values, strict=True))
        return [
            None if names and job[names[-1]] is None else (level, *[job[name] for name in names])
            for level, names in enumerate(self.levels)
        ]


def _run_conditions(jobs: pd.DataFrame, features: Sequence[str]) -> tuple[str, ...]:
    """The usual ones, and other columns (such as a joined pile-up) with one value in each run."""
    names = [name for name in features if name in _RUN_CONDITIONS]
    others = [name for name in features if name not in (*PRODUCTION_FEATURES, *BATCH_FEATURES)]
    if others and has_values(jobs, "run") and jobs["run"].count() >= 2 * jobs["run"].nunique():
        names += [name for name in others if jobs.groupby("run")[name].nunique().max() <= 1]
    return tuple(dict.fromkeys(names))


def numeric_features(jobs: pd.DataFrame, node_columns: bool = True) -> list[str]:
    """The numbers that describe a job before it runs: the paper's first, in its order."""
    described = default_features(jobs, node=node_columns)
    names = [n for n in described if isinstance(n, str) and jobs[n].dtype.kind in "iuf"]
    return list(dict.fromkeys([*(n for n in PRODUCTION_FEATURES if n in names), *names]))


def named_features(jobs: pd.DataFrame, features: Sequence[str]) -> tuple[str, ...]:
    """The features that a user asked for, checked against the table."""
    names = tuple(dict.fromkeys([features] if isinstance(features, str) else features))
    for name in names:
        if name not in jobs:
            raise InputError(f"the jobs have no column {name!r} to use as a feature")
        if name in OUTCOME_COLUMNS:
            raise InputError(f"{name!r} is known only after a job has run, so it is no feature")
        if name in TEXT_COLUMNS:
            raise InputError(f"{name!r} holds categories, and features here must be numbers")
    return names


def feature_matrix(jobs: pd.DataFrame, features: Sequence[str]) -> np.ndarray:
    """The features as numbers; one that the table lacks is missing in every row."""
    present = [name for name in features if name in jobs]
    X = np.full((len(jobs), len(features)), np.nan)
    if present:
        encoded = Encoding(present, [None] * len(present)).encode(jobs[present])
        X[:, [features.index(name) for name in present]] = encoded
    return X


def successes(jobs: pd.DataFrame, target: str) -> np.ndarray:
    """The target of each job that succeeded and has one above 0; NaN for the others."""
    if target not in jobs:
        return np.full(len(jobs), np.nan)
    values = jobs[target].to_numpy(np.float64, na_value=np.nan)
    succeeded = (jobs["state"] == "completed").to_numpy(bool) if "state" in jobs else True
    return np.where(succeeded & (values > 0), values, np.nan)
