"""Fits to 5,000 rows of many features, of which a few matter, against default LightGBM."""

import lightgbm
import numpy as np
import pytest

from benchmarks.harness import best_of, duration, markdown_table, times
from benchmarks.regression.workloads import SIGNALS, wide_table
from kernreg import KernelRegressor

ROWS = 5_000
CASES = [(signal, features) for signal in SIGNALS for features in (10, 100)]
CASES[1:2] = [("wave", 40), ("wave", 100), ("wave", 300)]
WAYS = {
    "ours": lambda: KernelRegressor(random_state=0),
    "lightgbm": lambda: lightgbm.LGBMRegressor(verbose=-1),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("signal", "features"), CASES)
def test_fit(benchmark, signal, features, way):
    X, y = wide_table(signal, ROWS, features, seed=10)
    narrow = features == 10
    model = best_of(benchmark, lambda: WAYS[way]().fit(X, y), 3 if narrow else 1, warm=narrow)
    queries, truth = wide_table(signal, ROWS, features, seed=11)
    benchmark.extra_info["rmse"] = float(np.sqrt(np.mean((model.predict(queries) - truth) ** 2)))


def table(results):
    rows = []
    for signal, features in CASES:
        tests = [f"test_fit[{signal}-{features}-{way}]" for way in WAYS]
        ours, peer = map(results.seconds, tests)
        error, peers_error = (results.info(test)["rmse"] for test in tests)
        speed = duration(ours), duration(peer), times(ours / peer)
        errors = f"{error:.3f}", f"{SIGNALS[signal][1]:.1f}", f"{error / peers_error:.3f}"
        rows.append((signal, features, *speed, *errors))
    header = ["signal", "features", "our fit", "LightGBM's", "time / LightGBM's"]
    return (
        f"Synthetic tables of {ROWS:,} rows in which three to five features matter "
        "(`benchmarks/regression/workloads.py`), with as many rows held out. Both tools run with "
        "their defaults. The signals were in view while the search was designed; these rows were "
        "not.\n\n" + markdown_table([*header, "RMSE", "noise", "RMSE / LightGBM's"], rows)
    )
