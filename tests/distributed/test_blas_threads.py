import numpy as np
from threadpoolctl import threadpool_limits

from kernreg import KernelRegressor


def test_a_fit_does_not_depend_on_the_threads_of_blas():
    """Dask's workers have one and the client has many, and a search magnifies the last bit."""
    rng = np.random.default_rng(0)
    X = rng.random((1500, 24))  # enough terms in the trend for BLAS to use its threads
    y = X.sum(axis=1) + np.sin(6 * X[:, 0]) + rng.normal(0, 0.1, len(X))
    estimates = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            model = KernelRegressor(bandwidth=0.5, weights=np.ones(24), trend=True).fit(X, y)
            estimates.append(model.predict(X[:50]))
    np.testing.assert_array_equal(*estimates)
