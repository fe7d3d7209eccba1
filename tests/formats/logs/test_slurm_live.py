"""Exports of a live Slurm, whose jobs held known amounts of memory; see live/make-slurm.sh."""

from pathlib import Path

import pandas as pd
import pytest
from format_examples import MIB, fields, values

import kernreg
from kernreg import read_jobs
from kernreg.formats.logs.slurm.fields import FIELDS
from kernreg.jobs.schema import COLUMNS

pytestmark = pytest.mark.filterwarnings("error")

LIVE = Path(__file__).with_name("live")
# The MiB that each script holds on its fullest node, and in how many processes with srun's.
HELD = {
    "side_by_side": (4 * 60, 8),
    "in_turn": (60, 2),
    "batch_beside": (90 + 60, 3),
    "two_nodes": (100 + 20, 3),
    "skewed": (150 + 7, 9),
    "skewed_nodes": (150 + 2, 5),
    "uneven_nodes": (3 * 60, 4),
    "farm": (2 * 60, 6),
}
PROCESS_MIB = 11


@pytest.fixture(scope="module")
def jobs():
    return read_jobs(LIVE / "slurm-jobs.txt")


def job(jobs, name, *columns):
    (row,) = jobs.index[jobs.name == name]
    return fields(jobs, row, *columns)


def test_the_guide_recommends_the_fields_that_were_exported():
    guide = (LIVE.parents[3] / "docs" / "scheduler-logs.md").read_text()
    assert f"--format {','.join(FIELDS)} " in guide
    assert (LIVE / "slurm-jobs.txt").read_text().startswith("|".join(FIELDS) + "\n")


@pytest.mark.parametrize("name", HELD)
def test_the_fullest_node_had_what_the_script_held(jobs, name):
    held, processes = HELD[name]
    fullest, is_bound = job(jobs, name, "fullest_node_memory", "memory_is_bound")
    assert held <= fullest / MIB <= held + processes * PROCESS_MIB
    assert not is_bound


def test_kills_and_a_job_between_two_polls(jobs):
    for name in ("killed", "killed_step", "swallowed"):
        assert job(jobs, name, "state", "memory_is_bound") == ["out_of_memory", True]
    assert job(jobs, "unsampled", "state", "memory") == ["completed", None]


def test_each_job_is_one_row(jobs):
    assert jobs.job_id.is_unique
    for name in ("preempted", "node_failed"):
        assert job(jobs, name, "state", "runtime", "attempt") == ["completed", 12, 2]
    assert job(jobs, "resized", "runtime", "nodes") == [12, 2]
    assert job(jobs, "a|b", "state") == ["failed"]
    assert job(jobs, "None", "gpus") + job(jobs, "gpu", "gpus") == [0, 2]
    assert job(jobs, "lowered", "asked_time", "asked_memory") == [7200, 1000 * MIB]


def test_json_gives_the_same_jobs(jobs):
    names = jobs.columns.intersection(COLUMNS)
    text, json = (
        table[names].sort_values("job_id", ignore_index=True)
        for table in (jobs, read_jobs(LIVE / "slurm-jobs.json.gz"))
    )
    pd.testing.assert_frame_equal(json, text, atol=0.002)


def test_pending_jobs():
    text, json, default = (
        read_jobs(LIVE / f"slurm-queue{ending}").sort_values("job_id", ignore_index=True)
        for ending in (".txt", ".json.gz", "-default.txt")
    )
    for queue in (text, json, default):
        assert values(queue.job_id) == ["1", "2", "3_[1-3]", "4"]
        assert values(queue.name) == ["per_node", "per_cpu", "many", "running"]
        assert values(queue.state) == [*["pending"] * 3, "running"]
        assert fields(queue, 0, "user", "queue", "nodes") == ["root", "main", 2]
    for queue in (text, json):
        assert values(queue.requested_time) == [1200, 2700, 1200, 1200]
        assert fields(queue, 0, "cpus", "requested_memory") == [4, 2048 * MIB]
    assert (json.requested_memory[1], json.gpus[0]) == (2000 * MIB, 2)


def test_a_model_of_the_earlier_readings_knows_its_jobs():
    model = kernreg.load(LIVE / "largest-step.kr")
    for name, count in (("slurm-jobs.txt", 23), ("condor-history.json", 3)):
        seen = model.observe(read_jobs(LIVE / name)).last_observed_
        assert (seen.added, seen.replaced, seen.known + seen.corrected) == (0, 0, count)
