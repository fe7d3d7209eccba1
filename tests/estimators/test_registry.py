"""A regressor needs its own file and a line in the registry, and nothing else."""

import json
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import kernreg
from kernreg.estimators.base import Regressor, target_vector
from kernreg.estimators.encoding import Encoding
from kernreg.estimators.registry import REGRESSORS, regressor_class


class Midrange(Regressor):
    """Halfway between the least and the greatest target."""

    kind: ClassVar[str] = "midrange"
    title = "The midrange"

    def fit(self, X, y):
        self._set_encoding(Encoding.learn(X))
        self.n_, self.low_, self.high_ = 0, np.inf, -np.inf
        return self.partial_fit(X, y)

    def partial_fit(self, X, y):
        y = target_vector(y)
        self.n_ += len(y)
        self.low_, self.high_ = min(self.low_, y.min()), max(self.high_, y.max())
        return self

    def predict(self, X):
        return np.full(len(self._encode(X)), (self.low_ + self.high_) / 2)

    def summary(self):
        return super().summary() | {"spread": self.high_ - self.low_}

    def to_state(self):
        return {"encoding": self._encoding.to_state(), "fit": [self.n_, self.low_, self.high_]}

    @classmethod
    def from_state(cls, state):
        model = cls()
        model._set_encoding(Encoding.from_state(state["encoding"]))
        model.n_, model.low_, model.high_ = state["fit"]
        return model


@pytest.mark.parametrize(
    ("by", "expected"), [([], [500, 500, 500]), (["--by", "site"], [150, 150, 849.5])]
)
def test_a_new_regressor_serves_every_command(run_cli, monkeypatch, tmp_path, by, expected):
    monkeypatch.setitem(REGRESSORS, "midrange", (__name__, "Midrange"))
    monkeypatch.chdir(tmp_path)
    runs = pd.DataFrame({"size": range(4), "site": [*"aabb"], "y": [100, 200, 800, 877]})
    runs.to_csv("runs.csv", index=False)
    runs.tail(1).assign(y=900 - len(by) / 2).to_csv("later.csv", index=False)
    runs.head(3).to_csv("new.csv", index=False)
    fit = ["fit", "runs.csv", "--target", "y", "--method", "midrange", "-o", "m", *by]

    summary = json.loads(run_cli(*fit, "--json").stdout)
    assert (summary["method"], summary["rows"]) == ("midrange", 4)
    assert (summary["groups"]["b"] if by else summary)["spread"] == (77 if by else 777)
    printed = run_cli(*fit, "--report", "page.html")
    assert printed.exit_code == 0
    for text in (printed.stdout, (tmp_path / "page.html").read_text()):
        assert "The midrange was fitted to y on 4 rows" in text
        assert ("2 groups by site" if by else "777") in text

    assert run_cli("update", "m", "later.csv").exit_code == 0
    assert kernreg.load("m").n_ == 5
    assert run_cli("predict", "m", "new.csv", "-o", "out.csv").exit_code == 0
    assert pd.read_csv("out.csv")["estimate"].tolist() == expected


@pytest.mark.parametrize("kind", REGRESSORS)
def test_each_regressor_is_listed_by_its_kind_and_is_public(kind):
    regressor = regressor_class(kind)
    assert regressor.kind == kind and getattr(kernreg, regressor.__name__) is regressor
