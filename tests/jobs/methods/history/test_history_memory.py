"""A record of a structured array does not keep that array allocated."""

import sys
from ctypes.util import find_library

import pytest
from hosting import ROOT, run

PROGRAM = """
import sys; sys.path.insert(0, "tests/support")
from job_logs import busy_log
import kernreg
for _ in range(2):
    print(kernreg.replay(busy_log(800)).scores)
"""


def test_a_replay_writes_to_no_memory_that_was_freed(monkeypatch):
    if not (checker := find_library("c_malloc_debug")):
        pytest.skip("needs glibc's checks of the heap")
    monkeypatch.setenv("LD_PRELOAD", checker)
    monkeypatch.setenv("MALLOC_CHECK_", "3")
    scores = run(sys.executable, "-c", PROGRAM, cwd=ROOT).stdout.splitlines()
    assert len(scores) == 2 and len(set(scores)) == 1
