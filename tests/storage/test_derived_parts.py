"""What follows from the records is stored with them, and must be what they would give."""

import numpy as np
import pytest
from job_logs import busy_log
from saved_models import FOLDER

import kernreg
from kernreg import InputError, JobPredictor
from kernreg.common.model_file import read_model, write_model
from kernreg.compute.history.layout import STARTED
from kernreg.jobs.fitted import DERIVED_VERSION


def state_after(state, path):
    write_model(path, "jobs", state, {})
    return kernreg.load(path).to_state()


@pytest.fixture
def state():
    log = busy_log(300)
    return JobPredictor("history").observe(log, now=log["submit"][250]).to_state()


def test_another_version_of_them_is_worked_out_anew(state, tmp_path):
    models = {name: model | {"derived": "unreadable"} for name, model in state["models"].items()}
    stale = state | {"derived_version": 0, "derived": "unreadable", "models": models}
    np.testing.assert_equal(state_after(stale, tmp_path / "model"), state)


def test_the_version_is_raised_whenever_they_would_come_out_otherwise(tmp_path):
    for path in FOLDER.glob("v*/jobs-history.kernreg"):
        state = read_model(path)[2]
        if state.get("derived_version") == DERIVED_VERSION:
            stored = state["models"]["runtime"]["derived"]["jobs"]
            anew = state_after(state | {"derived_version": 0}, tmp_path / "model")
            for name, column in anew["models"]["runtime"]["derived"]["jobs"].items():
                np.testing.assert_allclose(stored[name], column, 1e-4, err_msg=name)


@pytest.mark.parametrize("kind", [0, STARTED])
@pytest.mark.parametrize("link", [-2, 7, 10**6])
def test_a_link_that_leads_outside_or_in_a_circle_is_refused(state, kind, link, tmp_path):
    state["models"]["runtime"]["derived"]["jobs"]["previous"][7, kind] = link
    with pytest.raises(InputError, match="index does not match"):
        state_after(state, tmp_path / "model")
