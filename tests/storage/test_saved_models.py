"""Files that earlier versions wrote must open, answer as they did, and go on learning."""

import shutil

import pandas as pd
import pytest
from saved_models import FOLDER, SAVED, answers, case_of, teach

import kernreg
from kernreg.common.model_file import FORMAT_VERSION
from kernreg.jobs.methods.choice import METHODS
from kernreg.loading import _KINDS

each_model = pytest.mark.parametrize("path", SAVED, ids=lambda p: f"{p.parent.name}-{p.stem}")

# What another processor may change. Kernel sums are float32, within `tol` of the residuals' range.
# The history method chooses among bins, so a rounding can move an answer a little further.
_TOLERANCES = {"mle": 1e-9, "linear": 1e-9, "jobs-history": 1e-2}


def assert_close(found, expected, path):
    for name, values in expected.items():
        tolerance = _TOLERANCES.get(path.stem, 1e-3)
        near = [pytest.approx(v, rel=tolerance) if isinstance(v, float) else v for v in values]
        assert found[name] == near, name


# Version 1 calibrated the LHCb methods with hindsight, its kernel had no linear model under it, and
# its history had other weights and no risk for core-hours. So after an update their requests, and
# the estimates of the last two, differ from those that it recorded.
_CORRECTED = {("v1", f"jobs-{method}") for method in ("mle", "linear", "kernel", "history")}


def assert_goes_on(found, case, path):
    """Twelve jobs alone would give neither this support nor these estimates."""
    expected = case["updated_answers"]
    corrected = ("_request", "_estimate") if path.stem == "jobs-kernel" else "_request"
    if path.stem == "jobs-history":  # it knows the same programs, to within their spread
        for name in ("runtime_estimate", "memory_estimate"):
            assert found[name][2:] == pytest.approx(expected[name][2:], rel=0.1), name
            assert found[name] != case["answers"][name], name
        assert found["runtime_request"][2:] == pytest.approx(
            expected["runtime_request"][2:], rel=0.4
        )
        assert found["basis"] == expected["basis"]
        return
    assert_close(found, {n: v for n, v in expected.items() if not n.endswith(corrected)}, path)
    for name in (name for name in expected if name.endswith(corrected)):
        assert found[name] == pytest.approx(expected[name], rel=0.15), name
        assert found[name] != case["answers"][name], name


def test_the_current_version_has_a_model_of_every_kind_and_method():
    names = {path.stem for path in SAVED if path.parent.name == f"v{FORMAT_VERSION}"}
    assert names == {*_KINDS} - {"jobs"} | {f"jobs-{m}" for m in METHODS if m != "auto"}
    assert all((FOLDER / f"v{version}").is_dir() for version in range(1, FORMAT_VERSION))


@each_model
def test_answers_as_when_it_was_saved_and_goes_on_learning(path):
    model, case = kernreg.load(path), case_of(path)
    assert_close(answers(model, case), case["answers"], path)
    updated = answers(teach(model, case), case)
    if (path.parent.name, path.stem) in _CORRECTED:
        assert_goes_on(updated, case, path)
    else:
        assert_close(updated, case["updated_answers"], path)
    with pytest.raises(AssertionError):  # the tolerance is tight enough to see an update
        assert_close(case["answers"], case["updated_answers"], path)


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


def test_a_history_of_format_1_is_not_changed_by_being_asked_what_it_never_knew():
    path = FOLDER / "v1" / "jobs-history.kernreg"
    model, case = kernreg.load(path), case_of(path)
    before, checked = answers(model, case), model.summary()["targets"]["runtime"]["checked"]
    job = pd.DataFrame(**case["queries"]).iloc[4].to_dict()
    safe, bold = (model.predict(job, risk=risk)["runtime_request"] for risk in (0.001, 0.3))
    assert safe > bold and model.explain(job)["targets"]["runtime"]["neighbours"]
    assert answers(model, case) == before
    now_checked = teach(model, case).summary()["targets"]["runtime"]["checked"]
    assert checked < now_checked <= checked + len(case["new_rows"]["data"])
