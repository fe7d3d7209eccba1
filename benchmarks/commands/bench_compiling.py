"""The first minute: whole commands on an empty cache of machine code."""

import os
import subprocess
import sys

import pytest

from benchmarks.harness import best_of, duration, markdown_table

CACHES = ("empty", "filled")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("compiling")


@pytest.mark.parametrize("cache", CACHES)
def test_demo(benchmark, folder, cache):
    assert (folder / "cache").exists() == (cache == "filled")
    command = [sys.executable, "-m", "kernreg", "demo", "--folder", folder / cache]
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}, "check": True}
    before = os.times()
    best_of(benchmark, lambda: subprocess.run(command, capture_output=True, **options), 1, False)
    benchmark.extra_info["cpu"] = sum(os.times()[2:4]) - sum(before[2:4])


def table(results):
    tests = {cache: f"test_demo[{cache}]" for cache in CACHES}
    rows = [
        (cache, duration(results.seconds(test)), duration(results.info(test)["cpu"]))
        for cache, test in tests.items()
    ]
    return markdown_table(["`kernreg demo`, cache", "time", "CPU time"], rows)
