import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from kernreg import KernelRegressor
from kernreg.distributed import fit

pytestmark = pytest.mark.system


def test_a_fit_does_not_depend_on_the_threads_of_blas(client):
    """Dask's workers have one and the client has many, and a search magnifies the last bit."""
    rng = np.random.default_rng(0)
    # enough terms in the trend for BLAS to use its threads
    X = pd.DataFrame(rng.random((1500, 24))).add_prefix("x")
    y = X.sum(axis=1) + np.sin(6 * X["x0"]) + rng.normal(0, 0.1, len(X))
    blank = KernelRegressor(bandwidth=0.5, weights=np.ones(24), trend=True)
    on_workers = fit(clone(blank), X.assign(y=y), "y", client=client).predict(X[:50])
    for threads in (1, 2):
        with threadpool_limits(threads):
            np.testing.assert_array_equal(clone(blank).fit(X, y).predict(X[:50]), on_workers)
