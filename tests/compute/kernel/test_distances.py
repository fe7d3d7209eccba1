import numpy as np
import oracle
import pandas as pd
import pytest
from tables import NOMINAL, WEIGHTS, awkward_table

from kernreg import pairwise_distances


@pytest.mark.parametrize("given", [False, True])
def test_distances_match_the_oracle_with_the_ranges_of_both_tables_or_those_given(given):
    X, Y = awkward_table(20)[0], awkward_table(150, seed=1)[0]
    Y[0, 0], Y[1, 1], Y[2, 3], Y[3, 0] = np.nan, 9, 900, 1e12
    ranges = oracle.ranges_of(X if given else np.vstack([X, Y]))
    expected = [[oracle.distance(a, b, ranges, WEIGHTS, NOMINAL) for b in Y] for a in X]
    settings = {"weights": WEIGHTS, "nominal": NOMINAL, "ranges": ranges if given else None}
    np.testing.assert_allclose(pairwise_distances(X, Y, **settings), expected, rtol=1e-13)
    np.testing.assert_allclose(pairwise_distances(Y, X, **settings).T, expected, rtol=1e-13)


def test_a_single_row_has_its_distances_to_others():
    found = pairwise_distances([[0, 0]], [[0, 0], [1, 1], [50, 50]])
    assert found[0] == pytest.approx([0, 2**0.5 / 50, 2**0.5])
    X = pd.DataFrame({"site": ["a", "b"], "size": [0, 3]})
    assert pairwise_distances(X, ranges={"size": 4})[0, 1] == pytest.approx(1.25)
    with pytest.raises(ValueError, match="ranges must be finite and not negative"):
        pairwise_distances(X, ranges=[None, -1])


def test_a_table_against_itself_is_symmetric_with_a_zero_diagonal():
    distances = pairwise_distances(awkward_table(1700)[0], nominal=NOMINAL, n_jobs=3)
    assert (distances == distances.T).all()
    assert not distances.diagonal().any()


def test_frames_take_weights_and_nominal_columns_by_name():
    X = pd.DataFrame({"size": [0, 10], "queue": [1, 5], "site": ["a", "b"]})
    Y = pd.DataFrame({"site": ["a"], "queue": [2.0], "size": [5]})
    weights = {"site": 9, "size": 4, "queue": 3}
    distances = pairwise_distances(X, Y, weights=weights, nominal=["queue"])
    assert distances[:, 0] == pytest.approx([2, 13**0.5])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_out_may_be_a_memmap(tmp_path, dtype):
    X = awkward_table(100)[0]
    out = np.memmap(tmp_path / "distances", dtype, "w+", shape=(100, 100))
    assert pairwise_distances(X, out=out) is out
    assert (out == pairwise_distances(X).astype(dtype)).all()
    with pytest.raises(ValueError, match="shape"):
        pairwise_distances(X, X[:5], out=out)


def test_a_matrix_larger_than_memory_is_refused():
    with pytest.raises(ValueError, match=r"GiB.*memmap"):
        pairwise_distances(np.zeros((3_000_000, 1)))
