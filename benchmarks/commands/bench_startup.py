"""How long a user waits for a short command, and a new process for its first answer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hosting import numpy_alone
from workflow_logs import overlapping

from benchmarks.harness import best_of, duration, markdown_table, times
from kernreg import JobPredictor, synthetic_jobs

KERNREG = shutil.which("kernreg", path=Path(sys.executable).parent) or "kernreg"
PEER = 'python -c "import numba, pandas"'
ONE_JOB = ["--set", "user=user7", "--set", "name=program3", "--set", "cpus=4"]
COMMANDS = {
    PEER: [sys.executable, "-c", "import numba, pandas"],
    'python -c "import kernreg"': [sys.executable, "-c", "import kernreg"],
    "kernreg --help": [KERNREG, "--help"],
    "kernreg record -- true": [KERNREG, "record", "-o", "runs.csv", "--", "true"],
    "kernreg request --set ...": [KERNREG, "request", "history.model", *ONE_JOB],
    "kernreg request job.csv": [KERNREG, "request", "history.model", "job.csv"],
}
HISTORY = 100_000
JOBS = {
    "history": {"user": "user7", "name": "program3", "cpus": 4},
    "linear": {"job_type": "DataReconstruction", "events": 15000},
    "workflow": {"name": "align", "file_size": 1e9},
}
PLACES = ("cached", "empty cache", "NumPy alone")
PEAK = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder with the model of a synthetic batch log, and one new job."""
    generator = np.random.default_rng(0)
    user, program = generator.integers(0, 500, HISTORY), generator.integers(0, 10, HISTORY)
    submit = 1.7e9 + 60.0 * np.arange(HISTORY)
    runtime = generator.lognormal(5 + 0.3 * program, 0.5)
    jobs = pd.DataFrame(
        {
            "job_id": np.arange(HISTORY),
            "user": [f"user{number}" for number in user],
            "name": [f"program{number}" for number in program],
            "state": "completed",
            "submit": submit,
            "start": submit,
            "end": submit + runtime,
            "runtime": runtime,
            "memory": generator.lognormal(21, 0.3, HISTORY),
            "cpus": 4,
            "nodes": 1,
        }
    )
    path = tmp_path_factory.mktemp("startup")
    logs = {"history": jobs, "linear": synthetic_jobs(HISTORY), "workflow": overlapping(5000)}
    for method, log in logs.items():
        JobPredictor(method).observe(log).save(path / f"{method}.model")
    (path / "job.csv").write_text("job_id,user,name,cpus,nodes\nnew,user7,program3,4,1\n")
    return path


@pytest.mark.parametrize("name", COMMANDS)
def test_startup(benchmark, folder, name):
    def run():
        return subprocess.run(COMMANDS[name], cwd=folder, check=True, capture_output=True)

    output = best_of(benchmark, run).stdout
    assert "request" not in name or b"#SBATCH --mem=" in output


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("method", [*JOBS, "peer"])
def test_first_answer(benchmark, folder, method, place):
    command, environment = [sys.executable], dict(os.environ)
    if place == "NumPy alone":
        command, environment = numpy_alone(folder)
    elif place == "empty cache":
        environment["NUMBA_CACHE_DIR"] = str(folder / "empty")
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an install has its bytecode
    script = "import numpy" if place == "NumPy alone" else "import numba, pandas"
    if method in JOBS:
        script = f"import kernreg; kernreg.load('{method}.model').predict({JOBS[method]})"
    options = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
    done = best_of(
        benchmark, lambda: subprocess.run([*command, "-c", f"{script}; {PEAK}"], **options)
    )
    benchmark.extra_info["peak"] = int(done.stdout) * 1024
    assert not list(folder.glob("empty/**/*.nbc"))


def table(results):
    seconds = {name: results.seconds(f"test_startup[{name}]") for name in COMMANDS}
    rows = [[f"`{name}`", duration(s), times(s / seconds[PEER])] for name, s in seconds.items()]

    def first_answer(method, place):
        ours, peer = (f"test_first_answer[{each}-{place}]" for each in (method, "peer"))
        ratio = times(results.seconds(ours) / results.seconds(peer))
        return f"{ratio}, {results.info(ours)['peak'] / 1e6:.0f} MB"

    answers = [[method, *(first_answer(method, place) for place in PLACES)] for method in JOBS]
    return "\n\n".join(
        [
            "Whole processes, best of five, with a warm cache. `request` answers for one job from "
            f"a model of {HISTORY:,} synthetic jobs. `record` spends 0.15 s sampling the load.",
            markdown_table(["command", "time", "relative"], rows),
            "A new process loads such a model (for `workflow`, of 5,000 tasks) and answers for one "
            "job. Its time is relative to importing Numba and pandas, or in the last column NumPy.",
            markdown_table(["time, peak memory", *PLACES], answers),
        ]
    )
