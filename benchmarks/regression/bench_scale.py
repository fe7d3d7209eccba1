"""Fits and predictions over millions of rows, against default LightGBM."""

import copy
import json
import subprocess
import sys
import time
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, duration, markdown_table, times
from benchmarks.regression.serial_share import serial_share
from benchmarks.regression.workloads import (
    BANDWIDTH,
    NOMINAL,
    WEIGHTS,
    lhcb_like_table,
    uniform_table,
)
from kernreg import GroupedRegressor, KernelRegressor, loo_score

MILLION, QUERIES, GROUPS = 1_000_000, 20_000, 100
SIZES = [10**power for power in range(3, 8)]
KERNELS = ("exponential_quadratic", "hyperbola_quadratic", "linear_fraction")
TABLES = {"lhcb": lhcb_like_table, "uniform": uniform_table}


def fit(way, X, y):
    if way == "ours":
        return KernelRegressor(nominal=NOMINAL, random_state=0, warm_start=True).fit(X, y)
    return lightgbm.LGBMRegressor(verbose=-1).fit(X, y, categorical_feature=list(NOMINAL))


@cache
def fitted(way, workload="lhcb"):
    return fit(way, *TABLES[workload](MILLION))


def rmse(estimates, truth):
    return float(np.sqrt(np.mean((estimates - truth) ** 2)))


both_ways = pytest.mark.parametrize("way", ["ours", "lightgbm"])


@both_ways
@pytest.mark.parametrize("workload", TABLES)
def test_cold_fit(benchmark, workload, way):
    X, y = TABLES[workload](MILLION)
    fit(way, X[:10_000], y[:10_000])
    model = best_of(benchmark, lambda: fit(way, X, y), 2, warm=False)
    queries, truth = TABLES[workload](QUERIES, seed=1)
    benchmark.extra_info["rmse"] = rmse(model.predict(queries), truth)


