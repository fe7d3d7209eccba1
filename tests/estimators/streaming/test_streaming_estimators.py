import pickle
from itertools import pairwise, permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.estimator_checks import check_estimator

import kernreg
from kernreg import LinearEstimator, MLEEstimator
from kernreg.common.model_file import write_model
from kernreg.estimators.streaming.sketches import BINS

LEVELS = [0.05, 0.5, 0.95, 0.99]


def awkward_table(n, seed=0, file_spread=2e8):
    """File sizes near 5e9 beside features near 1, two of them close to each other."""
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n, 4))
    z[:, 3] = z[:, 2] + 0.01 * z[:, 3]
    y = 18 + z @ [0.8, -1.0, 0.7, 0.5] + rng.standard_normal(n)
    return np.array([5e9, 1, 1, 1]) + z * [file_spread, 0.1, 0.2, 0.2], y


def least_squares(X, y, weights=None):
    """lstsq on z-scored columns, mapped back; a missing value is its column's mean."""
    weights = np.ones(len(y)) if weights is None else weights
    origin = np.nanmin(X, axis=0)
    X = np.ma.masked_invalid(X - origin)
    mean = np.ma.average(X, axis=0, weights=weights).filled()
    centred = (X - mean).filled(0)
    std = np.sqrt(np.average(centred**2, axis=0, weights=weights))
    level, root = np.average(y, weights=weights), np.sqrt(weights)
    theta = np.linalg.lstsq(centred / std * root[:, None], (y - level) * root, rcond=None)[0]
    return theta, theta / std, level - (theta / std) @ (origin + mean)


def in_batches(model, X, y, cuts):
    for start, end in pairwise([0, *sorted(cuts), len(y)]):
        model.partial_fit(X[start:end], y[start:end])
    return model


def assert_is_least_squares(model, X, y, weights=None):
    theta, coef, intercept = least_squares(X, y, weights)
    np.testing.assert_allclose(model.theta_, theta, rtol=1e-8)
    np.testing.assert_allclose(model.coef_, coef, rtol=1e-8)
    assert model.intercept_ == pytest.approx(intercept, rel=1e-8)


@given(
    cuts=st.lists(st.integers(0, 700), max_size=8),
    file_spread=st.sampled_from([2e8, 1e3, 1.0]),
    missing=st.booleans(),
    half_life=st.sampled_from([None, 150]),
)
def test_any_batching_gives_least_squares(cuts, file_spread, missing, half_life):
    X, y = awkward_table(700, file_spread=file_spread)
    if missing:
        X[:300:3, 0] = X[:140, 1] = np.nan
    weights = None if half_life is None else 0.5 ** (np.arange(700)[::-1] / half_life)
    assert_is_least_squares(in_batches(LinearEstimator(0, half_life), X, y, cuts), X, y, weights)


def test_single_rows_give_least_squares():
    X, y = awkward_table(300, file_spread=10.0)
    assert_is_least_squares(in_batches(LinearEstimator(0), X, y, range(300)), X, y)


@pytest.mark.parametrize("make", [MLEEstimator, lambda: LinearEstimator(0)])
def test_any_order_of_merging_gives_one_fit(make):
    X, y = awkward_table(12_000, file_spread=100.0)
    X[:5000, 1] = np.nan
    X[6000:9000], y[6000:9000] = X[:3000], y[:3000]
    whole = make().fit(X, y)
    parts = [make().fit(X[a:b], y[a:b]) for a, b in pairwise([0, 1, 5000, 11_000, 12_000])]
    for a, b, c, d in permutations(parts):
        merged = make().merge(a).merge(b).merge(make()).merge(make().merge(c).merge(d))
        assert merged.n_ == 12_000
        np.testing.assert_allclose(merged.predict(X[:9]), whole.predict(X[:9]), rtol=1e-9)
        np.testing.assert_allclose(
            merged.predict_quantile(X[:9], LEVELS), whole.predict_quantile(X[:9], LEVELS), rtol=1e-9
        )
        if isinstance(merged, LinearEstimator):
            assert_is_least_squares(merged, X, y)
    assert [part.n_ for part in parts] == [1, 4999, 6000, 1000]


