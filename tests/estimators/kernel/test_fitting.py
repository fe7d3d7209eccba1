import pickle

import numpy as np
import oracle
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator
from tables import NOMINAL, WEIGHTS, awkward_table, smooth_table

from kernreg import DataWarning, KernelRegressor, load, loo_score

AS_IN_THE_PAPER = {"trend": False, "log_target": False, "log_features": False, "leave_out": "row"}


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.system
def test_scikit_learn_checks():
    check_estimator(KernelRegressor(), on_skip=None)


@pytest.mark.parametrize(
    ("kernel", "criterion"),
    [
        ("exponential_quadratic", "press"),
        ("exponential_quadratic", "stepss"),
        ("exponential_quadratic", "press_star"),
        ("hyperbola_quadratic", "stepss"),
        ("linear_fraction", "press"),
    ],
)
@pytest.mark.system
def test_the_search_comes_within_two_percent_of_a_long_local_search(kernel, criterion):
    X, y = smooth_table(230, seed=3)

    def score(weights, bandwidth=1.0):
        settings = {"kernel": kernel, "criterion": criterion, "weights": weights}
        return min(loo_score(X, y, bandwidth=bandwidth, **settings), 1e300)

    starts = np.random.default_rng(0).uniform(-2, 7, (6, 5))
    best = min(
        minimize(lambda genes: score(np.exp(genes)), start, bounds=[(-15, 25)] * 5).fun
        for start in starts
    )
    model = KernelRegressor(kernel, criterion, random_state=0, **AS_IN_THE_PAPER).fit(X, y)
    assert score(model.weights_, model.bandwidth_) <= 1.02 * best
    assert model.history_[-1] == pytest.approx(score(model.weights_, model.bandwidth_), rel=1e-3)
    assert (np.diff(model.history_) <= 0).all()
    assert model.weights_.max() == 1


def test_the_bandwidth_is_positive_whatever_the_target():
    X = np.arange(6.0)[:, None]
    for y in ([0, 9, 0, 9, 0, 9], [5] * 6):
        model = KernelRegressor(random_state=0).fit(X, y)
        assert 0 < model.bandwidth_ < np.inf
    assert model.predict([[2.5], [70]]) == pytest.approx([5, 5], rel=1e-9)
    with pytest.raises(ValueError, match="bandwidth"):
        KernelRegressor(bandwidth=-0.5).fit(X, y)


def test_what_is_given_is_kept_and_the_other_is_searched():
    X, y = smooth_table(200)
    free = KernelRegressor(random_state=0, **AS_IN_THE_PAPER).fit(X, y)
    widths = clone(free).set_params(weights=9 * free.weights_).fit(X, y)
    assert widths.weights_.tolist() == (9 * free.weights_).tolist()
    assert widths.bandwidth_ == pytest.approx(3 * free.bandwidth_, rel=0.05)
    weighed = clone(free).set_params(bandwidth=2.0).fit(X, y)
    assert weighed.bandwidth_ == 2
    assert weighed.weights_ == pytest.approx(free.weights_ * (2 / free.bandwidth_) ** 2)


@pytest.mark.parametrize("rows", [300, 4000, 12_000])
def test_one_seed_gives_one_model_and_its_choices_give_it_again(rows):
    X, y = smooth_table(rows)
    X[:, 3] = np.exp(5 * X[:, 3])
    model = KernelRegressor(random_state=4, n_jobs=1).fit(X, np.exp(y))
    names = ("leave_out", "trend", "log_target", "log_features")
    choices = {name: getattr(model, f"{name}_") for name in names}
    assert (choices["log_target"], 3 in choices["log_features"]) == (True, True)
    searched = KernelRegressor(random_state=4, n_jobs=3, **choices)
    given = KernelRegressor(bandwidth=model.bandwidth_, weights=model.weights_, **choices)
    for again in (searched, given):
        assert again.fit(X, np.exp(y)).predict(X[:50]).tolist() == model.predict(X[:50]).tolist()


def test_repeated_rows_are_left_out_together():
    X, y = smooth_table(120, noise=0.3)
    repeats = (
        np.repeat(X, 5, axis=0),
        np.repeat(y, 5) + np.random.default_rng(0).normal(0, 0.01, 600),
    )
    auto = KernelRegressor(random_state=0, trend=False).fit(*repeats)
    by_row = KernelRegressor(random_state=0, trend=False, leave_out="row").fit(*repeats)
    assert auto.leave_out_ == "duplicates"
    assert rmse(auto, *smooth_table(999, 1, noise=0)) < rmse(by_row, *smooth_table(999, 1, noise=0))


