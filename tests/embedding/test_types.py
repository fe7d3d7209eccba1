"""What a type checker tells a program that uses kernreg."""

import inspect
import os
import sys

import pytest
from hosting import ROOT, run

import kernreg

# In place of pandas-stubs, without which a frame is Any to mypy.
PANDAS = """
from typing import Any, Generic, TypeVar
T = TypeVar("T")
class DataFrame:
    columns: Any
class Series(Generic[T]):
    def to_frame(self) -> DataFrame: ...
def __getattr__(name: str) -> Any: ...
"""
# An `ignore` that is not needed is an error, so each of them demands a complaint.
PROGRAM = """
from typing import Any, assert_type
import pandas as pd
import kernreg
from kernreg import JobPredictor, KernelRegressor

def use(job: dict[str, Any], row: "pd.Series[Any]") -> None:
    model, jobs = kernreg.load("a", JobPredictor), kernreg.read_jobs("b")
    assert_type(model.observe(jobs), JobPredictor)
    assert_type(model.predict(job)["runtime_request"], float | None)
    assert_type(model.predict({"user": "ada", "cpus": 1}, risk=0.1)["basis"], str)
    assert_type(model.predict(row)["support"], float)
    assert_type(model.predict(jobs, plan=True), pd.DataFrame)
    assert_type(model.predict([job]), pd.DataFrame)
    assert_type(kernreg.replay(jobs).predictions, pd.DataFrame)
    assert_type(KernelRegressor().fit(jobs, [1]), KernelRegressor)
    kernreg.report.write_report

    kernreg.load("a").save("c")
    kernreg.load("a").safe("c")  # type: ignore[union-attr]
    kernreg.read_job("b")  # type: ignore[attr-defined]
    model.predict(job)["runtime_requst"]  # type: ignore[typeddict-item]
    model.predict(job, rsk=0.1)  # type: ignore[call-overload]
    KernelRegressor().predict_quantiles(jobs, 0.9)  # type: ignore[attr-defined]
"""


@pytest.mark.system
def test_mypy_knows_the_results_and_catches_misspelt_names(tmp_path):
    (tmp_path / "pandas.pyi").write_text(PANDAS)
    (tmp_path / "program.py").write_text(PROGRAM)
    options = ["--warn-unused-ignores", "--follow-imports=silent", "--ignore-missing-imports"]
    options += ["--no-site-packages"]  # reading the libraries' own types takes most of a minute
    environment = os.environ | {"MYPYPATH": str(ROOT)}
    run(sys.executable, "-m", "mypy", *options, "program.py", cwd=tmp_path, env=environment)


@pytest.mark.parametrize("name", kernreg.__all__)
def test_no_public_call_returns_any(name):
    public = getattr(kernreg, name)
    members = inspect.getmembers(public) if inspect.isclass(public) else [(name, public)]
    calls = {key: getattr(member, "fget", member) for key, member in members if key[0] != "_"}
    results = {
        key: str(call.__annotations__.get("return", "Any"))
        for key, call in calls.items()
        if inspect.isfunction(call) and call.__module__.startswith("kernreg")
    }
    assert [key for key, result in results.items() if result in ("Any", "typing.Any")] == []
