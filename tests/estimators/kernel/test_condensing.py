import json

import numpy as np
import pandas as pd
import pytest
from tables import NOMINAL, awkward_table

from kernreg import GroupedRegressor, InputError, KernelRegressor, LinearEstimator, load


def runs(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((n, 4)), columns=[*"abcd"]).assign(site=rng.choice([*"xyz"], n))
    wave = np.sin(6 * X["a"] * X["b"]) + X["c"] * (X["site"] == "x")
    X.loc[rng.random(n) < 0.05, "c"] = np.nan
    return X, np.exp(wave + rng.normal(0, 0.3, n)).to_numpy()


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.fixture(scope="module")
def models():
    whole = KernelRegressor(random_state=0).fit(*runs(30_000))
    return whole, whole.condense()


def test_few_rows_predict_as_well_and_give_quantiles(models):
    (whole, small), (X, y) = models, runs(20_000, seed=1)
    assert (whole.n_cells_, small.n_) == (None, 30_000) and small.n_cells_ < 3000
    assert rmse(small, X, y) <= 1.005 * rmse(whole, X, y)
    assert np.mean(y > small.predict_quantile(X, 0.95)) == pytest.approx(0.05, abs=0.01)
    rough = whole.condense(loss=0.2)
    assert rough.n_cells_ < small.n_cells_ and rmse(rough, X, y) <= 1.2 * rmse(whole, X, y)


def test_its_file_is_small_answers_alike_and_holds_no_training_row(models, tmp_path):
    (X, y), small = runs(30_000), models[1]
    small.save(tmp_path / "m")
    again, stored = load(tmp_path / "m"), (tmp_path / "m").read_bytes()
    assert len(stored) < 200_000 and again.summary() == small.summary()
    assert (again.predict(X[:200]) == small.predict(X[:200])).all()
    assert (again.predict_quantile(X[:200], 0.9) == small.predict_quantile(X[:200], 0.9)).all()
    assert small.to_state()["smoother"]["counts"].min() >= 2
    assert not any(target.tobytes() in stored for target in y[:2000])


def test_what_needs_the_rows_is_refused_and_a_new_fit_is_whole(models):
    X, y = runs(300)
    small = models[0].condense(loss=1).set_params(warm_start=True)
    for call in (small.partial_fit, small.update, lambda X, _: small.explain(X)):
        with pytest.raises(InputError, match="condensed model has no training rows"):
            call(X, y)
    with pytest.raises(InputError, match="condensed again"):
        small.condense()
    with pytest.raises(InputError, match="loss must be"):
        models[0].condense(loss=-1)
    assert (small.fit(X, y).n_, small.n_cells_) == (300, None)


@pytest.mark.parametrize("kernel", ["exponential_quadratic", "hyperbola_quadratic", "uniform"])
@pytest.mark.parametrize("rows", [1, 30, 900])
def test_any_table_condenses_within_the_loss(kernel, rows):
    X, y = awkward_table(2000)
    settings = {"bandwidth": 0.3, "weights": np.ones(X.shape[1]), "nominal": NOMINAL}
    whole = KernelRegressor(kernel, **settings).fit(X[:rows], y[:rows], np.arange(rows) % 3 + 1)
    whole.partial_fit(X[1:rows] + np.eye(X.shape[1])[0], y[1:rows])
    small = whole.condense()
    assert rmse(small, X[900:], y[900:]) <= 1.02 * rmse(whole, X[900:], y[900:])
    assert np.isfinite(small.predict_quantile(X, 0.9)).all()


@pytest.mark.system
@pytest.mark.parametrize("by", [[], ["--by", "site"]])
def test_the_command_line_condenses(run_cli, monkeypatch, tmp_path, by):
    monkeypatch.chdir(tmp_path)
    X, y = runs(3000)
    X.assign(y=y).to_csv("runs.csv", index=False)
    fit = ["fit", "runs.csv", "--target", "y", "--condense", "-o", "m", *by]
    assert json.loads(run_cli(*fit, "--json").stdout)["cells"] < 3000
    assert "condensed to" in run_cli(*fit, "--report", "page.html").stdout
    assert run_cli("predict", "m", "runs.csv", "-o", "out.csv").exit_code == 0
    assert pd.read_csv("out.csv")["estimate"].sum() == pytest.approx(y.sum(), rel=0.03)
    assert "condensed model" in run_cli("update", "m", "runs.csv").stderr
    assert "--condense applies only" in run_cli(*fit, "--method", "linear").stderr


def test_only_kernels_condense():
    X, y = runs(50)
    with pytest.raises(InputError, match="keeps no rows"):
        GroupedRegressor("site", LinearEstimator()).fit(X, y).condense()
