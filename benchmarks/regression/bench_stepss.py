"""How dependably the paper's own method finds the least STEPSS, against Nelder and Mead."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from benchmarks.harness import best_of, markdown_table
from benchmarks.record_states import STATES_TABLE
from benchmarks.regression.workloads import machine_states, wide_table
from kernreg import KernelRegressor, loo_score

ROWS, SEEDS, STARTS = 230, 5, 6
AS_IN_THE_PAPER = {"leave_out": "row", "trend": False, "log_target": False, "log_features": False}


def measured_states(seed):
    runs = pd.read_csv(STATES_TABLE).sample(ROWS, random_state=seed)
    return runs[["cores", "free_memory", "load"]].to_numpy(float), runs["runtime"].to_numpy()


TABLES = {
    "measured states, one draw": lambda: measured_states(10),
    "measured states, another": lambda: measured_states(11),
    "synthetic states, one draw": lambda: machine_states(ROWS, 10),
    "synthetic states, another": lambda: machine_states(ROWS, 11),
    "synthetic wave": lambda: wide_table("wave", ROWS, 5, 10),
    "synthetic, Friedman's": lambda: wide_table("Friedman's", ROWS, 6, 10),
}


@pytest.mark.parametrize("name", TABLES)
def test_search(benchmark, name):
    X, y = TABLES[name]()

    def score(weights, bandwidth=1.0):
        return min(loo_score(X, y, weights=weights, bandwidth=bandwidth), 1e300)

    def fits():
        options = {"criterion": "stepss", "n_jobs": 1, **AS_IN_THE_PAPER}
        return [KernelRegressor(random_state=seed, **options).fit(X, y) for seed in range(SEEDS)]

    models = best_of(benchmark, fits, 1, warm=False)
    box = {"method": "Nelder-Mead", "bounds": [(-20, 30)] * X.shape[1]}
    starts = np.random.default_rng(0).uniform(0, 9, (STARTS, X.shape[1]))
    peer = min(minimize(lambda genes: score(np.exp(genes)), start, **box).fun for start in starts)
    benchmark.extra_info["ratios"] = [score(m.weights_, m.bandwidth_) / peer for m in models]


def table(results):
    ratios = {name: np.array(results.info(f"test_search[{name}]")["ratios"]) for name in TABLES}
    every = np.concatenate(list(ratios.values()))
    rows = [(name, f"{some.min():.3f}", f"{some.max():.3f}") for name, some in ratios.items()]
    return (
        f"Gaussian kernel, STEPSS, no trend or logarithms, on {ROWS} rows with {SEEDS} seeds. Each "
        f"score is divided by the best of {STARTS} Nelder-Mead searches. "
        f"{(every <= 1.02).sum()} of {len(every)} fits end within 2% of it or below.\n\n"
        + markdown_table(["table", "best seed", "worst seed"], rows)
    )
