"""How one quantity is spread over jobs: its Gaussian fit, histogram, outliers and course by run."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from kernreg.common.units import ceil_div
from kernreg.jobs.methods.productions.drift import job_labels
from kernreg.jobs.table import has_values

PERCENTILES = (0, 5, 25, 50, 75, 95, 99, 100)
_BINS, _WORST, _RUN_POINTS, _CDF_POINTS = 60, 10, 400, 2000
# No Gaussian is exact on thousands of jobs; within this distance it serves.
_CLOSE_ENOUGH = 0.05
_FAR_OUT = 3.0  # interquartile ranges beyond a quartile (Tukey): 4.7 σ for a Gaussian


@dataclass(frozen=True)
class GaussianFit:
    """The maximum-likelihood Gaussian, and how well it fits.

    `distance` is the largest gap between the two cumulative distributions (Kolmogorov-Smirnov).
    A Gaussian has a skewness and an excess kurtosis of 0, 68.3% within one `std`, and 1% above
    its 99th percentile. `fits` is None when there are too few jobs to tell. `verdict` is one of
    "fits", "fits the bulk, but not the upper tail", "does not fit", or None with `fits`.
    """

    mean: float
    std: float
    distance: float
    skewness: float
    excess_kurtosis: float
    within_one_std: float
    above_99th: float
    fits: bool | None
    verdict: str | None = None


@dataclass(frozen=True)
class Histogram:
    """Jobs in each bin, and what the Gaussian expects there. The far tails are only counted."""

    edges: list[float]
    counts: list[int]
    gaussian: list[float]
    below: int
    above: int
    logarithmic: bool


@dataclass(frozen=True)
class Outlier:
    """One job, and its value."""

    job_id: str | None
    run: int | None
    value: float


@dataclass(frozen=True)
class Outliers:
    """The jobs outside `low` to `high`, and the farthest of them."""

    low: float
    high: float
    count: int
    worst: list[Outlier]


@dataclass(frozen=True)
class RunPoint:
    """One run, or neighbouring runs together where there are hundreds."""

    first_run: int
    last_run: int
    trigger: str | None
    jobs: int
    mean: float
    median: float
    p5: float
    p95: float


def gaussian_fit(values: np.ndarray) -> GaussianFit:
    """Fit a Gaussian to values of shape (n,), and judge it."""
    n, mean, std = len(values), float(values.mean()), float(values.std())
    if values.min() == values.max():
        return GaussianFit(float(values[0]), 0.0, np.nan, np.nan, np.nan, np.nan, np.nan, None)
    z, normal = np.sort(values - mean) / std, NormalDist()
    ranks = np.linspace(0, n - 1, min(n, _CDF_POINTS)).round().astype(np.intp)
    expected = np.array([normal.cdf(value) for value in z[ranks].tolist()])
    distance = float(np.maximum((ranks + 1) / n - expected, expected - ranks / n).max())
    # Chance alone exceeds 1.03 / sqrt(n) in one sample of a hundred (Lilliefors).
    close = bool(distance <= max(_CLOSE_ENOUGH, 1.03 / np.sqrt(n)))
    fits, squares = None if close and n < 30 else close, z * z
    above_99th = float(np.mean(z > normal.inv_cdf(0.99)))
    verdict = {True: "fits", False: "does not fit", None: None}[fits]
    if fits and above_99th > 0.02 and n >= 500:  # with fewer jobs, chance alone doubles the tail
        verdict = "fits the bulk, but not the upper tail"
    return GaussianFit(
        mean,
        std,
        distance,
        skewness=float(np.mean(squares * z)),
        excess_kurtosis=float(np.mean(squares * squares)) - 3,
        within_one_std=float(np.mean(squares <= 1)),
        above_99th=above_99th,
        fits=fits,
        verdict=verdict,
    )


def histogram(values: np.ndarray, fit: GaussianFit, weight: float = 1) -> Histogram:
    """In bins that widen where the values span decades. A value stands for `weight` jobs."""
    low = float(np.quantile(values, 0.002, method="lower"))
    high = float(np.quantile(values, 0.998, method="higher"))
    logarithmic = low > 0 and _spans_decades(values)
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) or 1) / 100, high + (abs(high) or 1) / 100
    bins = int(np.clip(np.sqrt(len(values)), 5, _BINS))
    edges = (np.geomspace if logarithmic else np.linspace)(low, high, bins + 1)
    shares = np.zeros(bins)
    if fit.std > 0:
        shares = np.diff([NormalDist(fit.mean, fit.std).cdf(edge) for edge in edges.tolist()])
    counts = (np.histogram(values, edges)[0] * weight).round().astype(int).tolist()
    below, above = (round(weight * int(beyond.sum())) for beyond in (values < low, values > high))
    expected = (shares * len(values) * weight).tolist()
    return Histogram(edges.tolist(), counts, expected, below, above, logarithmic)


def outliers(values: np.ndarray, jobs: pd.DataFrame) -> Outliers:
    """By quartiles, which outliers do not move; of the logarithm where values span decades."""
    logarithmic = _spans_decades(values)
    scaled = np.log(values) if logarithmic else values
    lower, upper = np.quantile(scaled, (0.25, 0.75))
    if lower == upper:
        lower, upper = np.quantile(scaled, (0.05, 0.95))
    fences = np.array([lower - _FAR_OUT * (upper - lower), upper + _FAR_OUT * (upper - lower)])
    beyond = np.maximum(fences[0] - scaled, scaled - fences[1])
    rows = np.flatnonzero(beyond > 0)
    worst = rows[np.argsort(-beyond[rows], kind="stable")[:_WORST]]
    low, high = (np.exp(fences) if logarithmic else np.maximum(fences, 0)).tolist()
    labelled = zip(job_labels(jobs, worst), values[worst].tolist(), strict=True)
    return Outliers(low, high, len(rows), [Outlier(j.job_id, j.run, v) for j, v in labelled])


def by_run(values: np.ndarray, jobs: pd.DataFrame) -> list[RunPoint]:
    """The paper's figure 8: the centre and spread of each run, by run number."""
    if not has_values(jobs, "run"):
        return []
    table = pd.DataFrame({"value": values, "run": jobs["run"].to_numpy()})
    table["trigger"] = jobs["trigger"].array if "trigger" in jobs else None
    table = table.dropna(subset="run")
    runs, rank = np.unique(table["run"], return_inverse=True)
    points = table.groupby(rank // ceil_div(len(runs), _RUN_POINTS))
    found = points["run"].agg(["min", "max"]).astype(int)
    found["trigger"] = points["trigger"].last().astype(object).where(pd.notna, None)
    found = found.join(points["value"].agg(["size", "mean", "median"]))
    found = found.join(points["value"].quantile([0.05, 0.95]).unstack())
    return [RunPoint(*point) for point in found.itertuples(index=False)]


def _spans_decades(values: np.ndarray) -> bool:
    low, high = np.quantile(values, (0.05, 0.95))
    return bool(high > 30 * low)
