"""Synthetic LHCb-like workloads. No real LHCb table went into them.

The means, the spreads of reconstruction and the θ are those that Rauschmayr reports. The rest
(feature sizes and correlations, run lengths, the shape of memory) is invented to be plausible.
Since the data is built from the paper's θ, finding them again reproduces nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError
from kernreg.common.optional import text_dtype
from kernreg.common.units import DAY, GIB
from kernreg.common.validation import check_whole
from kernreg.jobs.table import as_job_table
from kernreg.workload.synthetic_grid import Grid

FEATURES = ("file_size", "event_size", "hs06", "events", "luminosity", "multiplicity")


@dataclass(frozen=True)
class _JobType:
    label: str
    theta: tuple[float, ...]  # for 2012, in the order of FEATURES
    means: tuple[float, ...]
    file_spread: float  # standard deviation over mean
    event_spread: float
    blow_ups: float  # share of jobs
    trigger_factor: int  # which of the factors in `_loadings` the new trigger raises


@dataclass(frozen=True)
class _Campaign:
    mean: float  # of time per event, in HS06 s
    std: float
    memory: float  # mean, in GiB
    versions: tuple[str, ...]  # one for each production


_JOB_TYPES = {
    "reconstruction": _JobType(
        "DataReconstruction",
        theta=(0.80, 0.19, -0.97, -1.33, 0.67, -0.08),
        means=(1.2e9, 6.0e4, 11.0, 2.0e4, 400.0, 110.0),
        file_spread=0.15,
        event_spread=0.06,
        blow_ups=0.0002,
        trigger_factor=0,
    ),
    "stripping": _JobType(
        "DataStripping",
        theta=(-0.19, 0.70, 0.19, 0.23, -0.08, 0.003),
        means=(5.0e9, 1.25e5, 11.0, 4.0e4, 400.0, 110.0),
        file_spread=0.05,
        event_spread=0.12,
        blow_ups=0.001,
        trigger_factor=3,
    ),
}
# The paper gives no spread for stripping; 0.72 follows from an RMSE of 0.54 being 25% better.
_CAMPAIGNS = {
    ("reconstruction", 2011): _Campaign(11.71, 2.1, 1.6, ("v41r1", "v41r1", "v41r2")),
    ("reconstruction", 2012): _Campaign(17.91, 2.7, 1.76, ("v43r1", "v43r1", "v43r2")),
    ("stripping", 2011): _Campaign(5.26, 0.645, 2.2, ("v29r1", "v29r1", "v29r2")),
    ("stripping", 2012): _Campaign(5.87, 0.72, 3.4, ("v32r1", "v32r1", "v32r2")),
}
_YEARS = (2011, 2012)

# Rows come in blocks with a seed each, so they do not depend on the size of the chunks.
_BLOCK = 50_000
_SHORTEST_RUN, _LONGEST_RUN = 40, 260
_RUN_OFFSET = 0.25  # of the standard deviation; no feature explains it
# The last jobs of a year take longer by _TRIGGER_SHIFT standard deviations of the others. The new
# trigger selects busier events, so features rise too and explain a part of that.
_TRIGGER_SHARE, _TRIGGER_SHIFT, _FEATURE_SHIFT = 0.05, 3.0, 1.0
_FAILURES = 0.01
_SEASON_SECONDS = 250 * DAY


@overload
def synthetic_jobs(
    n: int = ...,
    *,
    job_type: str | Sequence[str] = ...,
    year: int | Sequence[int] = ...,
    seed: int = ...,
    trigger_change: bool = ...,
    chunk_size: None = ...,
) -> pd.DataFrame: ...
@overload
def synthetic_jobs(
    n: int = ...,
    *,
    job_type: str | Sequence[str] = ...,
    year: int | Sequence[int] = ...,
    seed: int = ...,
    trigger_change: bool = ...,
    chunk_size: int,
) -> Iterator[pd.DataFrame]: ...
def synthetic_jobs(
    n: int = 100_000,
    *,
    job_type: str | Sequence[str] = "reconstruction",
    year: int | Sequence[int] = 2012,
    seed: int = 0,
    trigger_change: bool = True,
    chunk_size: int | None = None,
) -> pd.DataFrame | Iterator[pd.DataFrame]:
    """A synthetic job table of `n` LHCb-like jobs, or an iterator of tables of `chunk_size` rows.

    `job_type` is "reconstruction" or "stripping" and `year` is 2011 or 2012; give several and
    the jobs are shared out evenly. Over each whole year, time per event has the paper's mean and
    spread. A trigger change raises it by three standard deviations for the last 5% of the jobs.
    "simulation" is a grid of today over 30 days, whatever the year: many productions at once, with
    event types, sites and multi-core jobs. One seed gives the same rows whatever the chunk size.
    """
    job_types = _chosen("job_type", job_type, (*_JOB_TYPES, "simulation"))
    years = _chosen("year", year, _YEARS)
    check_whole(n, "the number of jobs")
    check_whole(seed, "seed", 0)
    campaigns = [(name, int(y)) for y in sorted(years) for name in job_types if name in _JOB_TYPES]
    if "simulation" in job_types:
        campaigns.append(("simulation", 2025))
    each, extra = divmod(n, len(campaigns))
    sizes = [each + (i < extra) for i in range(len(campaigns))]
    blocks = (
        _block(name, when, size, start, seed, trigger_change)
        if name in _JOB_TYPES
        else _simulation_block(size, start, seed)
        for (name, when), size in zip(campaigns, sizes, strict=True)
        for start in range(0, size, _BLOCK)
    )
    if "simulation" in job_types and len(campaigns) > 1:  # a file's chunks need the same columns
        both = pd.concat([_block(*campaigns[0], 1, 0, 0, False), _simulation_block(1, 0, 0)])
        blocks = (block.reindex(columns=both.columns).astype(both.dtypes) for block in blocks)
    if chunk_size is None:
        return pd.concat(blocks, ignore_index=True)
    return _in_chunks(blocks, check_whole(chunk_size, "chunk_size"))


def _chosen(name: str, given: object, known: tuple[Any, ...]) -> list[Any]:
    values = list(dict.fromkeys(given)) if isinstance(given, list | tuple) else [given]
    if not values or any(value not in known for value in values):
        raise InputError(f"{name} must be {' or '.join(map(str, known))}, not {given!r}")
    return values


def _in_chunks(blocks: Iterator[pd.DataFrame], size: int) -> Iterator[pd.DataFrame]:
    waiting: list[pd.DataFrame] = []
    for block in blocks:
        waiting.append(block)
        if sum(map(len, waiting)) >= size:
            rows = pd.concat(waiting, ignore_index=True)
            whole = len(rows) - len(rows) % size
            for start in range(0, whole, size):
                yield rows.iloc[start : start + size].reset_index(drop=True)
            waiting = [rows.iloc[whole:]]
    if sum(map(len, waiting)):
        yield pd.concat(waiting, ignore_index=True)


def _loadings(kind: _JobType) -> np.ndarray:
    """Each z-scored feature as a mix of independent factors; the first two belong to the run."""
    luminosity, conditions, file, event, node, packing, tracks = np.eye(7)
    event_size = 0.5 * luminosity + 0.3 * conditions + np.sqrt(0.66) * event
    multiplicity = 0.8 * luminosity + 0.45 * conditions + np.sqrt(0.1575) * tracks
    # To first order, events = file size / event size, but for how well a file compresses.
    events = kind.file_spread * file - kind.event_spread * event_size + 0.05 * packing
    return np.array(
        [file, event_size, node, events / np.linalg.norm(events), luminosity, multiplicity]
    )


def _block(
    name: str, year: int, n: int, start: int, seed: int, trigger_change: bool
) -> pd.DataFrame:
    kind, campaign = _JOB_TYPES[name], _CAMPAIGNS[name, year]
    type_number = list(_JOB_TYPES).index(name)
    rng = np.random.default_rng([seed, type_number, year, start])
    index = np.arange(start, min(start + _BLOCK, n))
    rows = len(index)

    most_runs = _BLOCK // _SHORTEST_RUN + 1
    run_ends = np.cumsum(rng.integers(_SHORTEST_RUN, _LONGEST_RUN, most_runs))
    late = index >= round((1 - _TRIGGER_SHARE) * n)
    run = np.searchsorted(run_ends, index - start, side="right") + late  # a new run starts there
    changed = late & trigger_change

    factors = np.clip(rng.standard_normal((rows, 7)), -4, 4)
    per_run = np.clip(rng.standard_normal((most_runs + 1, 3)), -4, 4)[run]
    factors[:, :2] = per_run[:, :2]
    factors[changed, kind.trigger_factor] += _FEATURE_SHIFT
    loadings = _loadings(kind)
    z = factors @ loadings.T

    share = _TRIGGER_SHARE if trigger_change else 0.0
    std = campaign.std / np.sqrt(1 + _TRIGGER_SHIFT**2 * share * (1 - share))
    mean = campaign.mean - share * _TRIGGER_SHIFT * std
    theta = np.array(kind.theta) * std / _CAMPAIGNS[name, 2012].std
    effects, offset = theta @ loadings, _RUN_OFFSET * std
    noise = np.sqrt(std**2 - effects @ effects - offset**2)
    time_per_event = mean + z @ theta + offset * per_run[:, 2] + noise * rng.standard_normal(rows)
    time_per_event[changed] += _TRIGGER_SHIFT * std - _FEATURE_SHIFT * effects[kind.trigger_factor]
    time_per_event = np.maximum(time_per_event, 0.05 * campaign.mean)

    events_spread = np.sqrt(kind.file_spread**2 + kind.event_spread**2 + 0.05**2)
    spreads = np.array([kind.file_spread, kind.event_spread, 0.15, events_spread, 0.08, 0.1])
    values = np.array(kind.means) * np.maximum(1 + spreads * z, 0.1)
    decimals = (0, 0, 1, 0, 1, 1)
    features = {name: values[:, j].round(decimals[j]) for j, name in enumerate(FEATURES)}

    failed = rng.random(rows) < _FAILURES
    done = np.where(failed, rng.uniform(0.01, 0.5, rows), 1.0)
    cpu_time = (done * time_per_event * features["events"] / features["hs06"]).round(2)
    runtime = np.ceil(cpu_time * rng.uniform(1.01, 1.06, rows))
    submit = np.datetime64(f"{year}-04-01", "s") + (index * (_SEASON_SECONDS / n)).astype(np.int64)
    began = submit + rng.exponential(600, rows).astype(np.int64)

    production = index * len(campaign.versions) // n
    first_production = (year - 2000) * 1000 + 100 * type_number + 1
    first_run = (year - 2010) * 10 ** len(str(n // _SHORTEST_RUN + 50_000))
    return as_job_table(
        pd.DataFrame(
            {
                "job_id": f"synthetic-{year}-{name}-" + pd.Series(index + 1).astype(text_dtype()),
                "state": _labels(("completed", "failed"), failed),
                "submit": submit,
                "start": began,
                "end": began + runtime.astype(np.int64),
                "runtime": runtime,
                "cpu_time": cpu_time,
                "memory": _memory(rng, campaign.memory * GIB, kind.blow_ups, z),
                "job_type": kind.label,
                "production": _labels([str(first_production + i) for i in range(3)], production),
                "version": _labels(campaign.versions, production),
                "run": first_run + start // _BLOCK * (most_runs + 1) + run,
                "trigger": _labels((f"0x{year}0a", f"0x{year}0b"), changed),
                **features,
                "origin": _labels(["synthetic"], np.zeros_like(production)),
            }
        )
    )


def _simulation_block(n: int, start: int, seed: int) -> pd.DataFrame:
    return as_job_table(Grid(n, seed).jobs(start, min(start + _BLOCK, n)).drop(columns="start_up"))


def _labels(names: Sequence[str], codes: np.ndarray) -> "pd.api.extensions.ExtensionArray":
    return pd.array(list(names), dtype=text_dtype()).take(codes.astype(np.intp))


def _memory(rng: np.random.Generator, mean: float, blow_ups: float, z: np.ndarray) -> np.ndarray:
    """Two skewed modes that depend a little on the input, and rare blow-ups, in whole KiB."""
    rows = len(z)
    upper_mode = rng.random(rows) < 0.3
    shape = 0.16 * (upper_mode - 0.3) + rng.gamma(2.0, 0.03, rows) - 0.06
    relative = 1 + shape + 0.02 * z[:, 0] + 0.02 * z[:, 1]
    factor = np.where(rng.random(rows) < blow_ups, rng.uniform(3, 6, rows), 1.0)
    return np.asarray(np.round(mean * relative * factor / (1 + 3.5 * blow_ups) / 1024) * 1024)
