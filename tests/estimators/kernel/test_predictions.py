import datetime

import numpy as np
import oracle
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from tables import NOMINAL, WEIGHTS, awkward_table, smooth_table

from kernreg import KernelRegressor, pairwise_distances


def plain(kernel, bandwidth, X, y, **settings):
    settings = {"weights": np.ones(np.shape(X)[1]), "tol": 0, **settings}
    return KernelRegressor(kernel, bandwidth=bandwidth, **settings).fit(X, y)


def column(*values):
    return np.array(values, float)[:, None]


def awkward_queries(n):
    queries = awkward_table(n, seed=5)[0]
    queries[0, 0], queries[1, 1], queries[2, 3], queries[3, 3] = np.nan, 9, 900, np.nan
    queries[4, 0], queries[5, 5] = 40, -1e4
    return queries


def test_worked_example():
    model = plain("exponential_quadratic", 0.5, column(0, 1, 2), [10, 20, 40])
    assert model.predict([[0]]) == pytest.approx([13.050265896336], rel=1e-12)


@pytest.mark.parametrize("tol", [0, 1e-4])
@pytest.mark.parametrize(
    ("kernel", "bandwidth", "X", "y", "queries", "expected"),
    [
        ("exponential_quadratic", 1e-3, column(0, 1, 2), [10, 20, 40], [[1000], [0.5]], [40, 15]),
        ("exponential_quadratic", 1e-9, column(0.1, 0.3), [10, 20], [[0.2], [1e299]], [15, 20]),
        ("hyperbola_quadratic", 1, column(1, 1, 3), [10, 30, 100], [[1]], [20]),
        ("uniform", 0.1, column(0, 4, 8), [10, 30, 80], [[2], [8], [50]], [20, 80, 80]),
        ("uniform", 0.1, column(0, 0.2, 0.3, 0.4, 1), [0, 1, 2, 6, 0], [[0.3]], [3]),
        ("hyperbola_quadratic", 1, [[0, 7], [4, 7]], [10, 50], [[1, 7], [1, 900]], [14, 14]),
    ],
    ids=["underflow", "tie", "zero distance", "empty", "edge", "constant column"],
)
def test_edge_rules(kernel, bandwidth, X, y, queries, expected, tol):
    estimates = plain(kernel, bandwidth, X, y, tol=tol).predict(queries)
    assert estimates == pytest.approx(expected, rel=max(tol, 1e-9))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_named_columns_are_read_by_name(frame):
    model = plain("hyperbola_quadratic", 1, frame({"a": [0, 4], "b": [4, 0]}), [10, 50])
    assert model.predict(frame({"b": [3], "extra": ["x"], "a": [1]})) == pytest.approx([14])
    with pytest.raises(ValueError, match="no column 'a'"):
        model.predict(frame({"b": [3], "c": [1]}))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_text_and_booleans_are_nominal(frame):
    table = {"site": ["a", "b", None, "c"], "gpu": [True, False, True, True], "size": [1, 2, 3, 5]}
    codes = [[0, 1, 1], [1, 0, 2], [np.nan, 1, 3], [2, 1, 5]]
    model = plain("linear_fraction", 0.3, frame(table), [1, 2, 4, 8])
    queries = frame({"site": ["new", None], "gpu": [False, True], "size": [2, 4]})
    expected = [
        oracle.estimate(codes, [1, 2, 4, 8], query, 0.3, "linear_fraction", nominal=(0, 1))
        for query in ([7, 0, 2], [np.nan, 1, 4])
    ]
    assert model.predict(queries) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("kernel", oracle.KERNELS)
@pytest.mark.parametrize("bandwidth", [1e-3, 0.1, 0.6, 1e6])
def test_exact_estimates_match_the_oracle(kernel, bandwidth):
    X, y = awkward_table(200)
    queries = np.vstack([awkward_queries(12), X[:2]])
    expected = [oracle.estimate(X, y, q, bandwidth, kernel, WEIGHTS, NOMINAL) for q in queries]
    model = plain(kernel, bandwidth, X, y, weights=WEIGHTS, nominal=NOMINAL)
    assert model.predict(queries) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("kernel", oracle.KERNELS)
@pytest.mark.parametrize("bandwidth", [1e-200, 1e-5, 0.004, 0.03, 0.2, 1e5, 1e200])
def test_pruned_estimates_keep_the_tolerance(kernel, bandwidth):
    X, y = awkward_table(30_000)
    y[::997] += 300  # rare large targets pull from afar
    queries = np.vstack([awkward_queries(120), X[:10]])
    settings = {"weights": WEIGHTS, "nominal": NOMINAL}
    exact = plain(kernel, bandwidth, X, y, **settings).predict(queries)
    for tol in (1e-2, 1e-4, 1e-8):
        pruned = plain(kernel, bandwidth, X, y, tol=tol, **settings).predict(queries)
        assert np.abs(pruned - exact).max() <= tol * np.ptp(y)


