import numpy as np
import oracle
import pytest
from tables import NOMINAL, WEIGHTS, awkward_table, smooth_table

from kernreg import loo_score
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.criteria import CRITERIA, Task
from kernreg.compute.kernel.gradient_pass import GradientPass
from kernreg.compute.kernel.index.tiles import Index
from kernreg.compute.kernel.kernels import KERNELS
from kernreg.compute.kernel.rows import Rows, number_distinct


def gradient_pass(X, y, kernel, criterion, *, nominal=(), tol=0.0, duplicates=False, n_jobs=1):
    """The pass, and the column of each packed feature."""
    rows = Rows.merged(X, y, number_distinct(X))
    space = Space.of(X, np.isin(np.arange(X.shape[1]), nominal))
    task = Task(KERNELS.index(kernel), CRITERIA.index(criterion), duplicates, tol)
    index = Index(rows, space, np.ones(X.shape[1]), n_jobs)
    return GradientPass(rows, index, task, np.arange(len(rows.heads)), n_jobs), space.order


@pytest.mark.parametrize("leave_out", ["row", "duplicates"])
@pytest.mark.parametrize("kernel", [name for name in KERNELS if name != "uniform"])
def test_the_gradient_equals_the_oracles_differences(kernel, leave_out):
    X, y = awkward_table(36)
    theta = 6 * WEIGHTS * [1, 1, 1, 1, 0, 1]  # one feature is dropped, and still has a slope

    def expected(theta):
        return oracle.scores(X, y, 1.0, kernel, theta, NOMINAL, leave_out)

    here, moved = expected(theta), [expected(theta + step) for step in 1e-6 * np.eye(6)]
    for criterion in CRITERIA:
        if (kernel, criterion) == ("hyperbola_quadratic", "press_star"):
            continue
        differences = np.log([there[criterion] / here[criterion] for there in moved]) / 1e-6
        for tol, error in ((0, 1e-4), (1e-2, 1e-3)):
            options = {"nominal": NOMINAL, "tol": tol, "duplicates": leave_out == "duplicates"}
            passes, order = gradient_pass(X, y, kernel, criterion, **options)
            found = passes.slopes(theta[order], np.arange(6))
            assert found.score == pytest.approx(here[criterion], rel=error / 100)
            assert found.gradient == pytest.approx(differences[order], rel=error, abs=error / 100)


@pytest.mark.parametrize("kernel", KERNELS)
def test_skipped_leaves_and_stand_ins_keep_the_score_at_any_thread_count(kernel):
    X, y = smooth_table(6000, features=3)
    theta = np.array([400.0, 100.0, 100.0])
    exact = loo_score(X, y, bandwidth=1, weights=theta, kernel=kernel, criterion="press", tol=1e-3)
    one, three = (
        gradient_pass(X, y, kernel, "press", tol=1e-2, n_jobs=n_jobs)[0].slopes(theta, np.arange(3))
        for n_jobs in (1, 3)
    )
    assert one.score == pytest.approx(exact, rel=0.03)
    assert (one.score, one.gradient.tolist()) == (three.score, three.gradient.tolist())
