"""Fits over millions of rows, against default LightGBM."""

import copy
import json
import subprocess
import sys
from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, duration, markdown_table, times
from benchmarks.regression.workloads import (
    NOMINAL,
    lhcb_like_table,
    uniform_table,
)
from kernreg import GroupedRegressor, KernelRegressor

MILLION, QUERIES, GROUPS = 1_000_000, 20_000, 100
SIZES = [10**power for power in range(3, 8)]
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

    peer_fit = "test_cold_fit[lhcb-lightgbm]"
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
    return "\n\n".join(
        [
            "A million synthetic LHCb-like jobs with six numeric and two nominal features, "
            "nonlinear effects and no repeated rows. Both tools run with their defaults.",
            markdown_table(["work", "kernreg", "peer", "its time", "our time / the peer's"], races),
            f"On 20,000 held-out jobs our RMSE is {error_ratio('lhcb')} of LightGBM's, and "
            f"{error_ratio('uniform')} with evenly spread features.",
            "One fit in a new process for each size. The noise alone has an RMSE of 1.",
            markdown_table(header, curve),
        ]
    )