def test_a_large_index_matches_plain_numpy():
    X, y = smooth_table(300_000, features=3)
    queries = np.vstack([smooth_table(20, seed=1, features=3)[0], [[3, 0.5, -2]]])
    expected = []
    for query in queries:
        squared = (((X - query) / np.ptp(X, axis=0)) ** 2).sum(1)
        expected.append(np.average(y, weights=np.exp((squared.min() - squared) / 0.03**2)))
    for tol in (0, 1e-4):
        estimates = plain("exponential_quadratic", 0.03, X, y, tol=tol).predict(queries)
        assert np.abs(estimates - expected).max() <= max(tol, 1e-10) * np.ptp(y)


def test_no_estimate_depends_on_other_queries_or_threads():
    X, y = awkward_table(25_000)
    queries = awkward_queries(2500)
    model = plain("exponential_quadratic", 0.1, X, y, tol=1e-4, nominal=NOMINAL, n_jobs=3)
    together = model.predict(queries)
    alone = [model.predict(query[None])[0] for query in queries[:40]]
    assert together[:40].tolist() == alone
    serial = plain("exponential_quadratic", 0.1, X, y, tol=1e-4, nominal=NOMINAL, n_jobs=1)
    assert serial.predict(queries).tolist() == together.tolist()


@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_quantiles_are_those_of_the_weighted_rows(kernel):
    X, y = awkward_table(150)
    y = y.round(1)  # with ties
    queries, levels = np.vstack([awkward_queries(8), X[:1]]), [0.05, 0.3, 0.5, 0.95]
    expected = []
    for query in queries:
        b = np.array(oracle.coefficients(X, query, 0.5, kernel, WEIGHTS, NOMINAL)[0], float)
        order = np.argsort(y)
        expected.append(y[order][np.searchsorted(b[order].cumsum(), np.array(levels) - 1e-12)])
    model = plain(kernel, 0.5, X, y, weights=WEIGHTS, nominal=NOMINAL)
    assert model.predict_quantile(queries, levels).tolist() == np.array(expected).tolist()
    assert model.predict_quantile(queries, 0.5).tolist() == [row[2] for row in expected]


def test_quantiles_cover_new_rows_under_a_log_and_a_trend():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(6000, 2))
    y = 5 * X[:, 0] ** 1.5 * rng.lognormal(0, 0.3, 6000)
    model = KernelRegressor(random_state=0).fit(X[:3000], y[:3000])
    assert (model.log_target_, model.trend_) == (True, True)
    assert np.mean(y[3000:] <= model.predict_quantile(X[3000:], 0.9)) == pytest.approx(
        0.9, abs=0.03
    )
    with pytest.raises(ValueError, match="q must be"):
        model.predict_quantile(X, 95)


def test_explain_names_the_nearest_runs():
    X = pd.DataFrame({"size": [0.0, 1, 2, 1, 4], "site": list("aaaab")})
    y = [10, 20, 40, 22, 90]
    model = plain("exponential_quadratic", 0.5, X, y)
    found = model.explain(pd.DataFrame({"size": [0.9, 4], "site": ["a", "b"]}), k=3)
    codes = [[0, 0], [1, 0], [2, 0], [1, 0], [4, 1]]
    b = np.array(oracle.coefficients(codes, [0.9, 0], 0.5, model.kernel, nominal=[1])[0], float)
    first = found[found["query"] == 0]
    assert first["row"].tolist() == [1, 3, 0]
    assert first["target"].tolist() == [20, 22, 10]
    assert first["coefficient"].tolist() == pytest.approx(b[[1, 3, 0]])
    assert first["distance"].tolist() == pytest.approx([0.025, 0.025, 0.225])
    assert first["effective_neighbours"].tolist() == pytest.approx([1 / (b**2).sum()] * 3)
    assert found.loc[3, ["query", "row", "site"]].tolist() == [1, 4, "b"]


def test_hours_under_a_kernel_that_cannot_be_pruned_are_refused():
    X = np.random.default_rng(0).random((400_000, 1))
    model = KernelRegressor("linear_fraction", bandwidth=1, weights=[1], n_jobs=1).fit(
        X[:9], X[:9, 0]
    )
    model.partial_fit(X, X[:, 0])
    with pytest.raises(ValueError, match=r"hours.*exponential_quadratic"):
        model.predict(np.zeros((10_000_000, 1)))


def test_dates_decimals_masks_and_truth_values_mean_what_they_say():
    days = [datetime.date(2024, 1, day) for day in (1, 2, 5)]
    decimals = pd.Series([0, 1, 4], dtype=pd.ArrowDtype(pa.decimal128(9, 2)))
    for values in (days, decimals):
        assert pairwise_distances(pd.DataFrame({"x": values}))[0] == pytest.approx([0, 0.25, 1])
    masked = np.ma.array([[0], [4], [999], [1]], mask=[[0], [0], [1], [0]])
    assert pairwise_distances(masked)[0] == pytest.approx([0, 1, 1, 0.25])
    model = plain("uniform", 0.1, pd.DataFrame({"gpu": [True, False]}), [10, 20])
    for values in ([1, 0], ["true", "FALSE"]):
        assert model.predict(pd.DataFrame({"gpu": values})).tolist() == [10, 20]
