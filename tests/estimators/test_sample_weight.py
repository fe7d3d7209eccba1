"""A weight of 3 is that row three times, in every regressor."""

import numpy as np
import oracle
import pandas as pd
import pytest
from sklearn.base import clone
from tables import NOMINAL, WEIGHTS, awkward_table, smooth_table

from kernreg import (
    GroupedRegressor,
    InputError,
    KernelRegressor,
    LinearEstimator,
    MLEEstimator,
    load,
    loo_score,
)

MODELS = {
    "kernel": KernelRegressor(random_state=0),
    "plain kernel": KernelRegressor(bandwidth=0.3, weights=np.ones(4), tol=0),
    "mle": MLEEstimator(),
    "mle that forgets": MLEEstimator(half_life=50),
    "linear": LinearEstimator(),
    "linear that forgets": LinearEstimator(half_life=50),
    "grouped": GroupedRegressor("site", KernelRegressor(random_state=0)),
}


@pytest.mark.parametrize("name", MODELS)
def test_whole_weights_equal_repeated_rows(name, tmp_path):
    X, y = smooth_table(210, features=3)
    X[::9, 1] = np.nan
    X, y = pd.DataFrame(X).add_prefix("x").assign(site=np.arange(210) % 2), np.exp(y)
    weights = np.random.default_rng(0).integers(0, 4, 210)
    weights[120:150] = 1
    ours, theirs = clone(MODELS[name]), clone(MODELS[name])
    steps = (
        ("fit", 0, 120),
        ("partial_fit", 120, 150),
        ("partial_fit", 150, 180),
        ("update", 180, 210),
    )
    for method, start, stop in steps:
        rows = np.arange(start, stop)
        getattr(ours, method)(X.iloc[rows], y[rows], sample_weight=weights[rows])
        rows = rows.repeat(weights[rows])
        getattr(theirs, method)(X.iloc[rows], y[rows])
        ours.save(tmp_path / "m")
        ours = load(tmp_path / "m")
        assert ours.predict(X) == pytest.approx(theirs.predict(X), rel=1e-3)
        expected = theirs.predict_quantile(X, [0.3, 0.9])
        assert ours.predict_quantile(X, [0.3, 0.9]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_any_weights_match_the_oracle(kernel):
    X, y = awkward_table(40)
    counts = np.random.default_rng(0).lognormal(0, 1.5, 40)
    settings = {"kernel": kernel, "bandwidth": 0.5, "weights": WEIGHTS, "nominal": NOMINAL}
    scores = oracle.scores(X, y, 0.5, kernel, WEIGHTS, NOMINAL, counts=counts)
    for criterion in scores.keys() - {"press_star" if "hyper" in kernel else ""}:
        found = loo_score(X, y, criterion=criterion, sample_weight=counts, **settings)
        assert found == pytest.approx(scores[criterion], rel=1e-8)
    queries = awkward_table(6, seed=1)[0]
    expected = [
        oracle.estimate(X, y, q, 0.5, kernel, WEIGHTS, NOMINAL, None, counts) for q in queries
    ]
    model = KernelRegressor(tol=0, **settings).fit(X, y, counts)
    assert model.predict(queries) == pytest.approx(expected, rel=1e-9)
    assert model.explain(queries[:1], k=40)["coefficient"].sum() == pytest.approx(1)


def test_the_oracles_weights_are_repeats():
    (X, y), counts = awkward_table(12), np.arange(12) % 3 + 1
    metric = 0.5, "linear_fraction", WEIGHTS, NOMINAL
    repeated = oracle.scores(X.repeat(counts, axis=0), y.repeat(counts), *metric)
    assert oracle.scores(X, y, *metric, counts=counts) == pytest.approx(repeated)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_pruning_keeps_the_tolerance_under_any_weights(scale):
    X, y = smooth_table(20_000, features=3)
    counts = scale * np.random.default_rng(0).lognormal(0, 3, len(y)).clip(1e-5, 1e5)
    exact, fast = (
        KernelRegressor(bandwidth=0.02, weights=[1, 1, 1], tol=tol)
        .fit(X, y, counts)
        .predict(2 * X[:200])
        for tol in (0, 1e-4)
    )
    assert np.abs(fast - exact).max() <= 1e-4 * np.ptp(y)


@pytest.mark.parametrize("blank", [KernelRegressor(random_state=0), LinearEstimator()])
@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_light_rows_hardly_count_whatever_the_unit_of_the_weights(blank, scale):
    rng = np.random.default_rng(0)
    X, good = rng.random((3000, 2)), np.arange(3000) % 2 == 0
    truth = 5 + 3 * X.sum(axis=1)
    y = np.where(good, truth, 20 - 9 * X[:, 0]) + rng.normal(0, 0.3, 3000)
    model = clone(blank).fit(X[:2000], y[:2000], scale * np.where(good, 1, 1e-3)[:2000])
    assert np.sqrt(np.mean((model.predict(X) - truth) ** 2)) < 0.1
    above = (y > model.predict_quantile(X, 0.9))[2000:][good[2000:]]
    assert above.mean() == pytest.approx(0.1, abs=0.045)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1, 1], "row 1"), ([1, 1, np.nan], "row 2"), ([0, 0, 0], "zero"), ([1], "each of the 3")],
)
def test_bad_weights_are_named(name, weights, message):
    X = pd.DataFrame(np.eye(3)).add_prefix("x").assign(site=0)
    with pytest.raises(InputError, match=message):
        clone(MODELS[name]).fit(X, [1, 2, 3], sample_weight=weights)


def test_an_explanation_counts_the_rows_of_weight_0(tmp_path):
    X, counts = np.arange(30.0)[:, None], np.random.default_rng(0).integers(0, 2, 30)
    model = KernelRegressor(bandwidth=0.01, weights=[1]).fit(X[:10], X[:10, 0], counts[:10])
    model.partial_fit(X[10:20], X[10:20, 0], counts[10:20]).save(tmp_path / "model")
    model = load(tmp_path / "model").update(X[20:], X[20:, 0], counts[20:])
    assert model.explain(X[counts > 0], k=1)["row"].tolist() == np.flatnonzero(counts).tolist()
