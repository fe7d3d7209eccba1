"""The learning loop with the linear model, beside NumPy and river."""

import numpy as np
import pytest

import kernreg
from benchmarks.harness import best_of, duration, markdown_table, times
from kernreg.workload.synthetic import FEATURES

ROWS, RIVER_ROWS, K = 2_000_000, 50_000, 100


@pytest.fixture(scope="module")
def workload():
    chunks = kernreg.synthetic_jobs(ROWS, trigger_change=False, chunk_size=100_000)
    rows = np.concatenate([chunk[[*FEATURES, "time_per_event"]].to_numpy() for chunk in chunks])
    return np.ascontiguousarray(rows[:, :-1]), np.ascontiguousarray(rows[:, -1])


def numpy_loop(X, y):
    """Accumulate normal equations and solve once a block; it drops no feature."""
    # Without centring, file sizes near 1e9 leave the equations with too few digits.
    design = np.ones((len(y), X.shape[1] + 1))
    np.subtract(X, X[0], out=design[:, 1:])
    gram, right = np.zeros((design.shape[1],) * 2), np.zeros(design.shape[1])
    predictions, solution = np.full(len(y), np.nan), None
    for start in range(0, len(y), K):
        block = design[start : start + K]
        if solution is not None:
            predictions[start : start + K] = block @ solution
        gram += block.T @ block
        right += y[start : start + K] @ block
        try:
            solution = np.linalg.solve(gram, right)
        except np.linalg.LinAlgError:  # the first LHC run has a single luminosity
            solution = np.linalg.lstsq(gram, right)[0]
    squares = (y[K:] - predictions[K:]) ** 2
    return predictions, np.sqrt(np.cumsum(squares) / np.arange(1, len(squares) + 1))


def river_loop(rows, targets):
    from river import linear_model, preprocessing

    model = preprocessing.StandardScaler() | linear_model.LinearRegression()
    predictions = []
    for start in range(0, len(rows), K):
        predictions.extend(model.predict_one(row) for row in rows[start : start + K])
        for row, target in zip(rows[start : start + K], targets[start : start + K], strict=True):
            model.learn_one(row, target)
    return np.array(predictions)


def record(benchmark, predictions, y):
    settled = slice(RIVER_ROWS // 2, RIVER_ROWS)
    rmse = float(np.sqrt(np.mean((predictions[settled] - y[settled]) ** 2)))
    benchmark.extra_info.update(rows=len(predictions), rmse=rmse)


@pytest.mark.parametrize("drift", [False, True])
def test_prequential(benchmark, workload, drift):
    X, y = workload
    estimator = kernreg.LinearEstimator()
    result = best_of(benchmark, lambda: kernreg.prequential(estimator, X, y, K, drift=drift), 9)
    record(benchmark, result.predictions, y)


def test_numpy(benchmark, workload):
    X, y = workload
    predictions, _ = best_of(benchmark, lambda: numpy_loop(X, y))
    record(benchmark, predictions, y)
    ours = kernreg.prequential(kernreg.LinearEstimator(threshold=0), X, y, K).predictions
    np.testing.assert_allclose(ours[10_000:], predictions[10_000:], rtol=1e-6)


def test_river(benchmark, workload):
    pytest.importorskip("river")
    X, y = workload
    rows = [dict(zip(FEATURES, row, strict=True)) for row in X[:RIVER_ROWS].tolist()]
    targets = y[:RIVER_ROWS].tolist()
    record(benchmark, best_of(benchmark, lambda: river_loop(rows, targets), 3), y)


def table(results):
    def per_row(name):
        return results.seconds(name) / results.info(name)["rows"]

    ours = "test_prequential[False]"
    names = {
        ours: "`prequential(LinearEstimator())`",
        "test_prequential[True]": "the same with `drift=True`",
        "test_numpy": "NumPy: normal equations, one solve a block",
        "test_river": "river: `StandardScaler` and `LinearRegression`",
    }
    rows = [
        (
            label,
            duration(per_row(name) * ROWS),
            f"{1 / per_row(name):,.0f}",
            times(per_row(name) / per_row(ours)),
            f"{results.info(name)['rmse']:.3f}",
        )
        for name, label in names.items()
        if name in results
    ]
    return (
        f"Predict {K} rows, learn from them, repeat: {ROWS:,} rows of synthetic reconstruction "
        f"jobs, {len(FEATURES)} features, one thread. kernreg also drops small θ and refits in "
        f"every block; the peers do not. river is timed on the first {RIVER_ROWS:,} rows, already "
        f"as dicts, and scaled up. RMSE covers rows {RIVER_ROWS // 2:,} to {RIVER_ROWS:,}.\n\n"
        + markdown_table(("Loop", "Time", "Rows a second", "Time over ours", "RMSE (HS06 s)"), rows)
    )
