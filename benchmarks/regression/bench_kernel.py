"""One leave-one-out pass, the distance matrix and a small fit, against their peers."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.harness import best_of, duration, markdown_table, times
from benchmarks.regression import kernel_peers as peers
from benchmarks.regression.workloads import BANDWIDTH, NOMINAL, WEIGHTS, uniform_table
from kernreg import KernelRegressor, loo_score, pairwise_distances

GAUSSIAN = "exponential_quadratic"
VARIANTS = [
    (GAUSSIAN, "stepss"),
    (GAUSSIAN, "press_star"),
    *(
        (k, c)
        for k in ("hyperbola_quadratic", "uniform", "linear_fraction")
        for c in ("press", "stepss")
    ),
]
# For each pair: 6 × (subtract, multiply, add), 2 × (compare, add), 13 for exp, 4 multiply-adds.
OPERATIONS = 43
PROCESSORS = {
    "native": {},
    "AVX2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2"},
}


def our_pass(X, y, kernel=GAUSSIAN, criterion="press", tol=1e-4):
    settings = {"bandwidth": BANDWIDTH, "weights": WEIGHTS, "nominal": NOMINAL}
    return loo_score(X, y, kernel=kernel, criterion=criterion, tol=tol, **settings)


@pytest.mark.parametrize(("rows", "rounds"), [(20_000, 25), (2_000, 500)])
def test_pass(benchmark, rows, rounds):
    X, y = uniform_table(rows)
    press = best_of(benchmark, lambda: our_pass(X, y), rounds)
    assert press == pytest.approx(our_pass(X, y, tol=0), rel=1e-5)


@pytest.mark.parametrize(("kernel", "criterion"), VARIANTS)
def test_variant(benchmark, kernel, criterion):
    X, y = uniform_table(20_000)
    score = best_of(benchmark, lambda: our_pass(X, y, kernel, criterion), 25)
    assert score == pytest.approx(our_pass(X, y, kernel, criterion, tol=0), rel=1e-4)


def test_exact_pass(benchmark):
    X, y = uniform_table(20_000)
    best_of(benchmark, lambda: our_pass(X, y, tol=0))


@pytest.mark.parametrize(("peer", "rounds"), [("numpy_press", 5), ("prange_press", 2)])
def test_peer_pass(benchmark, peer, rounds):
    X, y = uniform_table(20_000)
    press = best_of(benchmark, lambda: getattr(peers, peer)(X, y), rounds)
    assert press == pytest.approx(our_pass(X, y), rel=1e-5)


def test_statsmodels_pass(benchmark):
    X, y = uniform_table(2_000)
    press = best_of(benchmark, peers.statsmodels_press(X, y), 3)
    assert press == pytest.approx(our_pass(X, y), rel=1e-5)


@pytest.mark.parametrize("way", ["ours", "cdist", "fill"])
def test_distances(benchmark, way):
    X = uniform_table(8_000)[0]
    columns = peers.one_hot(X)
    ways = {
        "ours": lambda: pairwise_distances(X, weights=WEIGHTS, nominal=NOMINAL),
        "cdist": lambda: cdist(columns, columns),
        "fill": lambda: np.full((8_000, 8_000), 1.0),
    }
    matrix = best_of(benchmark, ways[way])
    if way != "fill":
        np.testing.assert_allclose(matrix[:9], cdist(columns[:9], columns), atol=1e-12)


@pytest.mark.parametrize("way", ["press", "stepss", "statsmodels"])
def test_small_fit(benchmark, way):
    X, y = uniform_table(230)
    X = X[:, :5]
    if way == "statsmodels":
        best_of(benchmark, lambda: peers.statsmodels_regression(X, y, "ccccc", "cv_ls"), 2, False)
    else:
        best_of(benchmark, lambda: KernelRegressor(criterion=way, random_state=0).fit(X, y))


@pytest.mark.parametrize("processor", PROCESSORS)
def test_one_core(benchmark, processor):
    command = [sys.executable, "-m", "benchmarks.regression.one_core"]
    environment = os.environ | PROCESSORS[processor]
    output = best_of(benchmark, lambda: subprocess.check_output(command, env=environment), 1, False)
    benchmark.extra_info.update(json.loads(output))


def table(results):
    def row(work, ours, peer_name, peer):
        a, b = results.seconds(ours), results.seconds(peer)
        return work, duration(a), peer_name, duration(b), times(b / a)

    large, gaussian = "test_pass[20000-25]", "Gaussian PRESS pass, 20,000 rows"
    numpy = "NumPy, float32 BLAS", "test_peer_pass[numpy_press-5]"
    search = 'statsmodels `bw="cv_ls"`', "test_small_fit[statsmodels]"
    races = [
        row(gaussian, large, *numpy),
        row(gaussian, large, "plain Numba `prange`", "test_peer_pass[prange_press-2]"),
        row("the same with `tol=0`", "test_exact_pass", *numpy),
        row(
            "Gaussian PRESS pass, 2,000 rows",
            "test_pass[2000-500]",
            "statsmodels `cv_loo`",
            "test_statsmodels_pass",
        ),
        row(
            "distance matrix, 8,000 rows",
            "test_distances[ours]",
            "SciPy `cdist`, one-hot",
            "test_distances[cdist]",
        ),
        row(
            "the same", "test_distances[ours]", "`numpy.full` of that size", "test_distances[fill]"
        ),
        row("whole fit, 230 rows, 5 features", "test_small_fit[press]", *search),
        row("the same under STEPSS", "test_small_fit[stepss]", *search),
    ]
    variants = [
        (
            f"`{k}`",
            f"`{c}`",
            times(results.seconds(f"test_variant[{k}-{c}]") / results.seconds(large)),
        )
        for k, c in VARIANTS
    ]
    cores = []
    for name in PROCESSORS:
        pairs, peak = map(results.info(f"test_one_core[{name}]").get, ("pairs", "peak"))
        cores.append(
            (name, f"{pairs / 1e9:.2f}", f"{peak / 1e9:.0f}", f"{OPERATIONS * pairs / peak:.0%}")
        )
    return "\n\n".join(
        [
            "A synthetic table with six numeric and two nominal columns, and a bandwidth so wide "
            "that every pair counts. Passes use `tol=1e-4`, include checking and packing the "
            "input, and must give the same PRESS as each peer.",
            markdown_table(["work", "kernreg", "peer", "its time", "speed-up"], races),
            markdown_table(["kernel", "criterion", "time against Gaussian PRESS"], variants),
            f"On one core, at {OPERATIONS} float32 operations for each pair (which serves both "
            "rows). The peak is that of a loop of multiply-adds alone, in the same process. AVX2 "
            "is this processor with `NUMBA_CPU_NAME=haswell` and `NUMBA_CPU_FEATURES` to match.",
            markdown_table(["instructions", "G pairs/s", "peak GFLOP/s", "share of peak"], cores),
        ]
    )
