"""Fits the weights of the estimate to a site, on jobs whose results are already known.

The request's stay as they are: its tails were fitted to them, and its prices follow the site.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernreg.common import progress
from kernreg.compute.history.layout import Settings, Weights
from kernreg.compute.requests.codes import (
    BASIS,
    ESTIMATE,
    NO_BASIS,
    NO_EVIDENCE,
)
from kernreg.compute.threads import run_chunks
from kernreg.jobs.methods.history.index import HistoryIndex
from kernreg.search.genetic import minimise

_LATEST_JOBS = 20_000  # a trimmed history still holds all of these
_SAMPLE = 4000
_PROBE, _MIN_GAIN = 500, 0.02  # a population is bred only if one step gains this on so many jobs
_POPULATION, _GENERATIONS = 24, 6
_PERIODS = 3  # genes are judged by the worst of these, so a gain must be a lasting one
_MAX_GENE = 2.0
# A gene must gain this share of the loss for each unit that it leaves its default, and more on few
# jobs: smaller gains are luck, or belong to a burst that will not return.
_PENALTY, _PENALTY_IN_JOBS = 0.003, 4.0

# A gene doubles or halves these weights...
_SCALED = (
    ("user", "user_crowding", "group", "queue"),
    ("name", "name_crowding"),
    ("limit", "either_differs"),
    ("cpus",),
    ("same_user", "similar"),
    ("user_lag", "same_shape_lag"),
    ("age", "position"),
)
# ...or moves these exponents by a step, within their natural range.
_SHIFTED = {"follow_limit": (0.4, 0, 1), "follow_cpus": (0.5, -1, 1), "length_bonus": (0.06, 0, 1)}
GENES = len(_SCALED) + len(_SHIFTED)


class Found(NamedTuple):
    """The best genes, and the best score in each generation."""

    genes: np.ndarray
    history: list[float]


def with_genes(settings: Settings, genes: np.ndarray) -> Settings:
    """The settings as these genes change them; all zeros change nothing."""
    weights = settings.estimate._asdict()
    for names, gene in zip(_SCALED, genes.tolist(), strict=False):
        weights |= {name: weights[name] * 2**gene for name in names}
    shifts = zip(_SHIFTED.items(), genes[len(_SCALED) :].tolist(), strict=True)
    for (name, (step, low, high)), gene in shifts:
        weights[name] = float(min(max(weights[name] + step * gene, low), high))
    return settings._replace(estimate=Weights(**weights))


def search_genes(
    index: HistoryIndex,
    known: int,
    settings_of: Callable[[np.ndarray], Settings],
    calibration: np.ndarray,
    start: np.ndarray,
    seed: int | None,
    n_jobs: int | None,
) -> Found:
    """The genes that would have served best for the latest of the first `known` jobs to end."""
    latest = np.arange(max(known - _LATEST_JOBS, 0), known)
    latest = latest[index.outcomes[latest] != NO_EVIDENCE]
    shuffled = np.random.default_rng(seed).permutation(latest)
    starts = np.array([np.zeros(GENES), start, *np.eye(GENES), *-np.eye(GENES)])

    def scorer(count: int) -> Callable[[np.ndarray], np.ndarray]:
        score = _scorer(index, np.sort(shuffled[:count]), settings_of, calibration)
        return lambda population: np.array(run_chunks(score, population, n_jobs))

    with progress.listening(None):
        # Most sites are served by the defaults, which one step in each direction shows.
        if not start.any() and scorer(_PROBE)(starts[2:]).min() > 1 - _MIN_GAIN:
            return Found(start, [1.0])
        best = minimise(
            scorer(_SAMPLE),
            np.full(GENES, -_MAX_GENE),
            np.full(GENES, _MAX_GENE),
            starts=list(starts),
            seed=seed,
            population=_POPULATION,
            generations=_GENERATIONS,
        )
    return Found(best.genes, best.history)


def _scorer(
    index: HistoryIndex,
    sample: np.ndarray,
    settings_of: Callable[[np.ndarray], Settings],
    calibration: np.ndarray,
) -> Callable[[np.ndarray], float]:
    """Scores genes on these jobs: their errors over the defaults', plus their penalty."""
    plain = index.backtest(sample, settings_of(np.zeros(GENES)), calibration)
    informed = plain[:, BASIS] != NO_BASIS
    sample, plain = sample[informed], plain[informed]
    if len(sample) < _PERIODS:
        return lambda genes: 1 + float(abs(genes).sum())
    actual, penalty = index.values[sample], _PENALTY + _PENALTY_IN_JOBS / len(sample)

    def losses(forecasts: np.ndarray) -> np.ndarray:
        error = np.abs(forecasts[:, ESTIMATE] - actual)
        each = np.array([error, error / np.maximum(forecasts[:, ESTIMATE], actual)])
        means = np.array([part.mean(axis=1) for part in np.array_split(each, _PERIODS, axis=1)])
        # A floor, or rounding errors would count when the defaults are already exact.
        return means + 1e-3 * np.array([actual.mean(), 1])

    baseline = losses(plain)

    def score(genes: np.ndarray) -> float:
        ratios = losses(index.backtest(sample, settings_of(genes), calibration)) / baseline
        return float(ratios.mean(axis=1).max() + penalty * abs(genes).sum())

    return score
