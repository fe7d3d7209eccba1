import numpy as np

from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.rows import Rows
from kernreg.estimators.kernel.tuning.screening import explained_variance


def test_features_that_matter_only_together_are_found_in_much_noise():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 2, 60_000), rng.uniform(-1, 1, (60_000, 4))])
    y = 0.3 * (2 * X[:, 0] - 1) * X[:, 3] + rng.normal(size=60_000)
    X[::9, 1] = np.nan
    space = Space.of(X, np.arange(5) == 0)
    found = explained_variance(Rows.unmerged(X, y), space)
    assert sorted(space.order[found > 0]) == [0, 3]
