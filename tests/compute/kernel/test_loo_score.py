import math

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables import NOMINAL, WEIGHTS, awkward_table, smooth_table

from kernreg import loo_score
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.criteria import CRITERIA, ESTIMATE, PRESS, Task
from kernreg.compute.kernel.leave_one_out import AllPairs
from kernreg.compute.kernel.rows import Rows, number_distinct

SETTINGS = st.sampled_from(
    [
        {"kernel": kernel, "criterion": criterion}
        for kernel in oracle.KERNELS
        for criterion in CRITERIA
        if (kernel, criterion) != ("hyperbola_quadratic", "press_star")
    ]
)


def criteria_of(kernel):
    return ["stepss", "press"] if kernel == "hyperbola_quadratic" else CRITERIA


def nominal_mask(count, nominal=NOMINAL):
    return np.isin(np.arange(count), nominal)


@pytest.mark.parametrize(
    ("criterion", "value"),
    [("press", 564.06530526538), ("press_star", 574.94044950816), ("stepss", 508.81984394773)],
)
def test_worked_example(criterion, value):
    score = loo_score([[0], [1], [2]], [10, 20, 40], bandwidth=0.5, criterion=criterion)
    assert score == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize("kernel", oracle.KERNELS)
@pytest.mark.parametrize("bandwidth", [1e-3, 0.02, 0.4, 30.0, 1e7])
def test_exact_scores_match_the_oracle(kernel, bandwidth):
    X, y = awkward_table(70)
    expected = oracle.scores(X, y, bandwidth, kernel, WEIGHTS, NOMINAL)
    for criterion in criteria_of(kernel):
        settings = {"criterion": criterion, "kernel": kernel, "weights": WEIGHTS}
        score = loo_score(X, y, bandwidth=bandwidth, nominal=NOMINAL, **settings)
        assert score == pytest.approx(expected[criterion], rel=1e-9)


@pytest.mark.parametrize("kernel", oracle.KERNELS)
@pytest.mark.parametrize("leave_out", ["row", "duplicates"])
@pytest.mark.parametrize("bandwidth", [0.01, 0.5])
def test_merged_rows_match_the_oracle(kernel, leave_out, bandwidth):
    X, y = awkward_table(40)
    rows = Rows.merged(X, y, number_distinct(X))
    assert len(rows.heads) == 34
    space = Space.of(X, nominal_mask(6))
    expected = oracle.scores(X, y, bandwidth, kernel, WEIGHTS, NOMINAL, leave_out)
    for criterion in criteria_of(kernel):
        codes = oracle.KERNELS.index(kernel), CRITERIA.index(criterion)
        passes = AllPairs(rows, space, Task(*codes, leave_out == "duplicates", 0.0), 1)
        weights, width = space.metric(WEIGHTS, bandwidth)
        assert passes.score(weights, width) == pytest.approx(expected[criterion], rel=1e-9)
        assert passes.scores(weights[None], np.array([width]))[0] == passes.score(weights, width)


@pytest.mark.parametrize("kernel", ["exponential_quadratic", "hyperbola_quadratic"])
def test_nearly_equal_coefficients_at_a_distance(kernel):
    X = np.column_stack([np.arange(30), np.random.default_rng(0).random(30)])
    y, weights = np.sin(np.arange(30)), [1, 1e-5]
    expected = oracle.scores(X, y, 1.0, kernel, weights, [0])["stepss"]
    score = loo_score(X, y, bandwidth=1.0, kernel=kernel, weights=weights, nominal=[0])
    assert score == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("kernel", range(4))
@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-7])
def test_every_estimate_keeps_the_tolerance(kernel, tol):
    X, y = awkward_table(1500)
    grid = np.round(X[:, [0]], 1)  # pairs exactly on the uniform kernel's edge
    for points, nominal in ((X, NOMINAL), (X[:, [0]], ()), (grid, ())):
        rows, space = (
            Rows.unmerged(points, y),
            Space.of(points, nominal_mask(len(points.T), nominal)),
        )
        for bandwidth in (1e-200, 1e-6, 1e-3, 0.01, 0.1, 0.3, 1e4, 1e200):
            metric = space.metric(np.ones(len(points.T)), bandwidth)
            fast, exact = (
                AllPairs(rows, space, Task(kernel, PRESS, False, t), 1) for t in (tol, 0.0)
            )
            gap = fast.outcomes(*metric)[:, ESTIMATE] - exact.outcomes(*metric)[:, ESTIMATE]
            assert np.abs(gap).max() * fast.scale.unit <= tol * np.ptp(y)


