"""Synthetic tables for the cluster tests, and what it means for two models to agree."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal

NUMBERS = ["size", "load", "events"]


def runs(n=900, seed=0):
    """Groups of unequal size, one of them unnamed; `load` has blanks, `site` is text."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "size": rng.lognormal(20, 0.5, n),
            "load": np.where(rng.random(n) < 0.05, np.nan, rng.random(n)),
            "events": rng.integers(1, 500, n),
            "site": rng.choice(["CERN", "RAL", "CNAF"], n),
            "kind": rng.choice(["reco", "strip", "007", None], n, p=[0.5, 0.3, 0.15, 0.05]),
        }
    )
    table["seconds"] = table["size"] / 1e7 + table["events"] * (1 + (table["kind"] == "reco"))
    table["seconds"] += 30 * (table["site"] == "RAL") + rng.normal(0, 5, n)
    return table


def assert_same_model(ours, single, queries):
    """Streaming models agree to a relative 1e-9; kernel models in every bit."""
    assert type(ours) is type(single)
    assert ours.n_ == single.n_
    if hasattr(single, "models_"):
        assert list(ours.models_) == list(single.models_)
        for key, model in single.models_.items():
            assert_same_model(ours.models_[key], model, queries)
        assert_same_model(ours.fallback_, single.fallback_, queries)
    elif hasattr(single, "weights_"):
        assert_array_equal(ours.weights_, single.weights_)
        assert_array_equal(ours.history_, single.history_)
        assert_array_equal(ours.predict(queries), single.predict(queries))
    else:
        assert_allclose(ours.predict(queries), single.predict(queries), rtol=1e-9)
        quantiles = [model.predict_quantile(queries, 0.9) for model in (ours, single)]
        assert_allclose(*quantiles, rtol=1e-9)