@pytest.mark.parametrize("workload", TABLES)
def test_warm_refit(benchmark, workload):
    parts = zip(TABLES[workload](MILLION), TABLES[workload](MILLION // 100, seed=2), strict=True)
    X, y = map(np.concatenate, parts)
    model = fitted("ours", workload)
    best_of(benchmark, lambda: copy.copy(model).fit(X, y), 2, warm=False)


def test_serial_share(benchmark):
    X, y = lhcb_like_table(MILLION)
    model = KernelRegressor(nominal=NOMINAL, random_state=0, n_jobs=1).fit(X, y)
    shares = best_of(benchmark, lambda: serial_share(lambda: model.fit(X, y)), 1, warm=False)
    benchmark.extra_info.update(shares)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("workload", TABLES)
def test_kernels(benchmark, workload, kernel):
    X, y = TABLES[workload](200_000)
    model = KernelRegressor(kernel, nominal=NOMINAL, random_state=0)
    best_of(benchmark, lambda: model.fit(X, y), 2, warm=False)
    queries, truth = TABLES[workload](1000, seed=1)
    start = time.perf_counter()
    estimates = model.predict(queries)
    benchmark.extra_info.update(predict=time.perf_counter() - start, rmse=rmse(estimates, truth))


@both_ways
@pytest.mark.parametrize("rows", [QUERIES, 1])
def test_predict(benchmark, rows, way):
    model, queries = fitted(way), lhcb_like_table(QUERIES, seed=1)[0][:rows]
    predict = model.predict if way == "ours" else model.booster_.predict
    best_of(benchmark, lambda: predict(queries), 5 if rows > 1 else 1000)


def test_dense_pass(benchmark):
    """200,000 rows have as many pairs as 20,000 queries and a million rows."""
    X, y = uniform_table(200_000)
    settings = {"bandwidth": BANDWIDTH, "weights": WEIGHTS, "nominal": NOMINAL, "tol": 1e-4}
    best_of(benchmark, lambda: loo_score(X, y, criterion="press", **settings), 1, warm=False)


def test_tolerance(benchmark):
    model, (X, y) = fitted("ours"), lhcb_like_table(MILLION)
    choices = {name: getattr(model, f"{name}_") for name in ("trend", "log_target", "log_features")}
    exact = KernelRegressor(
        bandwidth=model.bandwidth_, weights=model.weights_, nominal=NOMINAL, tol=0, **choices
    ).fit(X, y)
    queries = lhcb_like_table(600, seed=3)[0]
    queries[400:, :6] *= np.random.default_rng(0).choice([0.01, 0.5, 1, 3, 100], (200, 6))
    expected = best_of(benchmark, lambda: exact.predict(queries), 1, warm=False)
    smoothed = exact._smoother.transforms.residuals(exact._smoother.transforms.points(X), y, None)
    assert not model.log_target_
    worst = np.abs(model.predict(queries) - expected).max() / np.ptp(smoothed)
    assert worst <= model.tol
    benchmark.extra_info["worst"] = float(worst)


@both_ways
def test_groups(benchmark, way):
    X, y = lhcb_like_table(1000 * GROUPS)
    frame = pd.DataFrame(X).add_prefix("x").assign(production=np.arange(len(y)) % GROUPS)
    model = GroupedRegressor("production", KernelRegressor(nominal=NOMINAL, random_state=0))
    ways = {
        "ours": lambda: model.fit(frame, y),
        "lightgbm": lambda: [fit(way, X[g::GROUPS], y[g::GROUPS]) for g in range(GROUPS)],
    }
    best_of(benchmark, ways[way], 1, warm=False)


@pytest.mark.parametrize("rows", SIZES)
def test_curve(benchmark, rows):
    command = [sys.executable, "-m", "benchmarks.regression.fit_alone", str(rows)]
    output = best_of(benchmark, lambda: subprocess.check_output(command), 1, warm=False)
    benchmark.extra_info.update(json.loads(output))


@pytest.mark.parametrize("rows", SIZES[:3])
def test_peer_curve(benchmark, rows):
    X, y = lhcb_like_table(rows)
    best_of(benchmark, lambda: fit("lightgbm", X, y), 3)


def table(results):
    def row(work, ours, peer_name, peer):
        a, b = results.seconds(ours), results.seconds(peer)
        return work, duration(a), peer_name, duration(b), times(a / b)

    def against(work, peer_name, test):
        return row(work, test.format("ours"), peer_name, test.format("lightgbm"))

    def error_ratio(workload):
        ours, peer = (results.info(f"test_cold_fit[{workload}-{w}]") for w in ("ours", "lightgbm"))
        return f"{ours['rmse'] / peer['rmse']:.3f}"

    peer_fit, batch = "test_cold_fit[lhcb-lightgbm]", f"test_predict[{QUERIES}-{{}}]"
    races = [
        against("cold fit, search included", "LightGBM's fit", "test_cold_fit[lhcb-{}]"),
        against("the same, evenly spread features", "LightGBM's fit", "test_cold_fit[uniform-{}]"),
        row("warm refit after 1% more rows", "test_warm_refit[lhcb]", "LightGBM's fit", peer_fit),
        row(
            "the same, evenly spread features",
            "test_warm_refit[uniform]",
            "LightGBM's fit",
            "test_cold_fit[uniform-lightgbm]",
        ),
        against("predict 20,000 jobs", "LightGBM", batch),
        row("the same", batch.format("ours"), "our dense pass, as many pairs", "test_dense_pass"),
        against("predict one job", "LightGBM's `Booster`", "test_predict[1-{}]"),
        against(f"{GROUPS} groups of 1,000 rows", f"{GROUPS} LightGBM fits", "test_groups[{}]"),
    ]
    peers = {rows: f"test_peer_curve[{rows}]" for rows in SIZES[:3]} | {MILLION: peer_fit}
    curve = []
    for rows in SIZES:
        run = results.info(f"test_curve[{rows}]")
        peer = duration(results.seconds(peers[rows])) if rows in peers else "not run"
        over = times((run["peak"] - run["loaded"]) / run["input"]) if rows >= MILLION else "-"
        memory = f"{run['peak'] / 1e6:,.0f} MB"
        curve.append(
            (f"{rows:,}", duration(run["seconds"]), peer, f"{run['rmse']:.3f}", memory, over)
        )
    header = ["rows", "cold fit", "LightGBM", "RMSE", "peak memory", "over the imports, in inputs"]
    kernels = []
    for workload, label in zip(TABLES, ("LHCb-like", "evenly spread"), strict=True):
        tests = {kernel: f"test_kernels[{workload}-{kernel}]" for kernel in KERNELS}
        for kernel, test in tests.items():
            seconds, run = results.seconds(test), results.info(test)
            speed = duration(seconds), times(seconds / results.seconds(tests[KERNELS[0]]))
            kernels.append(
                (label, f"`{kernel}`", *speed, duration(run["predict"]), f"{run['rmse']:.3f}")
            )
    share = results.info("test_serial_share")
    serial = share["outside"] + share["longest"]
    speed_up = share["seconds"] / results.seconds("test_cold_fit[lhcb-ours]")
    return "\n\n".join(
        [
            "A million synthetic LHCb-like jobs with six numeric and two nominal features, "
            "nonlinear effects and no repeated rows. Both tools run with their defaults.",
            markdown_table(["work", "kernreg", "peer", "its time", "our time / the peer's"], races),
            f"On 20,000 held-out jobs our RMSE is {error_ratio('lhcb')} of LightGBM's, and "
            f"{error_ratio('uniform')} with evenly spread features. Over 600 queries, a third of "
            "them far outside the data, the largest gap between a pruned and an exact estimate is "
            f"{results.info('test_tolerance')['worst']:.1e} of the range, where `tol` allows 1e-4.",
            f"**What limits a fit on many cores.** On one thread the cold fit takes "
            f"{duration(share['seconds'])}, {times(speed_up)} its time on all. Of that, "
            f"{share['outside']:.0%} is not cut into chunks, and the longest chunk of each batch "
            f"makes {share['longest']:.0%}. So {serial:.0%} is serial, and cores gain at "
            f"most {1 / serial:.1f}x. A further {share['python']:.0%} is spent inside chunks "
            "but outside Numba's kernels. That is mostly NumPy moving large arrays, which releases "
            "the GIL but is bound by memory; it is an upper bound on what else holds the GIL.",
            "The heavy-tailed kernels on 200,000 rows. They predict quickly only where one feature "
            "decides the distance.",
            markdown_table(
                ["table", "kernel", "fit", "against the Gaussian", "predict 1,000", "RMSE"], kernels
            ),
            "One fit in a new process for each size. The noise alone has an RMSE of 1.",
            markdown_table(header, curve),
        ]
    )
