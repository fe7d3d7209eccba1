import copy

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import SGDRegressor

from kernreg import LinearEstimator, MLEEstimator, prequential, synthetic_jobs
from kernreg.workload.synthetic import FEATURES


def stream(n, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n, 3))
    return [5e9, 1, 1] * (1 + 0.1 * z), 18 + z @ [1, -2, 0.1] + rng.standard_normal(n)


def by_hand(estimator, X, y, k):
    model, predictions = copy.deepcopy(estimator), np.full(len(y), np.nan)
    for start in range(0, len(y), k):
        if start or hasattr(model, "n_"):
            predictions[start : start + k] = model.predict(X[start : start + k])
        model.partial_fit(X[start : start + k], y[start : start + k])
    return predictions


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def finished(n, **options):
    jobs = synthetic_jobs(n, trigger_change=False, **options).query("state == 'completed'")
    return jobs[list(FEATURES)].to_numpy(), jobs


@pytest.mark.parametrize("k", [7, 100, 128, 300, 10**30])
@pytest.mark.parametrize(
    "estimator", [MLEEstimator(), MLEEstimator(50), LinearEstimator(), LinearEstimator(0, 200)]
)
def test_the_compiled_loop_is_predict_then_partial_fit(estimator, k):
    X, y = stream(750)
    X[400:500:9, 1] = np.nan
    result = prequential(estimator, X, y, k)
    expected = by_hand(estimator, X, y, k)
    np.testing.assert_allclose(result.predictions, expected, rtol=1e-9)
    running = np.sqrt(pd.Series((y - expected) ** 2).expanding().mean())
    np.testing.assert_allclose(result.accumulated_error, running, rtol=1e-7)
    assert not hasattr(estimator, "n_")


def test_the_loop_starts_from_similar_jobs_and_reads_frames_by_name():
    X, y = stream(600)
    frame = pd.DataFrame(X, columns=list("abc"))
    started = LinearEstimator().fit(frame[:200], y[:200])
    result = prequential(started, frame[200:][list("cab")], y[200:])
    np.testing.assert_allclose(result.predictions, by_hand(started, X[200:], y[200:], 100))
    assert started.n_ == 200


def test_any_regressor_with_partial_fit_will_do():
    X, y = stream(300)
    estimator = SGDRegressor(random_state=0)
    result = prequential(estimator, X[:, 1:], y, 50)
    np.testing.assert_array_equal(result.predictions, by_hand(estimator, X[:, 1:], y, 50))


@pytest.mark.parametrize("k", [1, 100, 500])
@pytest.mark.parametrize("drift", [False, True])
@pytest.mark.parametrize("kind", [MLEEstimator, LinearEstimator])
def test_no_prediction_depends_on_its_own_or_a_later_result(kind, drift, k):
    X, y = stream(3000)
    y[1500:] += 8
    before = prequential(kind(), X, y, k, drift=drift).predictions
    for row in (0, 99, 100, 1499, 1650, 1777, 2000):
        changed = np.concatenate([y[:row], 1e3 - y[row:]])
        after = prequential(kind(), X, changed, k, drift=drift).predictions
        block_end = (row // k + 1) * k
        np.testing.assert_array_equal(after[:block_end], before[:block_end])
        assert after[block_end] != before[block_end]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("at", [1000, 20_037])
@pytest.mark.parametrize("kind", [MLEEstimator, LinearEstimator])
def test_a_shift_is_reported_soon_and_the_error_recovers(kind, at, sign):
    X, y = stream(at + 3000)
    former = rmse((y - prequential(kind(), X, y).predictions)[500:at])
    y[at:] += sign * 3 * former
    result = prequential(kind(), X, y, drift=True)
    [(began, noticed)] = result.shifts
    assert abs(began - at) <= 10
    assert at < noticed <= at + 500
    assert rmse((y - result.predictions)[at + 500 : at + 2000]) < 1.1 * former
    never_forgetting = prequential(kind(), X, y).predictions
    assert rmse((y - never_forgetting)[at + 500 : at + 2000]) > 1.3 * former


def test_a_small_lasting_shift_is_found_and_a_short_large_one_is_not():
    _, y = stream(40_000)
    y[10_000:10_150] += 20
    y[30_000:] += y[:9000].std()
    [(began, noticed)] = prequential(MLEEstimator(), None, y, drift=True).shifts
    assert 29_800 < began < 30_200 < noticed < 33_000


def test_a_target_that_never_varied_alarms_only_when_it_moves():
    y = np.repeat([0.1, 0.3], 3000)
    assert prequential(MLEEstimator(), None, y, drift=True).shifts == [(3000, 3166)]


@pytest.mark.parametrize("job_type", ["reconstruction", "stripping"])
def test_a_steady_year_raises_at_most_one_alarm(job_type):
    X, jobs = finished(304_000, job_type=job_type, seed=5)
    for kind in (MLEEstimator, LinearEstimator):
        for target in ("time_per_event", "memory"):
            assert len(prequential(kind(), X, jobs[target], drift=True).shifts) <= 1


@pytest.mark.parametrize("row", [0, 250])
def test_bad_input_is_named(row):
    X, y = stream(300)
    for call, message in (
        (lambda: prequential(LinearEstimator(), X, y, 0), "k must"),
        (lambda: prequential(LinearEstimator(), X[1:], y), "299 rows"),
        (lambda: prequential(SGDRegressor(), X, y, drift=True), "drift=True needs"),
        (lambda: prequential(MLEEstimator(), None, np.insert(y, row, np.nan)), f"row {row}"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    X[row, 2] = np.inf
    with pytest.raises(ValueError, match=f"'x2' holds infinity .* row {row}"):
        prequential(LinearEstimator(), X, y)