@pytest.mark.parametrize("kind", [MLEEstimator, LinearEstimator])
def test_with_forgetting_the_other_is_the_later_part(kind):
    X, y = awkward_table(9000)
    y[6000:] += 10
    whole = kind(half_life=500).fit(X, y)
    merged = kind(half_life=500).fit(X[:7000], y[:7000])
    assert merged.merge(kind(half_life=500).fit(X[7000:], y[7000:])) is merged
    np.testing.assert_allclose(merged.predict(X), whole.predict(X), rtol=1e-9)
    quantiles = merged.predict_quantile(X[6000:], 0.9)
    np.testing.assert_allclose(quantiles, whole.predict_quantile(X[6000:], 0.9), rtol=1e-9)
    assert np.mean(y[6000:] > quantiles) == pytest.approx(0.1, abs=0.03)


def test_half_life_counts_rows():
    model = MLEEstimator(half_life=1).fit(None, [0.0, 3.0])
    assert (model.n_, model.mean_, model.std_**2) == pytest.approx((2, 2, 2))


def test_merging_matches_columns_by_name_and_refuses_other_models():
    X, y = awkward_table(200)
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = LinearEstimator(0).fit(frame[:100], y[:100])
    model.merge(LinearEstimator(0).fit(frame[100:][list("dbca")], y[100:]))
    assert_is_least_squares(model, X, y)
    np.testing.assert_allclose(
        model.predict_quantile(frame, 0.9), LinearEstimator(0).fit(X, y).predict_quantile(X, 0.9)
    )
    for other in (MLEEstimator(), LinearEstimator(0, 9), LinearEstimator().fit(X[:, :2], y)):
        with pytest.raises(ValueError, match="cannot merge"):
            model.merge(other)


def test_no_cancellation_at_a_large_offset():
    model = MLEEstimator()
    for value in (4000000001, 4000000002, 4000000003, 4000000006):
        model.partial_fit(None, [value])
    assert model.mean_ == 4000000003
    assert model.std_**2 == pytest.approx(3.5, rel=1e-9)
    assert model.predict_quantile(None, 0.5) == 4000000002.5


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_a_refused_value_changes_nothing(bad):
    mle, linear = MLEEstimator().fit(None, [2, 4]), LinearEstimator().fit([[1], [2]], [2, 4])
    before = pickle.dumps((mle, linear))
    for model in (mle, linear):
        for learn in (model.partial_fit, model.fit):
            with pytest.raises(ValueError, match=r"NaN|too large"):
                learn([[7], [8]], [5, bad])
    with pytest.raises(ValueError, match="column 'x0' holds infinity"):
        linear.partial_fit([[np.inf]], [5])
    assert pickle.dumps((mle, linear)) == before
    mle.partial_fit(None, [6])
    assert (mle.n_, mle.mean_, mle.std_**2 * 3 / 2) == pytest.approx((3, 4, 4), rel=1e-9)


@pytest.mark.parametrize("threshold", [0, 0.2])
def test_collinear_features_share_their_slope(threshold):
    model = LinearEstimator(threshold)
    for x, y in zip([1, 2, 3, 4], [5, 8, 9, 14], strict=True):
        model.partial_fit([[x, x + 10]], [y])
    assert model.predict([[5, 15]]) == pytest.approx([16], abs=1e-6)
    assert model.coef_ == pytest.approx([1.4, 1.4])


def test_fewer_rows_than_features_give_the_shortest_theta():
    rng = np.random.default_rng(1)
    X, y = rng.random((4, 9)), rng.random(4)
    assert_is_least_squares(LinearEstimator(0).fit(X, y), X, y)


def test_constant_and_empty_columns_have_no_effect():
    x = np.linspace(0, 1, 300)
    X = np.column_stack([x, np.full(300, 0.1), np.full(300, np.nan)])
    model = in_batches(LinearEstimator(), X, 2 * x + 1, [7, 200])
    assert model.selected_.tolist() == [True, False, False]
    assert model.intercept_ == pytest.approx(1)
    assert model.predict([[3, 900, 5], [np.nan, 0, 0]]) == pytest.approx([7, 2])


@pytest.mark.parametrize(
    ("theta", "noise", "dropped"),
    [
        ([0.80, 0.19, -0.97, -1.33, 0.67, -0.08], 2.16, [1, 5]),
        ([-0.19, 0.70, 0.19, 0.23, -0.08, 0.003], 0.54, [4, 5]),
    ],
)
def test_the_papers_theta_drop_the_papers_features(theta, noise, dropped):
    rng = np.random.default_rng(2)
    z = rng.standard_normal((30_000, 6))
    X = [5e9, 6e4, 11, 5e4, 400, 1.5] * (1 + 0.1 * z)
    y = 18 + z @ theta + noise * rng.standard_normal(len(z))
    model = LinearEstimator().fit(X, y)
    assert np.flatnonzero(~model.selected_).tolist() == dropped
    np.testing.assert_allclose(model.full_theta_, theta, atol=0.05)
    assert not model.theta_[dropped].any()
    refitted = least_squares(X[:, model.selected_], y)[1]
    np.testing.assert_allclose(model.coef_[model.selected_], refitted, rtol=1e-8)


