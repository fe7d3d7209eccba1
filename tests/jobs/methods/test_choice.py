"""The method and the roles of the columns are chosen together."""

import numpy as np
import pandas as pd
import pytest
from job_logs import around, series

from kernreg import JobPredictor


@pytest.mark.parametrize("method", ["auto", "linear", "mle"])
@pytest.mark.parametrize("label", [{}, {"job_type": "batch"}, {"version": "1"}])
def test_a_batch_log_keeps_its_users_whatever_else_it_has(method, label):
    ada, bob = series(around(600, 100)), series(around(36_000, 100), 100, user="bob")
    log = pd.concat([ada, bob]).assign(x=np.arange(200) % 3, **label)
    predictor = JobPredictor(method, features=["x"]).observe(log)
    jobs = [{"user": user, "name": "fit", "x": 1, **label} for user in ("ada", "bob")]
    estimates = predictor.predict(jobs)["runtime_estimate"]
    assert estimates.tolist() == pytest.approx([600, 36_000], rel=0.1)
