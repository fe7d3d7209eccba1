"""Files that earlier versions wrote must open whole, and go on learning."""

import shutil

import pandas as pd
import pytest
from saved_models import FOLDER, SAVED, answers, case_of, teach

import kernreg
from kernreg.common.model_file import FORMAT_VERSION
from kernreg.estimators.registry import REGRESSORS
from kernreg.jobs.methods.choice import METHODS

each_model = pytest.mark.parametrize("path", SAVED, ids=lambda p: f"{p.parent.name}-{p.stem}")

# What another processor may change. Kernel sums are float32, within `tol` of the residuals' range.
# The history method chooses among bins, so a rounding can move an answer a little further.
_TOLERANCES = {"mle": 1e-9, "linear": 1e-9, "jobs-history": 1e-2}


def assert_close(found, expected, path):
    for name, values in expected.items():
        tolerance = _TOLERANCES.get(path.stem, 1e-3)
        near = [pytest.approx(v, rel=tolerance) if isinstance(v, float) else v for v in values]
        assert found[name] == near, name


def assert_estimates_near(found, expected):
    """Methods improve, but an old model must still know its jobs. Two queries are strangers."""
    for name in (name for name in expected if name.endswith("_estimate")):
        near = [v and pytest.approx(v, rel=0.15) for v in expected[name][2:]]
        assert found[name][2:] == near, name
    assert found["basis"][2:] == expected["basis"][2:]


def test_the_newest_folder_has_a_model_of_every_kind_and_method():
    names = {path.stem for path in SAVED if path.parent == SAVED[-1].parent}
    assert names == {*REGRESSORS} | {f"jobs-{m}" for m in METHODS if m != "auto"}
    assert all((FOLDER / f"v{version}").is_dir() for version in range(1, FORMAT_VERSION))


@each_model
def test_answers_as_when_it_was_saved_and_goes_on_learning(path):
    model, case = kernreg.load(path), case_of(path)
    before, after = answers(model, case), answers(teach(model, case), case)
    for found, expected in ((before, case["answers"]), (after, case["updated_answers"])):
        if model.kind == "jobs" and path.parent.name != f"v{FORMAT_VERSION}":
            assert_estimates_near(found, expected)
        else:
            assert_close(found, expected, path)
    with pytest.raises(AssertionError):  # the tolerance is tight enough to see an update
        assert_close(before, after, path)


@each_model
def test_saving_again_loses_nothing(path, tmp_path):
    case, first, second = case_of(path), tmp_path / "first", tmp_path / "second"
    model = teach(kernreg.load(path), case)
    model.save(first)
    kernreg.load(first).save(second)
    assert first.read_bytes() == second.read_bytes()
    assert answers(kernreg.load(second), case) == answers(model, case)


@each_model
def test_the_command_line_updates_it(path, tmp_path, run_cli):
    case, model = case_of(path), shutil.copy(path, tmp_path / "model")
    rows = pd.DataFrame(**case["new_rows"])
    rows.to_csv(tmp_path / "new.csv", index=False)
    assert run_cli("update", model, tmp_path / "new.csv").exit_code == 0
    updated, expected = kernreg.load(model), teach(kernreg.load(path), case)
    if updated.kind == "jobs":
        assert updated.summary()["jobs"] == expected.summary()["jobs"]
    else:
        assert updated.n_ == expected.n_ == kernreg.load(path).n_ + len(rows)
