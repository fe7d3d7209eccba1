"""Reading synthetic sacct exports and tables, beside pandas on the same files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, duration, markdown_table, times
from kernreg.formats.reading import read_jobs, read_table
from kernreg.formats.writing import write_table

JOBS = int(os.environ.get("KERNREG_BENCH_ROWS", 1_000_000))
FILES = {
    "steps": "sacct, 14 fields, each job with two steps",
    "allocations": "sacct -X, 12 fields, no steps",
    "narrow": "sacct -X, 4 fields",
    "csv": "CSV, 7 numeric and 2 text columns",
    "parquet": "Parquet, the same table",
}
# Reads once to warm up, then reports how far the second file raises the process's peak memory.
PEAK_MEMORY = """
import json, sys, threading, time, psutil
from kernreg.formats.reading import read_table
read_table(sys.argv[1])
process, done = psutil.Process(), threading.Event()
seen = [process.memory_info().rss]
def watch():
    while not done.wait(0.002):
        seen.append(process.memory_info().rss)
threading.Thread(target=watch).start()
table = read_table(sys.argv[2])
done.set()
print(json.dumps({"peak": max(seen) - seen[0], "table": int(table.memory_usage().sum())}))
"""


def _clock(seconds):
    days, rest = np.divmod(seconds, 86400)
    clock = pd.Series(rest.astype("datetime64[s]").astype(str)).str[11:]
    return clock.where(days == 0, pd.Series(days).astype(str) + "-" + clock)


def sacct_jobs(count):
    """Jobs in which, as in real exports, nearly every time and memory figure is different."""
    random = np.random.default_rng(0)

    def pick(*words):
        return pd.Series(words).take(random.integers(len(words), size=count)).reset_index(drop=True)

    submit = np.datetime64("2024-01-01T00:00:00") + np.cumsum(random.integers(30, size=count))
    start = submit + random.integers(5000, size=count)
    elapsed = np.minimum(random.lognormal(7, 2, count), 600_000).astype(int)
    cpu = (elapsed * random.uniform(0.2, 4, count)).astype(int)
    milliseconds = pd.Series(random.integers(1000, 2000, count)).astype(str).str[1:]
    columns = {
        "JobID": pd.Series(np.arange(count) + 5_000_000).astype(str),
        "JobName": pick(*(f"analysis_{i}" for i in range(5000))),
        "User": pick(*(f"user{i}" for i in range(300))),
        "Partition": pick("short", "long", "gpu"),
        "State": pick(*["COMPLETED"] * 7, "FAILED", "TIMEOUT", "CANCELLED by 1234"),
        "Submit": submit.astype(str),
        "Start": start.astype(str),
        "End": (start + elapsed).astype(str),
        "Elapsed": _clock(elapsed),
        "Timelimit": pick("01:00:00", "12:00:00", "7-00:00:00", "UNLIMITED"),
        "AllocCPUS": pick("1", "4", "32"),
        "ReqMem": pick("4G", "500Mc", "62.50G"),
        "TotalCPU": _clock(cpu).where(cpu >= 3600, _clock(cpu).str[3:] + "." + milliseconds),
        "MaxRSS": pd.Series(random.lognormal(13, 1.5, count).astype(int)).astype(str) + "K",
    }
    return pd.DataFrame(columns)


def with_steps(jobs):
    step = jobs.assign(User=None, Partition=None, Timelimit=None, ReqMem=None)
    batch = step.assign(JobID=jobs.JobID + ".batch", JobName="batch")
    extern = step.assign(JobID=jobs.JobID + ".extern", JobName="extern", MaxRSS="0")
    return pd.concat([jobs.assign(MaxRSS=None), batch, extern]).sort_index(kind="stable")


def plain_table(count):
    random = np.random.default_rng(0)
    table = pd.DataFrame({f"x{i}": random.lognormal(3, 1, count).round(4) for i in range(5)})
    table["size"] = random.integers(10**9, size=count)
    table["site"] = pd.Series(random.integers(40, size=count)).astype(str) + ".example.org"
    table["kind"] = np.where(random.random(count) < 0.5, "reconstruction", "stripping")
    return table.assign(runtime=random.lognormal(8, 1, count))


def write(kind, count, folder):
    path = Path(folder) / f"{kind}-{count}.{kind if kind in ('csv', 'parquet') else 'psv'}"
    if path.exists():
        return path
    if kind in ("csv", "parquet"):
        write_table(plain_table(count), path)
        return path
    jobs = sacct_jobs(count)
    if kind == "steps":
        jobs = with_steps(jobs)
    elif kind == "narrow":
        jobs = jobs[["JobID", "User", "Elapsed", "State"]]
    else:
        jobs = jobs.drop(columns=["TotalCPU", "MaxRSS"])
    write_table(jobs, path)
    path.write_bytes(path.read_bytes().replace(b",", b"|"))
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reading")


def measure(benchmark, kind, count, folder):
    path = write(kind, count, folder)
    read = read_table if kind in ("csv", "parquet") else read_jobs
    assert len(best_of(benchmark, lambda: read(path), rounds=2)) == count
    command = [sys.executable, "-c", PEAK_MEMORY, write(kind, 100, folder), path]
    benchmark.extra_info.update(json.loads(subprocess.check_output(command)), rows=count)


@pytest.mark.parametrize("kind", FILES)
def test_kernreg(benchmark, kind, folder):
    measure(benchmark, kind, JOBS, folder)


def test_a_tenth(benchmark, folder):
    measure(benchmark, "steps", JOBS // 10, folder)


@pytest.mark.parametrize("kind", FILES)
def test_pandas(benchmark, kind, folder):
    path = write(kind, JOBS, folder)
    if kind == "parquet":
        best_of(benchmark, lambda: pd.read_parquet(path), rounds=2, warm=False)
    else:
        separator = "," if kind == "csv" else "|"
        best_of(benchmark, lambda: pd.read_csv(path, sep=separator), rounds=2, warm=False)


def table(results):
    rows = []
    for kind, what in FILES.items():
        ours, theirs = (results.seconds(f"test_{who}[{kind}]") for who in ("kernreg", "pandas"))
        memory = results.info(f"test_kernreg[{kind}]")
        sizes = (f"{memory[part] / 1e6:,.0f} MB" for part in ("peak", "table"))
        rows.append([what, duration(ours), duration(theirs), times(ours / theirs), *sizes])
    whole, tenth = results.info("test_kernreg[steps]"), results.info("test_a_tenth")
    growth = results.seconds("test_kernreg[steps]") / results.seconds("test_a_tenth")
    header = ["file", "kernreg", "pandas", "time against pandas", "peak memory", "the result"]
    return (
        f"Synthetic files of {whole['rows']:,} jobs. kernreg checks and converts "
        "every value and folds steps into jobs; `pandas.read_csv` leaves dates, durations and "
        "sizes as text. Peak memory is kernreg's, over the imports.\n\n"
        f"{markdown_table(header, rows)}\n\n"
        f"The export with steps takes {times(growth)} the time and "
        f"{times(whole['peak'] / tenth['peak'])} the memory of one a tenth its size."
    )