@pytest.mark.parametrize("features", [1, 3, 40])
def test_many_tiles_match_a_plain_matrix(features):
    rng = np.random.default_rng(features)
    X, y = rng.random((4200, features)), rng.random(4200)
    Z = X / np.ptp(X, axis=0)
    K = np.exp((2 * Z @ Z.T - (Z**2).sum(1) - (Z**2).sum(1)[:, None]) / 0.49)
    np.fill_diagonal(K, 0)
    b = K / K.sum(1, keepdims=True)
    s = math.sqrt((b**2).sum() / (4200 * 4199) - 1 / 4199**2)
    expected = ((y - b @ y) ** 2).sum() / (4200 * s)
    assert loo_score(X, y, bandwidth=0.7) == pytest.approx(expected, rel=1e-9)
    assert loo_score(X, y, bandwidth=0.7, tol=1e-4) == pytest.approx(expected, rel=1e-4)


@given(st.integers(0, 10**6), SETTINGS, st.floats(0.05, 3))
def test_row_order_does_not_matter(seed, settings, bandwidth):
    X, y = awkward_table(90, seed)
    order = np.random.default_rng(seed).permutation(90)
    before = loo_score(X, y, bandwidth=bandwidth, nominal=NOMINAL, **settings)
    after = loo_score(X[order], y[order], bandwidth=bandwidth, nominal=NOMINAL, **settings)
    assert after == pytest.approx(before, rel=1e-9)


@given(st.integers(0, 10**6), SETTINGS, st.floats(1e-9, 1e12))
def test_column_scale_does_not_matter(seed, settings, factor):
    X, y = smooth_table(80, seed)
    before = loo_score(X, y, bandwidth=0.4, **settings)
    X[:, seed % 5] = (X[:, seed % 5] - 3) * -factor
    assert loo_score(X, y, bandwidth=0.4, **settings) == pytest.approx(before, rel=1e-9)


@given(st.integers(0, 10**6), SETTINGS, st.integers(2, 7), st.sampled_from([0, 1e-4]))
def test_thread_count_changes_no_bit(seed, settings, threads, tol):
    X, y = smooth_table(4800, seed, features=3)
    one, many = (
        loo_score(X, y, bandwidth=0.3, tol=tol, n_jobs=n, **settings) for n in (1, threads)
    )
    assert one == many


def test_zero_denominators_and_overflow_score_infinity():
    X, y = [[0], [1], [2]], [10, 20, 40]
    assert loo_score(X, y, bandwidth=9, kernel="uniform") == math.inf
    assert loo_score(X, y, bandwidth=1e-3, criterion="press_star") == math.inf
    assert loo_score(X, [1e200, 0, -1e200], bandwidth=1, criterion="press") == math.inf


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bandwidth": 0}, "bandwidth"),
        ({"bandwidth": math.nan}, "bandwidth"),
        ({"weights": [-1]}, "not negative"),
        ({"weights": [1, 1]}, "each of the 1 features"),
        ({"kernel": "box"}, "kernel must be one of"),
        ({"kernel": "hyperbola_quadratic", "criterion": "press_star"}, "STEPSS"),
        ({"y": [1, math.nan, 3]}, "row 1"),
        ({"y": [1, 2, math.inf]}, "infinity"),
        ({"y": ["a", "b", "c"]}, "must be numeric"),
        ({"X": [[0], [math.inf], [2]]}, "infinity"),
        ({"X": [[0]], "y": [1]}, "1 sample"),
        ({"nominal": [3]}, "column 3"),
        ({"tol": -1}, "tol"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_input_names_the_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        loo_score(**{"X": [[0], [1], [2]], "y": [1, 2, 3], "bandwidth": 1, **change})


def test_hours_of_work_are_refused_batch_size():
    with pytest.raises(ValueError, match=r"hours.*sample"):
        loo_score(np.zeros((5_000_000, 1)), np.zeros(5_000_000), bandwidth=1, n_jobs=1)


@pytest.mark.parametrize("labels", [[0, 1, 2], [-2, 0.5, 0.25], [2**30, 2**30 + 1, 2**30 + 2]])
def test_any_numbers_may_label_categories(labels):
    X, y = awkward_table(71)
    expected = loo_score(X, y, bandwidth=0.4, nominal=NOMINAL)
    X[:, 1] = np.array(labels)[X[:, 1].astype(int)]
    score = loo_score(X, y, bandwidth=0.4, nominal=NOMINAL, tol=1e-4)
    assert score == pytest.approx(expected, rel=1e-4)
