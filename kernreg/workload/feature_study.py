"""Which features matter: correlations, and the LHCb paper's θ table (its figures 5 and 6)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernreg.estimators.streaming.running_fit import RunningFit

_HELD_OUT_EVERY = 5
_MAX_RANKED = 100_000

ThetaRow = tuple[str, float, float | None]


@dataclass(frozen=True)
class Correlation:
    """Over the jobs that have the feature. Spearman's is of ranks, which outliers do not sway."""

    feature: str
    jobs: int
    pearson: float
    spearman: float


@dataclass(frozen=True)
class ThetaTable:
    """θ on z-scored features before and after dropping (None: dropped), in the target's unit.

    The errors are on every fifth job, which the fits did not see. `gain` is 1 - rmse / rmse_mle.
    """

    features: list[str]
    before: list[float]
    after: list[float | None]
    fitted_jobs: int
    held_out_jobs: int
    rmse_mle: float
    rmse_before: float
    rmse: float
    gain: float


def correlations(X: np.ndarray, y: np.ndarray, features: Sequence[str]) -> list[Correlation]:
    """Of each column of X, of shape (n, features), with y."""
    found = []
    for name, column in zip(features, X.T, strict=True):
        present = ~np.isnan(column)
        x, target = column[present], y[present]
        step = len(x) // _MAX_RANKED + 1
        ranks = (pd.Series(values[::step]).rank().to_numpy() for values in (x, target))
        found.append(Correlation(name, len(x), _pearson(x, target), _pearson(*ranks)))
    return found


def explained_by(categories: "pd.Series[str]", y: np.ndarray) -> float:
    """The share of the variance that the categories' means explain, less what chance would."""
    codes = pd.factorize(categories)[0] + 1
    counts = np.bincount(codes)
    kinds, spread = np.count_nonzero(counts), y.var()
    if kinds == len(y) or spread == 0:
        return np.nan
    means = np.bincount(codes, y) / np.maximum(counts, 1)
    left = np.sum((y - means[codes]) ** 2) / (len(y) - kinds)
    return max(0.0, float(1 - left / y.var(ddof=1)))


def theta_table(
    X: np.ndarray, y: np.ndarray, features: Sequence[str], threshold: float
) -> ThetaTable | None:
    """None without a feature, or with fewer than five jobs for each unknown."""
    if not features or len(y) < _HELD_OUT_EVERY * (len(features) + 1) or y.min() == y.max():
        return None
    held_out = np.arange(len(y)) % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1
    fit = RunningFit.empty(len(features)).updated(X[~held_out], y[~held_out])
    kept = fit.linear(threshold)

    def rmse(estimates: np.ndarray) -> float:
        return float(np.sqrt(np.mean((y[held_out] - estimates) ** 2)))

    naive, error = rmse(fit.means[-1]), rmse(fit.predict(kept.model, X[held_out]))
    return ThetaTable(
        list(features),
        before=kept.full_theta.tolist(),
        after=[float(t) if on else None for t, on in zip(kept.theta, kept.selected, strict=True)],
        fitted_jobs=fit.rows,
        held_out_jobs=len(y) - fit.rows,
        rmse_mle=naive,
        rmse_before=rmse(fit.predict(fit.linear(0.0).model, X[held_out])),
        rmse=error,
        gain=1 - error / naive if naive > 0 else np.nan,
    )


def _pearson(x: np.ndarray, y: np.ndarray) -> float:
    if len(x) < 3 or x.min() == x.max() or y.min() == y.max():
        return np.nan
    x, y = (x - x.mean()) / x.std(), (y - y.mean()) / y.std()
    return float(np.mean(x * y))