def test_a_table_of_categories_alone_predicts_each_category():
    tasks = pd.DataFrame({"task": np.repeat(list("abcdefghijkl"), 8)})
    means = np.arange(1, 13) ** 2.0
    y = np.repeat(means, 8) * np.tile([0.99, 1.01], 48)
    assert KernelRegressor().fit(tasks, y).predict(tasks[::8]) == pytest.approx(means, rel=0.02)


@pytest.mark.parametrize("leave_out", ["row", "duplicates"])
def test_the_reported_errors_are_leave_one_out(leave_out):
    X, y = awkward_table(60)
    settings = {"bandwidth": 0.4, "weights": WEIGHTS, "nominal": NOMINAL, "tol": 0}
    model = KernelRegressor(leave_out=leave_out, **settings).fit(X, y)
    for error, width in ((model.loo_rmse_, 0.4), (model.mean_rmse_, 1e9)):
        press = oracle.scores(X, y, width, model.kernel, WEIGHTS, NOMINAL, leave_out)["press"]
        assert error == pytest.approx(np.sqrt(press / 60))


def test_the_trend_removes_the_bias_at_and_beyond_the_edge():
    X = np.random.default_rng(0).random((200, 1))
    settings = {"bandwidth": 0.2, "weights": [1]}
    edges = [[0], [1], [1.5]]
    flat, sloped = (
        KernelRegressor(trend=t, **settings).fit(X, 2 + 10 * X[:, 0]) for t in (False, True)
    )
    assert np.abs(flat.predict(edges) - [2, 12, 17]).min() > 0.8
    assert sloped.predict(edges) == pytest.approx([2, 12, 17], rel=1e-5)


def test_extrapolation_stays_finite_under_logs_and_a_trend():
    X = np.random.default_rng(0).lognormal(0, 2, (200, 1))
    model = KernelRegressor(trend=True, log_target=True, log_features=True).fit(X, X[:, 0] ** 2)
    low, zero, high = model.predict([[-5], [0], [1e300]])
    assert 0 < low == zero < X.min() ** 2 < X.max() ** 2 < high < np.inf
    with pytest.raises(ValueError, match="above 0"):
        clone(model).fit(X, X[:, 0] - 1)


def test_a_large_fit_finds_the_interaction_and_uses_every_row():
    X, y = smooth_table(100_000, features=6, noise=0.1)
    model = KernelRegressor(random_state=0).fit(X, y)
    assert rmse(model, *smooth_table(3000, seed=1, features=6, noise=0)) < 0.015
    assert model.explain(X[[0, 50_000, -1]], k=1)["row"].tolist() == [0, 50_000, 99_999]
    assert (np.diff(model.history_) <= 1e-9).all()


def test_partial_fit_keeps_the_ranges_and_equals_the_formula(tmp_path):
    X, y = awkward_table(420)
    X[300, 0], X[310, 1], X[320, 0] = 50, 17, np.nan  # an outlier, a new category, a first gap
    settings = {"bandwidth": 0.3, "weights": WEIGHTS, "nominal": NOMINAL}
    exact, fast = (KernelRegressor(tol=t, **settings).fit(X[:100], y[:100]) for t in (0, 1e-4))
    for start in range(100, 420, 20):
        for model in (exact, fast):
            model.partial_fit(X[start : start + 20], y[start : start + 20])
    queries, ranges = X[[0, 150, 300, 310, 320, 419]], oracle.ranges_of(X[:100])
    expected = [
        oracle.estimate(X, y, q, 0.3, exact.kernel, WEIGHTS, NOMINAL, ranges) for q in queries
    ]
    assert exact.predict(queries) == pytest.approx(expected, rel=1e-9)
    assert fast.predict(queries) == pytest.approx(expected, abs=1e-4 * np.ptp(y))
    fast.save(tmp_path / "model.kr")
    for twin in (load(tmp_path / "model.kr"), pickle.loads(pickle.dumps(fast))):
        assert twin.predict(X).tolist() == fast.predict(X).tolist()
        assert twin.predict_quantile(X, 0.9).tolist() == fast.predict_quantile(X, 0.9).tolist()


def test_bad_rows_leave_a_fitted_model_as_it_was():
    X, y = smooth_table(100)
    model = KernelRegressor(random_state=0, log_target=True).fit(X, y)
    before = model.predict(X)
    for method in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match="NaN"):
            method(X, np.where(y > 4, np.nan, y))
    assert (model.n_, model.predict(X).tolist()) == (100, before.tolist())
    with pytest.warns(DataWarning, match="0 or less"):
        model.partial_fit(X[:1], [0])


