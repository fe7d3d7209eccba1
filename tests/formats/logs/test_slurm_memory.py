"""How steps add up, and which of Slurm's figures are no measurement."""

import itertools
import json

import pytest
from format_examples import GIB, MIB, SACCT_JOB, fields, values
from hypothesis import given, settings
from hypothesis import strategies as st

from kernreg import DataWarning, read_jobs

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("sacct") / "jobs.txt"

    def read(*lines):
        path.write_text("\n".join(lines) + "\n")
        return read_jobs(path)

    return read


def at(minute):
    return f"2026-01-01T{minute // 60:02}:{minute % 60:02}:00"


def is_bound(jobs):
    return values(jobs.get("memory_is_bound", [False] * len(jobs)))


SPANS = st.tuples(st.integers(0, 6), st.integers(1, 4), st.integers(20, 900))


@given(jobs=st.lists(st.lists(SPANS, max_size=5), min_size=3, max_size=8))
@settings(max_examples=8)
@pytest.mark.parametrize("known", ["Start|End", "Start|Elapsed", "End|Elapsed"])
def test_the_peak_is_the_greatest_sum_of_steps_at_one_time(read, known, jobs):
    def times(start, length):
        cells = {"Start": at(start), "End": at(start + length), "Elapsed": f"00:{length:02}:00"}
        return "|".join(cells[name] for name in known.split("|"))

    lines, peaks = [f"JobID|{known}|MaxRSS"], []
    for job, steps in enumerate(jobs):
        lines += [f"{job}{step}|{times(0, 10)}|{size}" for step, size in
                  (("", ""), (".batch", "100M"), (".extern", "1M"))]  # fmt: skip
        lines += [f"{job}.{n}|{times(*span)}|{size}M" for n, (*span, size) in enumerate(steps)]
        sums = (sum(s for a, n, s in steps if a <= minute < a + n) for minute in range(10))
        peaks.append((101 + max(sums)) * MIB)
    assert values(read(*lines).memory) == peaks


def test_a_second_of_overlap_is_no_overlap_and_a_running_step_goes_on(read):
    jobs = read(
        "JobID|Start|End|MaxRSS",
        *(f"1|{at(0)}|{at(9)}|", f"1.0|{at(0)}|{at(5)[:-1]}1|1G", f"1.1|{at(5)}|{at(9)}|2G"),
        *(f"2|{at(0)}|Unknown|", f"2.0|{at(0)}|Unknown|1G", f"2.1|{at(5)}|{at(9)}|2G"),
    )
    assert values(jobs.memory) == [2 * GIB, 3 * GIB]


def test_a_step_that_is_listed_twice_counts_once(read):
    rows = [f"1{step}|{at(0)}|{at(9)}|{size}" for step, size in
            (("", ""), (".0", "1G"), (".1", "2G"), (".batch", "4G"))]  # fmt: skip
    assert values(read("JobID|Start|End|MaxRSS", *sorted(rows * 2, key=len)).memory) == [7 * GIB]


def test_untimed_steps_that_must_have_overlapped_give_a_bound(read):
    rows = [("", ""), (".batch", "1G"), (".extern", "1M"), (".0", "2G"), (".1", "2G")]
    jobs = read("JobID|Elapsed|MaxRSS", *(f"1{step}|00:10:00|{size}" for step, size in rows))
    assert (values(jobs.memory), is_bound(jobs)) == ([3 * GIB], [True])


@pytest.mark.parametrize(
    ("header", "step", "expected"),
    [
        ("NTasks|MaxRSS|TRESUsageInTot", "64|8G|cpu=01:00:00,mem=10G", 10),
        ("NTasks|MaxRSS|TRESUsageInTot", "64|8G|cpu=01:00:00,vmem=90G", 512),
        ("NTasks|MaxRSS|TRESUsageInTot", "64|8G|cpu=01:00:00,mem=1+", 512),
        ("NTasks|MaxRSS|TRESUsageInTot", "|8G|mem=10G,vmem=90G", 10),
        ("NCPUS|MaxRSS|TRESUsageInTot", "64||mem=10G", 10),
        ("NCPUS|NTasks|TRESUsageInMax", "64|2|mem=8G", 16),
    ],
)
def test_a_step_is_the_sum_of_its_tasks(read, header, step, expected):
    jobs = read(f"JobID|Elapsed|State|{header}", "7|00:10:00|COMPLETED|||", f"7.0|00:10:00||{step}")
    assert values(jobs.memory) == [expected * GIB]


def test_without_the_number_of_tasks_the_missing_fields_are_named(read):
    rows = ["1|64|", "1.0|64|8G", "2|1|", "2.0|1|8G", "3|64|", "3.batch|64|8G"]
    with pytest.warns(DataWarning, match="of 1 job with .* TRESUsageInTot and NTasks"):
        jobs = read("JobID|AllocCPUS|MaxRSS", *rows)
    assert is_bound(jobs) == [True, False, False]


