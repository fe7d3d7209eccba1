import numpy as np
import pandas as pd
import pytest

from kernreg import GroupedRegressor, KernelRegressor, LinearEstimator, MLEEstimator, load

SLOPES = {"reco": 1.0, "strip": 5.0, "$array": -2.0}


def productions(n, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"type": rng.choice(list(SLOPES), n), "size": rng.random(n)})
    return X, 10 + X["type"].map(SLOPES) * X["size"] + rng.normal(0, 0.05, n)


@pytest.mark.parametrize(
    "estimator", [KernelRegressor(random_state=0), LinearEstimator(), MLEEstimator()]
)
def test_each_group_equals_its_own_fit_and_survives_saving(estimator, tmp_path):
    X, y = productions(600)
    model = GroupedRegressor("type", estimator, n_jobs=3).fit(X, y)
    model.save(tmp_path / "model.kr")
    estimates = load(tmp_path / "model.kr").predict(X)
    for key in SLOPES:
        rows = X["type"] == key
        alone = estimator.fit(X.loc[rows, ["size"]], y[rows]).predict(X.loc[rows, ["size"]])
        assert estimates[rows] == pytest.approx(alone, rel=1e-12)
    assert model.predict_quantile(X, [0.1, 0.9]).shape == (600, 2)


def test_an_unseen_group_falls_back_and_a_single_row_makes_a_group():
    X, y = productions(300)
    X.loc[0, "type"], X.loc[1:3, "type"] = "lonely", None
    model = GroupedRegressor("type").fit(X, y)
    assert {key: m.n_ for key, m in model.models_.items() if m.n_ < 9} == {"": 3, "lonely": 1}
    unseen, lonely = model.predict(pd.DataFrame({"type": ["new", "lonely"], "size": [0.5, 0.5]}))
    assert unseen == model.fallback_.predict(pd.DataFrame({"size": [0.5]}))[0]
    assert lonely == pytest.approx(y[0])


def test_only_groups_that_get_rows_change():
    X, y = productions(300)
    model = GroupedRegressor("type").fit(X, y)
    before = dict(model.models_)
    more = pd.DataFrame({"type": ["reco", "merge", "merge"], "size": [0.1, 0.2, 0.3]})
    with pytest.raises(ValueError, match="infinity"):
        model.partial_fit(more.assign(size=[0.1, 0.2, np.inf]), [1, 2, 3])
    assert model.n_ == sum(m.n_ for m in model.models_.values()) == 300
    model.partial_fit(more, [10.1, 3, 3])
    assert [key for key, m in model.models_.items() if m is not before.get(key)] == [
        "merge",
        "reco",
    ]
    assert model.n_ == 303
