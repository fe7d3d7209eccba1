"""Accuracy on four public tables of real runs, against default LightGBM."""

import lightgbm
import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, markdown_table
from kernreg import KernelRegressor

TABLES = {
    "lotaru": "workflow tasks (Bader et al.)",
    "stringtie": "Galaxy runs (Tyryshkina)",
    "spark-kmeans": "Spark runs (Will, Bader and Thamsen, C3O)",
    "spark-sgd": "the same",
}


LEVELS = np.array([0.95, 0.99])


def pinball(quantiles, y):
    gaps = y[:, None] - quantiles
    return np.maximum(LEVELS * gaps, (LEVELS - 1) * gaps).mean(axis=0)


@pytest.mark.parametrize("name", TABLES)
def test_table(benchmark, real_data, name):
    parts = [pd.read_csv(real_data / "tables" / f"{name}-{part}.csv") for part in ("train", "test")]
    X, n = pd.concat(parts, ignore_index=True), len(parts[0])
    y = X.pop("runtime").to_numpy()
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number").columns, "category"))

    def peer(values, **options):
        model = lightgbm.LGBMRegressor(verbose=-1, n_jobs=1, **options)
        return model.fit(X[:n], values[:n]).predict(X[n:])

    def peer_quantiles(values):
        return np.column_stack([peer(values, objective="quantile", alpha=q) for q in LEVELS])

    model = best_of(benchmark, lambda: KernelRegressor(random_state=0).fit(X[:n], y[:n]), 1)
    typical, high = model.predict_quantile(X[n:], 0.5), model.predict_quantile(X[n:], LEVELS)
    logs = np.log(typical), peer(np.log(y))
    theirs = peer_quantiles(y), np.exp(peer_quantiles(np.log(y)))
    benchmark.extra_info.update(
        rows=n,
        errors=[float(np.sqrt(np.mean((each - np.log(y[n:])) ** 2))) for each in logs],
        total=model.predict(X[n:]).sum() / y[n:].sum(),
        exceeded=(y[n:, None] > high).mean(axis=0).tolist(),
        pinball=(pinball(high, y[n:]) / np.minimum(*(pinball(q, y[n:]) for q in theirs))).tolist(),
    )


def table(results):
    rows = []
    for name, origin in TABLES.items():
        run = results.info(f"test_table[{name}]")
        rows.append(
            (
                f"{name}: {origin}",
                f"{run['rows']:,}",
                "{:.3f} ({:.3f})".format(*run["errors"]),
                f"{run['total']:.2f}",
                "{:.1%}, {:.1%}".format(*run["exceeded"]),
                "{:.2f}, {:.2f}".format(*run["pinball"]),
            )
        )
    header = ["table", "rows", "RMSE of the log (LightGBM's)", "total / actual"]
    header += ["above the 95% and 99% quantiles", "their pinball loss / LightGBM's"]
    return (
        "Held-out configurations, with defaults. The log's error is that of the median. LightGBM's "
        "quantiles are the better of those trained on seconds and on logs. These tables were in "
        f"view while the defaults were chosen.\n\n{markdown_table(header, rows)}"
    )
