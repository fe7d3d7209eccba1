"""Whole and condensed models of a million rows beside LightGBM, in CPU time on one thread."""

import time

import lightgbm
import numpy as np
import pytest

from benchmarks.harness import best_of, markdown_table
from benchmarks.regression.serial_share import serial_share
from benchmarks.regression.workloads import NOMINAL, lhcb_like_table, uniform_table, wide_table
from kernreg import KernelRegressor

ROWS, QUERIES = 1_000_000, 20_000


def five_together(n, seed=0):
    """No feature acts alone, so the kernel has five dimensions."""
    rng = np.random.default_rng(seed)
    a, b, c, d, e, *_ = (X := rng.random((n, 8))).T
    return X, np.sin(3 * a * b + 2 * c) + 2 * d * e + rng.normal(0, 0.3, n)


TABLES = {
    "LHCb-like": (lhcb_like_table, NOMINAL),
    "evenly spread": (uniform_table, NOMINAL),
    "Friedman's": (lambda n, seed=0: wide_table("Friedman's", n, 10, seed), ()),
    "five together": (five_together, ()),
}
HEAVY_TAILED = "hyperbola_quadratic", "linear_fraction"


def timed(call):
    start = time.process_time()
    return call(), time.process_time() - start


def least_times(calls, rounds=3):
    """In turns, so that a busy spell hits all alike."""
    return np.min([[timed(call)[1] for call in calls] for _ in range(rounds)], axis=0)


def rmse(estimates, truth):
    return float(np.sqrt(np.mean((estimates - truth) ** 2)))


@pytest.mark.parametrize("name", TABLES)
def test_table(benchmark, tmp_path, name):
    make, nominal = TABLES[name]
    (X, y), (queries, truth) = make(ROWS), make(QUERIES, seed=1)
    whole = KernelRegressor(nominal=nominal, random_state=0, n_jobs=1)
    whole.fit(X[:20_000], y[:20_000]).condense(loss=1)
    peer = lightgbm.LGBMRegressor(verbose=-1, n_jobs=1)
    _, fit = best_of(benchmark, lambda: timed(lambda: whole.fit(X, y)), 1, warm=False)
    _, peer_fit = timed(lambda: peer.fit(X, y, categorical_feature=list(nominal)))
    small, condensing = timed(whole.condense)
    small.save(tmp_path / "model")

    predictors = whole.predict, small.predict, lambda X: peer.booster_.predict(X, num_threads=1)
    calls = [lambda predict=predict: predict(queries) for predict in predictors]
    many = least_times([*calls, lambda: whole.predict_quantile(queries, 0.95)])
    singles = queries[:300, None]
    one = least_times([lambda predict=predict: [*map(predict, singles)] for predict in predictors])
    errors = [rmse(call(), truth) for call in calls]
    benchmark.extra_info.update(
        whole=[fit / peer_fit, many[0] / many[2], one[0] / one[2], errors[0] / errors[2]],
        small=[
            (fit + condensing) / peer_fit,
            many[1] / many[2],
            one[1] / one[2],
            errors[1] / errors[2],
        ],
        size=f"{small.n_cells_:,} rows, {(tmp_path / 'model').stat().st_size / 1e6:.2f} MB",
        quantiles=many[3] / many[0],
    )


def test_serial_share_and_tolerance(benchmark):
    X, y = lhcb_like_table(ROWS)
    model = KernelRegressor(nominal=NOMINAL, random_state=0, n_jobs=1).fit(X[:20_000], y[:20_000])
    shares = best_of(benchmark, lambda: serial_share(lambda: model.fit(X, y)), 1, warm=False)
    names = "bandwidth", "weights", "trend", "log_target", "log_features"
    choices = {name: getattr(model, f"{name}_") for name in names}
    exact = KernelRegressor(nominal=NOMINAL, tol=0, n_jobs=1, **choices).fit(X, y)
    queries = lhcb_like_table(300, seed=3)[0]
    queries[200:, :6] *= np.random.default_rng(0).choice([0.01, 0.5, 1, 3, 100], (100, 6))
    _, smoothed = exact._smoother.smoothed(exact._smoother.examples, 1)
    worst = np.abs(model.predict(queries) - exact.predict(queries)).max() / np.ptp(smoothed)
    assert not model.log_target_ and worst <= model.tol
    benchmark.extra_info.update(shares, worst=float(worst))


def test_heavy_tails(benchmark):
    (X, y), (queries, truth) = lhcb_like_table(200_000), lhcb_like_table(1000, seed=1)

    def measure(*kernel):
        model = KernelRegressor(*kernel, nominal=NOMINAL, random_state=0, n_jobs=1)
        _, fit = timed(lambda: model.fit(X, y))
        estimates, predicting = timed(lambda: model.predict(queries))
        return np.array([fit, predicting, rmse(estimates, truth)])

    gaussian = best_of(benchmark, measure, 1)
    benchmark.extra_info.update({k: (measure(k) / gaussian).tolist() for k in HEAVY_TAILED})


def table(results):
    runs, rows = {name: results.info(f"test_table[{name}]") for name in TABLES}, []
    for name, run in runs.items():
        for key, cells in (("whole", [name, "whole"]), ("small", ["", run["size"]])):
            *ratios, error = run[key]
            rows.append([*cells, *(f"{ratio:.2f}" for ratio in ratios), f"{error:.3f}"])
    header = ["table", "model", "fit", f"predict {QUERIES:,}", "predict one", "RMSE"]
    share, tails = (
        results.info(f"test_{n}") for n in ("serial_share_and_tolerance", "heavy_tails")
    )
    serial = share["outside"] + share["longest"]
    heavy = "; ".join(f"`{k}` {f:.1f}, {p:.0f} and {e:.2f}" for k, (f, p, e) in tails.items())
    quantiles = max(run["quantiles"] for run in runs.values())
    return f"""\
A million synthetic rows, whole and condensed, as ratios to default LightGBM in CPU time on one
thread. A condensed model's fit includes the whole one's.

{markdown_table(header, rows)}

Quantiles take at most {quantiles:.1f} times as long as estimates. On the LHCb-like table,
{serial:.0%} of a fit is serial (outside chunks, or a batch's longest), and at most
{share["python"]:.0%} more holds the GIL. Pruning moves an estimate by up to {share["worst"]:.1e} of
the range. On 200,000 rows, the fit, prediction and RMSE of heavy-tailed kernels over the Gaussian's
are: {heavy}.
"""
