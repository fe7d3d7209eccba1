"""A record of a structured array does not keep that array allocated."""

import sys

from hosting import ROOT, run

PROGRAM = """
import sys; sys.path.insert(0, "tests/support")
from job_logs import busy_log
import kernreg
model = kernreg.JobPredictor(n_jobs=1).observe(busy_log(600))
job = {"user": "user1", "name": "program1", "requested_time": 7200}
print(model.predict(job), model.explain(job))
"""


def test_no_answer_depends_on_memory_that_was_freed(monkeypatch):
    expected = run(sys.executable, "-c", PROGRAM, cwd=ROOT).stdout
    monkeypatch.setenv("MALLOC_PERTURB_", "165")  # glibc then overwrites what is freed
    assert run(sys.executable, "-c", PROGRAM, cwd=ROOT).stdout == expected
