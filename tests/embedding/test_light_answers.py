"""Answers for one job need neither the compiler nor any library but NumPy."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hosting import run, warm_cache, with_numpy_alone
from job_logs import busy_log
from workflow_logs import overlapping

import kernreg
from kernreg import JobPredictor, Policy, synthetic_jobs

pytestmark = pytest.mark.system
FIXTURES = Path(__file__).parents[1] / "storage" / "models"
ODD_VALUES = [None, 0, 1e-9, 1, 1e15, 1e300, -5]
ASK = """
import json, kernreg

def ask(model, job):
    try:
        found = [model.predict(job, plan=True), model.predict(job, risk=0.3, memory_risk=0.001)]
        found += [model.explain(job)["targets"]]
        if "events" in job and model.method_ != "workflow":
            found += [model.events_that_fit(job, "24h")]
    except kernreg.InputError as error:
        return str(error)
    return found

def ask_all(folder):
    model = kernreg.load(f"{folder}/model")
    with open(f"{folder}/jobs.json") as file:
        return json.dumps([ask(model, job) for job in json.load(file)])
"""
CASES = {
    "history": lambda: (JobPredictor("history", features=["nodes"]), busy_log(400).assign(nodes=1)),
    "history under a policy": lambda: (
        JobPredictor("history", policy=Policy(min_memory_runs=5, queues={"*": {"max_time": "2d"}})),
        busy_log(400),
    ),
    "mle": lambda: (JobPredictor("mle"), synthetic_jobs(400)),
    "linear": lambda: (JobPredictor("linear"), synthetic_jobs(400, job_type="simulation")),
    "linear by user": lambda: (JobPredictor("linear"), busy_log(400)),
    "workflow": lambda: (JobPredictor("workflow"), overlapping(200)),
}


def prepare(case, folder, n_jobs):
    """A model with running and appended jobs, and ordinary, incomplete and absurd jobs to ask."""
    model, log = CASES[case]()
    model.observe(log[:-20], now=log["submit"].iloc[-21]).observe(log.iloc[-20])
    model.save(folder / "model")
    generator = np.random.default_rng(0)
    jobs = json.loads(
        log.sample(n_jobs, random_state=0).to_json(orient="records", date_format="iso")
    )
    for job in jobs[n_jobs // 3 :]:
        for name in generator.choice([name for name in job if name != "submit"], 3):
            odd = ["unseen", None] if isinstance(job[name], str) else ODD_VALUES
            job[name] = odd[generator.integers(len(odd))]
    (folder / "jobs.json").write_text(json.dumps([*jobs, {}, jobs[0] | {"attempt": 2}]))


def assert_alike(found, expected, where=""):
    """Machine code adds up float32 in another order, so the order of near ties may differ."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), where
        for key in expected.keys() - {"neighbours"}:
            assert_alike(found[key], expected[key], f"{where}.{key}")
    elif isinstance(expected, list):
        for i, pair in enumerate(zip(found, expected, strict=True)):
            assert_alike(*pair, f"{where}[{i}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-6), where
    else:
        assert found == expected, where


@pytest.mark.parametrize("case", CASES)
def test_numpy_alone_gives_the_answers_of_machine_code(case, tmp_path):
    prepare(case, tmp_path, 18)
    exec(ASK, here := {})
    expected = json.loads(here["ask_all"](tmp_path))
    assert sum(isinstance(answer, list) for answer in expected) > len(expected) / 2
    assert_alike(json.loads(with_numpy_alone(f"{ASK}print(ask_all('.'))", tmp_path)), expected)


@pytest.mark.parametrize("method", ["history", "mle", "linear", "workflow"])
def test_numpy_alone_opens_a_small_model_of_format_2(method, tmp_path):
    shutil.copy(FIXTURES / "v2" / f"jobs-{method}.kernreg", tmp_path / "model")
    script = "import json, kernreg; print(json.dumps(kernreg.load('model').predict({'cpus': 1})))"
    expected = kernreg.load(tmp_path / "model").predict({"cpus": 1})
    assert_alike(json.loads(with_numpy_alone(script, tmp_path)), expected)


def test_whatever_needs_more_names_a_package(tmp_path):
    prepare("linear", tmp_path, 1)
    script = f"""
import kernreg
model = kernreg.load("model")
for call in (
    lambda: model.predict([{{"events": 1}}]),
    lambda: model.observe({{"job_id": "a", "events": 1, "runtime": 5}}),
    lambda: kernreg.read_jobs,
    lambda: kernreg.load({str(FIXTURES / "v2" / "kernel.kernreg")!r}),
):
    try:
        call()
    except ModuleNotFoundError as error:
        print(str(error).partition("for this: pip install ")[2])
"""
    named = with_numpy_alone(script, tmp_path).split()
    assert len(named) == 4 and set(named) <= {"pandas", "numba", "pyarrow", "scikit-learn", "xopen"}


WATCHED = """
import logging, sys
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("kernreg").setLevel(logging.DEBUG)
"""
LOADED = "print(*sorted({'numba', 'pandas', 'pyarrow', 'sklearn'} & sys.modules.keys()))"


@pytest.mark.parametrize("case", ["history", "linear", "workflow"])
def test_a_few_answers_compile_nothing_and_take_machine_code_if_it_is_cached(case, tmp_path):
    prepare(case, tmp_path, 1)
    script = f"{WATCHED}{ASK}ask_all('.'); {LOADED}"
    empty = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run(sys.executable, "-c", script, cwd=tmp_path, env=empty).stdout == "\n"
    warm_cache()
    assert run(sys.executable, "-c", script, cwd=tmp_path).stdout == "numba\n"


def test_code_for_another_processor_is_not_waited_for_until_many_answers_are_wanted(tmp_path):
    prepare("workflow", tmp_path, 1)
    (tmp_path / "cache" / "kernreg").mkdir(parents=True)
    (tmp_path / "cache" / "kernreg" / "sweep.sweep.0123.nbc").touch()
    script = f"""{WATCHED}{ASK}
ask_all('.')
print("answered")
model, compiler = kernreg.load("model"), logging.getLogger("kernreg.compute.cache")
compiler.addFilter(lambda record: print(record.getMessage().split()[0]) or sys.exit())
while True:
    model.predict({{}})
"""
    other = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    done = run(sys.executable, "-c", script, cwd=tmp_path, env=other)
    assert done.stdout == "answered\ncompiling\n"
