"""Which columns of a job table can serve as features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kernreg.common.errors import InputError, warn
from kernreg.common.optional import pd
from kernreg.common.text import listed
from kernreg.estimators.encoding import Encoding
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.schema import NODE_COLUMNS, OUTCOME_COLUMNS, SCHEMA, TEXT_COLUMNS
from kernreg.jobs.table import default_features

PRODUCTION_FEATURES = ("file_size", "event_size", "hs06", "events", "luminosity", "multiplicity")
BATCH_FEATURES = ("requested_time", "requested_memory", "cpus", "nodes", "tasks")
_OWNERS = ("user", "group", "name", "queue")
_LATEST_JOBS, _MIN_FREEDOM = 20_000, 20
_TELLING = 0.15  # the standard deviation that a label explains, in logs; and half of the variance


def unasked_features(jobs: pd.DataFrame, node_columns: bool = False) -> list[str]:
    """The numeric columns outside the schema that `linear` and `kernel` use unasked.

    One that we do not know may be a result under another name, unless it is the same for all jobs
    of each run, as a joined pile-up is.
    """
    present = numeric_features(jobs, node_columns)
    unknown = [name for name in present if name not in SCHEMA]
    chosen = [
        name
        for name in unknown
        if name in NODE_COLUMNS or ("run" in jobs and is_run_condition(jobs[name], jobs["run"]))
    ]
    if unknown and not chosen and not {*present} & {*PRODUCTION_FEATURES, *BATCH_FEATURES}:
        warn(f"none of the usual features is here, so jobs are predicted from {listed(unknown)}")
        return unknown
    return chosen


def telling_labels(jobs: pd.DataFrame, groups: Sequence[str]) -> list[str]:
    """Further labels that tell jobs apart within the `groups` of some job type.

    One that we do not know may be a result under another name, so it is only pointed out.
    """
    jobs = jobs.tail(_LATEST_JOBS)
    own = jobs.reindex(columns=[*(name for name in groups if name != "site"), "cpus"])
    own[["owner", "task"]] = jobs.reindex(columns=["user", "name"]).mask(own["production"].notna())
    group = own.groupby(list(own), dropna=False, sort=False).ngroup().to_numpy()
    types = pd.factorize(own["job_type"], use_na_sentinel=False)[0]
    unknown = [n for n in jobs if isinstance(n, str) and n not in (*SCHEMA, *NODE_COLUMNS)]
    events = jobs.reindex(columns=["events"])["events"].fillna(1).clip(1).to_numpy(np.float64)
    found = []
    for name in (*_OWNERS, *(name for name in unknown if jobs[name].dtype.kind in "Ob")):
        if name in jobs and name not in groups:
            codes = pd.factorize(jobs[name].astype(str), use_na_sentinel=False)[0]
            for resource in RESOURCES.values() if codes.any() else ():
                logs = np.log(successes(jobs, resource.name) / events**resource.grows_while_running)
                before, after = (
                    _variances(logs, key, types) for key in (group, group * len(jobs) + codes)
                )
                found += [name] * bool((before - after > np.fmax(after, _TELLING**2)).any())
    for name in dict.fromkeys(name for name in found if name not in _OWNERS):
        warn(f"column {name!r} tells like jobs apart; make it a feature if jobs come with it")
    return [name for name in _OWNERS if name in found]


def _variances(values: np.ndarray, groups: np.ndarray, types: np.ndarray) -> np.ndarray:
    """For each type, the variance within groups; NaN unless they hold many values each."""
    known, size = ~np.isnan(values), types.max() + 1
    values, types, groups = values[known], types[known], pd.factorize(groups[known])[0]
    counts = np.bincount(groups)[groups]
    squares = np.bincount(types, (values - np.bincount(groups, values)[groups] / counts) ** 2, size)
    freedom = np.bincount(types, 1 - 1 / counts, size)
    enough = freedom > np.maximum(np.bincount(types, minlength=size) / 2, _MIN_FREEDOM)
    return squares / np.where(enough, freedom, np.nan)


def is_run_condition(values: np.ndarray | pd.Series, runs: np.ndarray | pd.Series) -> bool:
    """Whether runs have several jobs, which all share one value."""
    by_run = pd.Series(np.asarray(values)).groupby(np.asarray(runs))
    return bool(0 < 2 * by_run.ngroups <= by_run.size().sum() and by_run.nunique().max() <= 1)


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
