import numpy as np
import pytest

from kernreg import DataWarning, KernelRegressor, load
from kernreg.estimators.kernel import settings
from kernreg.estimators.kernel.screening import Screen


def wide_table(n, features, signal, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, features))
    return X, 9 + signal(X.T) + rng.normal(0, noise, n)


def error(model, features, signal):
    X, truth = wide_table(1000, features, signal, noise=0, seed=1)
    return np.sqrt(np.mean((model.predict(X) - truth) ** 2))


def test_features_that_matter_only_together_are_found_in_much_noise():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 2, 60_000), rng.uniform(-1, 1, (60_000, 4))])
    y = 0.3 * (2 * X[:, 0] - 1) * X[:, 3] + rng.normal(size=60_000)
    X[::9, 1] = np.nan
    screen = Screen(X, np.arange(len(y)), np.arange(5) == 0, 1)
    alone, residuals = screen.main_effects(screen.sample(y))
    assert np.flatnonzero(alone + screen.pair_effects(residuals)).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("signal", "needed"),
    [
        (lambda x: np.sign(x[7] * x[41]), {7, 41}),
        (lambda x: 3 * x[7] * x[41] * x[55], {7, 41, 55}),
        # No single feature and no pair shows the third here, not even in the errors' size.
        (lambda x: 3 * x[7] * x[41] + np.sign(x[7] * x[41] * x[55]) / 2, {7, 41, 55}),
    ],
)
def test_features_without_a_main_effect_are_kept_and_nearly_all_others_dropped(signal, needed):
    model = KernelRegressor(random_state=0).fit(*wide_table(4000, 60, signal))
    kept = set(np.flatnonzero(model.weights_).tolist())
    assert needed <= kept and len(kept) < 9
    assert error(model, 60, signal) < 0.3


def test_the_trend_keeps_many_weak_features_and_the_model_survives_a_file(tmp_path):
    def signal(x):
        return 0.1 * x[:30].sum(axis=0) + x[50] * x[51]

    X, y = wide_table(3000, 80, signal)
    X[::7, 70] = np.nan
    model = KernelRegressor(random_state=0).fit(X[:2900], y[:2900]).partial_fit(X[2900:], y[2900:])
    assert error(model, 80, signal) < 0.11
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").predict(X).tolist() == model.predict(X).tolist()
    assert model.explain(X[:1], k=1)["distance"].tolist() == [0]


def test_neighbours_in_time_are_found_though_no_sample_shows_them():
    rng = np.random.default_rng(0)
    X, levels = rng.random((12_000, 3)), rng.normal(0, 1, 1000)
    y = levels[(1000 * X[:, 2]).astype(int)] + X[:, 0] * X[:, 1] + rng.normal(0, 0.3, 12_000)
    assert KernelRegressor(random_state=0).fit(X, y).loo_rmse_ < 0.7  # 1.05 without


@pytest.mark.parametrize("tol", [1e-4, 1e-2])
@pytest.mark.parametrize("kernel", ["hyperbola_quadratic", "linear_fraction"])
def test_far_boxes_are_summarised_within_tol(kernel, tol):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random((20_000, 2)), rng.integers(0, 4, 20_000)])
    y = np.sin(9 * X[:, 0]) + X[:, 2] + rng.normal(0, 0.3, 20_000)
    X[::50, 1] = X[::70, 2] = np.nan
    queries = np.vstack([X[:100], X[:200] * [1.001, 1, 1], X[:50] * [3, np.nan, 2]])
    metric = {"bandwidth": 1e-3, "weights": [1e-2, 1e-6, 1], "nominal": [2]}
    exact, fast = (
        KernelRegressor(kernel, tol=t, **metric).fit(X, y).predict(queries) for t in (0, tol)
    )
    gap = np.abs(fast - exact).max() / np.ptp(y)
    assert 1e-6 < gap <= tol  # rounding alone would stay below the first


def test_a_fit_that_will_take_minutes_says_so(monkeypatch):
    monkeypatch.setattr(settings, "_CELLS_PER_SECOND", 5)
    with pytest.warns(DataWarning, match="fitting 100 rows of 2 features may take 3 minutes"):
        KernelRegressor(n_jobs=1).fit(*wide_table(100, 2, lambda x: x[0]))


@pytest.mark.parametrize("kernel", ["exponential_quadratic", "hyperbola_quadratic", "uniform"])
@pytest.mark.parametrize("rows", [2, 9, 900])
def test_awkward_wide_tables_are_fitted_and_updated(kernel, rows):
    X, y = wide_table(rows, 30, lambda x: x[5] * x[6])
    X[:, 0], X[:, 1], X[::2, 2], X[:, 3], X[0, 4] = np.nan, 7, np.nan, np.arange(rows) % 20, -1e12
    for targets in (y, np.full(rows, 4.0)):
        model = KernelRegressor(kernel, nominal=[3], random_state=0).fit(X, targets)
        estimates = model.update(X[:1] + 0.5, targets[:1]).predict(X)
        assert np.abs(estimates - targets).mean() <= 1e-9 + 0.8 * np.ptp(targets)


def test_an_update_brings_back_a_feature_that_the_first_rows_did_not_vary_enough():
    X, y = wide_table(2000, 30, lambda x: x[5] * x[6] * (2 + 2 * x[7]))
    first = np.abs(X[:, 7]) < 0.6
    X[first, 7], y[first] = X[first, 7] / 1e3, (y - 2 * X[:, 5] * X[:, 6] * X[:, 7])[first]
    model = KernelRegressor(random_state=0).fit(X[first], y[first])
    assert model.weights_[7] == 0 < model.update(X[~first], y[~first]).weights_[7]
