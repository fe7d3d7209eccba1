"""Benchmarks as Snakemake itself wrote them, and the further fields of Nextflow's traces."""

from pathlib import Path

import pandas as pd
import pytest
from format_examples import SNAKEMAKE, fields, values

from kernreg import DataWarning, read_jobs

pytestmark = pytest.mark.filterwarnings("error")

MIB = 2**20
REAL = Path(__file__).with_name("snakemake")
EXTENDED = "s,h:m:s,max_rss,cpu_time,jobid,rule_name,threads\n100.5,0:01:40,50.00,99.0,0,fold,1\n"


def test_real_extended_benchmarks():
    jobs = read_jobs(REAL / "extended").set_index("job_id")
    assert sorted(jobs.name) == ["fetch", "fetch", "fold", "fold", "index", "index"]
    fold, index = jobs.loc["B.fold.benchmark.txt"], jobs.loc["index.jsonl"].iloc[0]
    assert (fold.runtime, fold.memory, fold.file_size) == (2.48, 70.92 * MIB, 3 * MIB)
    assert (fold.requested_memory, fold.requested_time, fold.cpus) == (1e9, 3600, 2)
    assert (index.file_size, index.requested_memory) == (4 * MIB, 5e8)
    assert (index.gpus, index.queue) == (1, "short")


def test_a_job_shorter_than_the_sampling_gives_only_a_bound():
    jobs = read_jobs(REAL / "extended").set_index("job_id")
    assert list(jobs.index[jobs.memory_is_bound]) == ["B.fetch.benchmark.txt"]
    assert pd.isna(jobs.memory["A.fetch.benchmark.txt"])


def test_real_plain_benchmarks_are_named_by_their_paths():
    jobs = read_jobs(REAL / "plain")
    assert sorted(jobs.name) == ["fetch", "fetch", "fold", "fold", "index", "index"]
    files = sorted((REAL / "plain").iterdir(), key=lambda path: (len(path.name), path))
    pd.testing.assert_frame_equal(read_jobs(files), jobs)


@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize("format", [None, "snakemake"])
def test_an_extended_benchmark_is_not_sacct(saved, separator, format):
    path = saved(EXTENDED.replace(",", separator), "benchmarks/a.tsv")
    for jobs in (read_jobs(path, format), read_jobs(path.parent, format)):
        assert fields(jobs, 0, "name", "runtime", "memory") == ["fold", 100.5, 52_428_800]


def test_a_named_format_is_obeyed_in_a_folder(saved):
    folder = saved("s\tcpu_time\n5\t4\n", "benchmarks/align/A.tsv").parent.parent
    saved("s\tcpu_time\n7\t4\n", "benchmarks/call/A.tsv")
    jobs = read_jobs(folder, "snakemake")
    assert (values(jobs.name), values(jobs.runtime)) == (["align", "call"], [5, 7])


def test_repeats_and_long_runs(saved):
    jobs = read_jobs(saved(SNAKEMAKE, "align.a.tsv"))
    assert values(jobs.name) == ["align", "align"]
    assert values(jobs.runtime) == [93784.5, 0.5]
    assert values(jobs.memory) == [100.25 * MIB, None]


def test_other_files_in_the_folder_are_counted(saved):
    saved("s\th:m:s\tmax_rss\trule_name\nNA\t0:01:00\t1\tcall\n", "benchmarks/z/b.txt")
    with pytest.warns(DataWarning, match="skipped 1 file with no benchmark"):
        jobs = read_jobs(saved("notes", "benchmarks/README").parent)
    assert fields(jobs, 0, "job_id", "name", "runtime") == ["z/b.txt", "call", 60]


def rules_of(saved, pattern, samples):
    for rule in ("bwa_mem", "index"):
        for sample in samples:
            path = saved("s\th:m:s\n5\t0:00:05\n", "work/" + pattern.format(rule, sample))
    return set(read_jobs(next(p for p in path.parents if p.name == "work")).name)


@pytest.mark.parametrize(
    "pattern",
    ["{1}.{0}.benchmark.txt", "{0}.{1}.tsv", "{0}/{1}.tsv", "{1}/{0}.tsv", "bench/{0}/{1}"],
)
@pytest.mark.parametrize("samples", [("A", "B"), ("sample1", "SRR02")])
def test_rules_from_clear_paths(saved, pattern, samples):
    assert rules_of(saved, pattern, samples) == {"bwa_mem", "index"}


@pytest.mark.parametrize(
    ("pattern", "samples"),
    [("{0}_{1}.txt", "AB"), ("{1}-{0}.txt", "AB"), ("{1}.{0}.benchmark.txt", ("liver", "lung"))],
)
def test_rules_from_doubtful_paths_are_said_to_be_guessed(saved, pattern, samples):
    with pytest.warns(DataWarning, match="guessed from the paths"):
        assert rules_of(saved, pattern, samples) == {"bwa_mem", "index"}


def test_a_traces_input_size_attempt_and_adapted_memory(saved):
    jobs = read_jobs(
        saved(
            "task_id,process,realtime,input_size,attempt,memory,memory_adapted\n"
            "1,a,5,4338,1,2 GB,-\n2,a,5,1 GB,2,2 GB,1073741824\n"
        )
    )
    assert (values(jobs.file_size), values(jobs.attempt)) == ([4338, 2**30], [1, 2])
    assert values(jobs.requested_memory) == [2**31, 2**30]
    assert values(jobs.asked_memory) == [None, 2**31]