def test_a_dropped_feature_returns():
    X = np.random.default_rng(3).standard_normal((2000, 2))
    model = LinearEstimator().fit(X[:500], X[:500, 0])
    assert model.selected_.tolist() == [True, False]
    assert model.partial_fit(X[500:], X[500:].sum(axis=1)).selected_.all()


@pytest.mark.parametrize("kind", [MLEEstimator, LinearEstimator])
@pytest.mark.parametrize("q", [0.5, 0.95, 0.99])
def test_quantiles_hold_for_skewed_memory(kind, q):
    rng = np.random.default_rng(4)
    X = rng.standard_normal((100_000, 1))
    y = 2e9 + 3e8 * X[:, 0] + 2e8 * rng.lognormal(0, 1.2, len(X))
    model = in_batches(kind(), X[:80_000], y[:80_000], [10, 70_000])
    exceeded = np.mean(y[80_000:] > model.predict_quantile(X[80_000:], q))
    assert exceeded == pytest.approx(1 - q, abs=3 * np.sqrt(q * (1 - q) / 3400))


def test_histogram_quantiles_are_close_across_zero_and_with_ties():
    y = np.random.default_rng(5).standard_normal(50_000)
    y[:10_000] = 0.5
    found = MLEEstimator().fit(None, y).predict_quantile(None, [0.01, 0.2, 0.65, 0.999])[0]
    np.testing.assert_allclose(found, np.quantile(y, [0.01, 0.2, 0.65, 0.999]), rtol=0.01)


@pytest.mark.parametrize("kind", [MLEEstimator, LinearEstimator])
def test_memory_does_not_grow_with_the_rows(kind):
    X, y = awkward_table(200_000)
    small, large = (len(pickle.dumps(kind().fit(X[:n], y[:n]))) for n in (20_000, 200_000))
    assert large < small + 16 * BINS and large < 400_000


def test_frames_are_read_by_name_and_text_is_refused():
    frame = pd.DataFrame({"a": [0, 1, 2, 3], "cached": [True, False, False, True]})
    y = [5, 2, 4, 11]
    model = LinearEstimator(0).fit(frame, y)
    assert model.predict(frame[["cached", "a"]].assign(extra="x")) == pytest.approx(y)
    for column in (list("wxyz"), pd.Categorical(list("wxyz"))):
        with pytest.raises(ValueError, match="column 'site' holds categories"):
            LinearEstimator().fit(frame.assign(site=column), y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MLEEstimator(0).fit(None, [1]), "half_life"),
        (lambda: LinearEstimator(1.5).fit([[1]], [1]), "threshold"),
        (lambda: MLEEstimator().fit(None, []), "no rows"),
        (lambda: MLEEstimator().fit([[1]], [1, 2]), "1 rows and y 2"),
        (lambda: MLEEstimator().partial_fit([[1]], []), "1 rows and y 0"),
        (lambda: MLEEstimator().fit(None, [1]).predict_quantile(None, 95), "q must"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("kind", [MLEEstimator, LinearEstimator])
def test_a_saved_model_goes_on_as_the_original(kind, tmp_path):
    X, y = awkward_table(6000)
    model = kind(half_life=np.int64(2000)).fit(X[:5000], y[:5000])
    model.save(tmp_path / "model")
    loaded = kernreg.load(tmp_path / "model").partial_fit(X[5000:], y[5000:])
    model.partial_fit(X[5000:], y[5000:])
    np.testing.assert_array_equal(loaded.predict_quantile(X, 0.9), model.predict_quantile(X, 0.9))

    state = model.to_state()
    state["fit"]["moments"] = np.ones((4, 2, 9))
    write_model(tmp_path / "model", model.kind, state, {})
    with pytest.raises(ValueError, match="shape"):
        kernreg.load(tmp_path / "model")


@pytest.mark.parametrize("kind", [MLEEstimator, LinearEstimator])
def test_scikit_learn_accepts_the_estimator(kind):
    results = check_estimator(kind(), on_fail=None, on_skip=None)
    failed = {r["check_name"]: str(r["exception"]) for r in results if r["status"] == "failed"}
    # Version 1.6 gives sparse rows to this check even if the tags refuse them.
    sparse = failed.pop("check_sample_weight_equivalence_on_sparse_data", "sparse input is not")
    assert failed == {} and sparse.startswith("sparse input is not")
