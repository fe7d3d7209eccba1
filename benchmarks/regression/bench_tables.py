"""Accuracy on four public tables of real runs, against default LightGBM."""

import lightgbm
import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, duration, markdown_table
from kernreg import KernelRegressor

TABLES = {
    "lotaru": "workflow tasks (Bader et al.)",
    "stringtie": "Galaxy runs (Tyryshkina)",
    "spark-kmeans": "Spark runs (Will, Bader and Thamsen, C3O)",
    "spark-sgd": "the same",
}


@pytest.mark.parametrize("way", ["ours", "lightgbm"])
@pytest.mark.parametrize("name", TABLES)
def test_table(benchmark, real_data, name, way):
    parts = [pd.read_csv(real_data / "tables" / f"{name}-{part}.csv") for part in ("train", "test")]
    X, n = pd.concat(parts, ignore_index=True), len(parts[0])
    y = X.pop("runtime").to_numpy()
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number").columns, "category"))
    if way == "ours":
        model = best_of(benchmark, lambda: KernelRegressor(random_state=0).fit(X[:n], y[:n]), 1)
        logs = np.log(model.predict(X[n:]))
    else:
        peer = lightgbm.LGBMRegressor(verbose=-1)
        logs = best_of(benchmark, lambda: peer.fit(X[:n], np.log(y[:n])), 3).predict(X[n:])
    benchmark.extra_info.update(rows=n, rmse=float(np.sqrt(np.mean((logs - np.log(y[n:])) ** 2))))


def table(results):
    rows, ratios = [], []
    for name, origin in TABLES.items():
        tests = [f"test_table[{name}-{way}]" for way in ("ours", "lightgbm")]
        ours, peer = (results.info(test)["rmse"] for test in tests)
        ratios.append(ours / peer)
        errors = f"{ours:.3f}", f"{peer:.3f}", f"{ours / peer:.2f}"
        fits = (duration(results.seconds(test)) for test in tests)
        rows.append((f"{name}: {origin}", f"{results.info(tests[0])['rows']:,}", *errors, *fits))
    header = ["table", "rows", "kernreg", "LightGBM", "ratio", "our fit", "its fit"]
    return (
        "RMSE of log run time on held-out configurations, with default options and seed 0. "
        "LightGBM is trained on the log. These tables were in view while the defaults were "
        "chosen.\n\n"
        f"{markdown_table(header, rows)}\n\n"
        f"The geometric mean of the ratios is {np.exp(np.log(ratios).mean()):.2f}."
    )
