"""`predict` is the mean, and quantiles hold for new rows."""

import numpy as np
import pandas as pd
import pytest

from kernreg import KernelRegressor, load

SPREADS = {
    "even": lambda X: np.full(len(X), 0.9),
    "growing with the level": lambda X: 0.2 + X[:, 0],
    "by a feature that the median ignores": lambda X: 0.2 + X[:, 2],
}


def lognormal_table(n, spread, seed=0):
    """Features, targets, and each row's true median and σ."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, 3))
    median, sigma = np.exp(2 * X[:, 0] + np.sin(4 * X[:, 1])), SPREADS[spread](X)
    return X, median * rng.lognormal(0, sigma), median, sigma


@pytest.mark.parametrize("spread", SPREADS)
def test_under_a_log_the_mean_and_the_quantiles_hold_wherever_the_spread_is(spread):
    model = KernelRegressor(random_state=0).fit(*lognormal_table(6000, spread)[:2])
    X, y, median, sigma = lognormal_table(20_000, spread, seed=1)
    means, quantiles = model.predict(X), model.predict_quantile(X, [0.5, 0.95, 0.99])
    assert model.log_target_ and model.calibrate_
    for half in np.split(sigma.argsort(), 2):
        expected = (median * np.exp(sigma**2 / 2))[half].sum()
        assert means[half].sum() == pytest.approx(expected, rel=0.07)
        assert quantiles[half, 0].sum() == pytest.approx(median[half].sum(), rel=0.07)
        exceeded = (y[half, None] > quantiles[half, 1:]).mean(axis=0)
        assert exceeded == pytest.approx([0.05, 0.01], rel=0.3, abs=0.005)


def test_quantiles_hold_for_configurations_that_were_never_run():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 3))
    levels = 5 + np.sin(9 * X[:, 0] * X[:, 1]) + rng.normal(0, 0.3, len(X))
    X, y = X.repeat(5, axis=0), levels.repeat(5) + rng.normal(0, 0.01, 5 * len(X))
    model = KernelRegressor(random_state=0).fit(X[:2000], y[:2000])
    assert 0.02 < np.mean(y[2000:] > model.predict_quantile(X[2000:], 0.95)) < 0.07


def test_a_few_tasks_that_recur_each_have_their_own_spread():
    tasks, sigma = pd.DataFrame({"task": list("abc")}), np.array([0.1, 0.5, 1.0])
    runs = np.arange(6000) % 3
    y = np.array([50, 10, 300])[runs] * np.random.default_rng(0).lognormal(0, sigma[runs])
    model = KernelRegressor(random_state=0).fit(tasks.take(runs), y)
    assert model.predict(tasks) == pytest.approx(y.reshape(-1, 3).mean(axis=0), rel=0.05)
    above = y.reshape(-1, 3) > model.predict_quantile(tasks, 0.9)
    assert above.mean(axis=0) == pytest.approx([0.1] * 3, abs=0.025)


def test_one_small_run_that_blew_up_does_not_raise_all_the_large_ones():
    rng = np.random.default_rng(0)
    X = rng.random((300, 1))
    truth = np.exp(12 * X[:, 0])
    y = truth * rng.lognormal(0, 0.1, 300)
    y[X.argmin()] *= 5000
    model = KernelRegressor(random_state=0).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(truth.sum(), rel=0.1)


def test_quantiles_rise_with_their_level_stay_finite_and_survive_saving(tmp_path):
    X, y, *_ = lognormal_table(500, "growing with the level")
    model = KernelRegressor(random_state=0).fit(X, y)
    model.save(tmp_path / "m")
    X[0], X[1], levels = 1e200, np.nan, np.linspace(0, 1, 41)
    found = model.predict_quantile(X, levels)
    assert np.isfinite(found).all() and (np.diff(found) >= 0).all()
    assert (load(tmp_path / "m").predict_quantile(X, levels) == found).all()
    assert (load(tmp_path / "m").predict(X) == model.predict(X)).all()


def test_on_real_tables_few_runs_exceed_the_high_quantiles(real_data):
    exceeded = []
    for name in ("lotaru", "stringtie", "spark-kmeans", "spark-sgd"):
        train, test = (
            pd.read_csv(real_data / "tables" / f"{name}-{part}.csv") for part in ("train", "test")
        )
        model = KernelRegressor(random_state=0).fit(train.drop(columns="runtime"), train["runtime"])
        above = test[["runtime"]].to_numpy() > model.predict_quantile(test, [0.95, 0.99])
        exceeded.append(above.mean(axis=0))
    assert (np.mean(exceeded, axis=0) <= [0.07, 0.025]).all()