@pytest.mark.parametrize(
    ("steps", "whole", "fullest"),
    [
        (["batch|2|1|1|a|100|100", "0|4|2|4|[a-b]|10|40"], 140, 120),
        (["batch|3|1|1|a|100|100", "0|4|2|4|[a-b]|10|40"], 140, 130),
        (["batch|1|1|1|a|1|1", "0|4|2|4|[a-b]|10|40"], 41, 31),
        (["batch|2|1|1|a|1|1", "0|4|2|4|[a-b]|100|103"], 104, 104),
        ([f"{n}|1|1|1|{node}|50|50" for n, node in enumerate("abab")], 200, 100),
        ([f"{n}|1|1|1||50|50" for n in range(4)], 200, 200),
    ],
    ids=["even", "three first", "three second", "one large task", "a farm", "nodes unknown"],
)
def test_the_fullest_node(read, steps, whole, fullest):
    lines = ["JobID|AllocCPUS|NNodes|NTasks|NodeList|MaxRSS|TRESUsageInTot|Start|End"]
    lines.append(f"1|4|2||[a-b]|||{at(0)}|{at(9)}")
    for *step, task, total in (step.split("|") for step in steps):
        lines.append(f"1.{'|'.join(step)}|{task}G|mem={total}G|{at(0)}|{at(9)}")
    assert fields(read(*lines), 0, "memory", "fullest_node_memory") == [whole * GIB, fullest * GIB]


def test_an_estimate_above_a_limit_that_sufficed_is_a_bound(read):
    jobs = read(
        "JobID|State|AllocCPUS|NNodes|NTasks|ReqMem|MaxRSS",
        *("1|COMPLETED|64|1||16G|", "1.0|COMPLETED|64|1|64||8G"),
        *("2|COMPLETED|64|2||32G|", "2.0|COMPLETED|64|2|64||8G"),
        *("3|COMPLETED|1|1||4G|", "3.0|COMPLETED|1|1|1||8G"),  # a site that enforces nothing
    )
    assert is_bound(jobs) == [True, True, False]
    assert values(jobs.fullest_node_memory)[1] == 16 * GIB


@pytest.mark.parametrize(
    ("seconds", "step_seconds", "batch", "step", "memory", "bound"),
    [
        (3, 3, 3, 3, None, False),
        (30, 30, 3, 3, None, False),
        (59, 59, 3, 3, 6, False),
        (3, 3, 3, 65, 68, False),
        (59, 1, 500, 3, 503, False),
        (50, 29, 3, 3, None, False),
        (50, 29, 40, 3, 43, True),
    ],
)
def test_what_ends_before_a_poll_is_not_measured(
    read, seconds, step_seconds, batch, step, memory, bound
):
    jobs = read(
        "JobID|State|ElapsedRaw|MaxRSS",
        *(
            f"1|COMPLETED|{seconds}|",
            f"1.batch||{seconds}|{batch}M",
            f"1.0||{step_seconds}|{step}M",
        ),
    )
    assert (values(jobs.memory / MIB), is_bound(jobs)) == ([memory], [bound])


def test_memory_at_the_limit_may_be_page_cache(read):
    sizes = ["4194304K", "4000M", "3G", "5G"]
    rows = ((f"{n}|COMPLETED|4G|", f"{n}.batch|COMPLETED||{size}") for n, size in enumerate(sizes))
    jobs = read("JobID|State|ReqMem|MaxRSS", *itertools.chain(*rows))
    assert is_bound(jobs) == [True, True, False, False]
    assert set(jobs.state) == {"completed"}


@pytest.mark.parametrize(
    ("job", "step", "size", "state", "bound"),
    [
        ("COMPLETED", "OUT_OF_MEMORY", 3, "out_of_memory", True),
        ("COMPLETED", "CANCELLED by 0", 120, "out_of_memory", True),
        ("COMPLETED", "CANCELLED", 40, "completed", False),
        ("FAILED", "CANCELLED by 0", 120, "out_of_memory", True),
        ("FAILED", "CANCELLED by 0", 90, "out_of_memory", True),
        ("FAILED", "CANCELLED by 0", 40, "failed", False),
        ("FAILED", "FAILED", 120, "failed", False),
        ("TIMEOUT", "CANCELLED", 120, "timeout", False),
        ("TIMEOUT", "OUT_OF_MEMORY", 40, "timeout", True),
        ("CANCELLED by 1000", "CANCELLED", 120, "cancelled", False),
    ],
)
def test_kills_that_the_state_hides(read, job, step, size, state, bound):
    jobs = read(
        "JobID|State|ReqMem|MaxRSS", f"1|{job}|100M|", "1.batch|||20M", f"1.0|{step}||{size}M"
    )
    assert (values(jobs.state), is_bound(jobs)) == ([state], [bound])


def test_a_kill_on_one_of_several_nodes(read):
    jobs = read(
        "JobID|State|AllocCPUS|NNodes|NTasks|ReqMem|MaxRSS",
        *("1|FAILED|4|4||400M|", "1.batch|CANCELLED|1|1|1||120M"),
    )
    assert values(jobs.state) == ["out_of_memory"]


@pytest.mark.parametrize(
    "ids", [("batch", 0), ("43.batch", "43.0"), ({"step_id": "batch"}, {"step_id": "0"})]
)
def test_json_names_the_batch_step_in_several_ways(saved, ids):
    steps = [step | {"step": {"id": id}} for step, id in zip(SACCT_JOB["steps"], ids, strict=True)]
    jobs = read_jobs(saved(json.dumps({"jobs": [SACCT_JOB | {"steps": steps}]})))
    assert values(jobs.memory) == [7 * MIB]