def test_a_warm_start_converts_the_optimum_to_new_ranges():
    X, y = smooth_table(1000)
    model = KernelRegressor(warm_start=True, random_state=0, **AS_IN_THE_PAPER).fit(X, y)
    cold_steps, cold_score = len(model.history_), model.history_[-1]
    wider = np.vstack([X, X[:1] * [1, 1, 1, 1, 1] + [9, 0, 0, 0, 0]])
    model.fit(wider, np.append(y, y[X[:, 0].argmax()]))
    assert model.history_[0] == pytest.approx(cold_score, rel=0.1)
    assert len(model.history_) < cold_steps


def test_a_warm_start_searches_afresh_when_other_features_matter():
    X = np.random.default_rng(0).random((10_000, 6))
    noise = np.random.default_rng(1).normal(0, 0.1, 10_000)
    model = KernelRegressor(warm_start=True, random_state=0)
    model.fit(X, np.sin(9 * X[:, 0] * X[:, 1]) + noise).fit(
        X, np.sin(9 * X[:, 4] * X[:, 5]) + noise
    )
    assert model.loo_rmse_ < 0.12


def test_rows_that_fill_a_grid_are_predicted_by_their_twins():
    rng = np.random.default_rng(0)
    effects, cells = rng.normal(0, 5, (5, 5, 5)), rng.integers(0, 5, (1500, 3))
    model = KernelRegressor(random_state=0).fit(cells, effects[*cells.T] + rng.normal(size=1500))
    assert model.leave_out_ == "row"
    assert rmse(model, cells, effects[*cells.T]) < 0.5


def test_a_few_zero_targets_keep_the_log_and_no_estimate_is_negative():
    X = np.random.default_rng(0).random((900, 2))
    truth = np.exp(8 * X[:, 0] + 2 * X[:, 1])
    y = np.append([0, 0], truth[2:]) * np.random.default_rng(1).lognormal(0, 0.2, 900)
    model = KernelRegressor(random_state=0).fit(X, y)
    assert np.median(np.abs(model.predict(X) / truth - 1)) < 0.05
    assert KernelRegressor(log_target=False, trend=True).fit(X, y).predict(X - 0.5).min() == 0


def test_sentinel_values_do_not_blind_the_kernel_to_a_feature():
    X = np.random.default_rng(0).random((2500, 3))
    truth = 10 + 5 * np.sin(8 * X[:, 0]) * X[:, 1]
    spoilt = X.copy()
    spoilt[:3, 0] = -9999
    model = KernelRegressor(random_state=0).fit(spoilt, truth)
    assert rmse(model, X[3:], truth[3:]) < 0.15


def test_the_trend_has_an_offset_for_each_of_many_categories_and_owns_up_to_them(tmp_path):
    rng = np.random.default_rng(0)
    offsets, users = rng.normal(0, 3, 900), rng.integers(0, 900, 9000)
    X = np.column_stack([users, rng.random(9000)])
    settings = {"nominal": [0], "bandwidth": 9, "weights": [0, 1], "trend": True}
    KernelRegressor(**settings).fit(X, offsets[users] + rng.normal(size=9000)).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert rmse(model, X, offsets[users]) < 0.5
    assert model.loo_rmse_ > 1  # the noise, which the trend's own residuals understate


def test_a_steep_short_piece_at_the_edge_is_not_extrapolated():
    x = np.repeat([0, 0.01, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1], 200)
    X = np.column_stack([x, np.random.default_rng(0).random(2000)])
    model = KernelRegressor(bandwidth=1, weights=[0, 1], trend=True).fit(X, 10 + x + (x == 0))
    assert model.predict([[-0.3, 0.5]]) == pytest.approx([11], abs=2)


def test_the_trend_follows_a_jump_and_finds_none_on_a_steep_slope():
    rng = np.random.default_rng(0)
    X, noise = rng.random((4000, 2)), rng.normal(0, 0.2, 4000)
    model = KernelRegressor(bandwidth=9, weights=[0, 1], trend=True)
    model.fit(X, 5 + 2 * (X[:, 0] > 0.37) + noise)
    assert model.predict([[0.368, 0.5], [0.372, 0.5]]) == pytest.approx([5, 7], abs=0.1)
    model.fit(X, 5 + np.tanh(20 * (X[:, 0] - 0.37)) + noise)
    assert np.abs(np.diff(model.predict(np.linspace([0, 0.5], [1, 0.5], 1000)))).max() < 0.05
