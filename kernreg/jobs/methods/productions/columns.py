"""Which columns of a job table can serve as features."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError, warn
from kernreg.common.text import listed
from kernreg.estimators.encoding import Encoding
from kernreg.jobs.schema import NODE_COLUMNS, OUTCOME_COLUMNS, SCHEMA, TEXT_COLUMNS
from kernreg.jobs.table import default_features

PRODUCTION_FEATURES = ("file_size", "event_size", "hs06", "events", "luminosity", "multiplicity")
BATCH_FEATURES = ("requested_time", "requested_memory", "cpus", "nodes", "tasks")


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


def is_run_condition(values: "np.ndarray | pd.Series", runs: "np.ndarray | pd.Series") -> bool:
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
