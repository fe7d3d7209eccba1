"""How long a user waits for a short command, with a warm compilation cache."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, duration, markdown_table, times
from kernreg import JobPredictor

KERNREG = shutil.which("kernreg", path=Path(sys.executable).parent) or "kernreg"
PEER = 'python -c "import numba, pandas"'
ONE_JOB = ["--set", "user=user7", "--set", "name=program3", "--set", "cpus=4"]
COMMANDS = {
    PEER: [sys.executable, "-c", "import numba, pandas"],
    'python -c "import kernreg"': [sys.executable, "-c", "import kernreg"],
    "kernreg --help": [KERNREG, "--help"],
    "kernreg record -- true": [KERNREG, "record", "-o", "runs.csv", "--", "true"],
    "kernreg request --set ...": [KERNREG, "request", "site.model", *ONE_JOB],
    "kernreg request job.csv": [KERNREG, "request", "site.model", "job.csv"],
}
HISTORY = 100_000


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
    JobPredictor(search=False).observe(jobs).save(path / "site.model")
    (path / "job.csv").write_text("job_id,user,name,cpus,nodes\nnew,user7,program3,4,1\n")
    return path


@pytest.mark.parametrize("name", COMMANDS)
def test_startup(benchmark, folder, name):
    def run():
        return subprocess.run(COMMANDS[name], cwd=folder, check=True, capture_output=True)

    output = best_of(benchmark, run).stdout
    assert "request" not in name or b"#SBATCH --mem=" in output


def table(results):
    seconds = {name: results.seconds(f"test_startup[{name}]") for name in COMMANDS}
    rows = [[f"`{name}`", duration(s), times(s / seconds[PEER])] for name, s in seconds.items()]
    return (
        "Whole processes, best of five, with a warm cache. `request` answers for one job from a "
        f"model of {HISTORY:,} synthetic jobs. `record` spends 0.15 s sampling the load.\n\n"
        + markdown_table(["command", "time", "relative"], rows)
    )
