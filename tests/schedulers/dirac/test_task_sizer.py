"""The plug-in's rules, without DIRAC."""

import copy

import pytest
from lhcb_productions import fitted, metadata, tasks

from kernreg import MLEEstimator, Policy
from kernreg.schedulers.dirac.sizing import TaskSizer

SIMULATION = {"JobType": "MCSimulation", "numberOfEvents": "500", "CPUTime": "1000000"}
RECONSTRUCTION = {"JobType": "DataReconstruction", "numberOfEvents": "-1", "CPUTime": "1000000"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("dirac") / "model")


def sized(model, production, some, *, memory=True, **options):
    log = []
    TaskSizer(model, memory=memory, log=log.append).size(production, some, **options)
    return list(some.values()), "\n".join(log)


def test_a_simulation_task(model):
    (task,), log = sized(model, SIMULATION, tasks(111, ""))
    assert 100_000 < task["CPUTime"] < 125_000
    assert task["MinRAM"] in (1792, 2048)
    assert not log
    assert "MinRAM" not in sized(model, SIMULATION, tasks(111, ""), memory=False)[0][0]


def test_a_job_that_fills_its_slot_asks_for_a_slot_of_25_events(model):
    elastic = SIMULATION | {"numberOfEvents": "-1", "maxNumberOfEvents": "2000"}
    assert 5000 < sized(model, elastic, tasks(111, ""))[0][0]["CPUTime"] < 6250


def test_input_files_give_the_events(model):
    some = tasks(222, "/lhcb/a", "LFN:/lhcb/a; /lhcb/b", ["/lhcb/a", "/lhcb/lost"])
    (one, two, lost), log = sized(model, RECONSTRUCTION, some, files=metadata)
    assert 100_000 < one["CPUTime"] < 125_000
    assert two["CPUTime"] == pytest.approx(2 * one["CPUTime"], abs=1)
    assert ("CPUTime" in lost, lost["MinRAM"]) == (False, one["MinRAM"])
    assert "such as 3: CPUTime is left as it was, because its events are unknown" in log


def test_in_bulk_all_tasks_get_a_key_or_none(model):
    some = tasks(222, "/lhcb/a", "/lhcb/lost")
    found, _ = sized(model, RECONSTRUCTION, copy.deepcopy(some), files=metadata, bulk=True)
    assert found[1]["CPUTime"] == 1_000_000 > found[0]["CPUTime"]
    found, _ = sized(model, {"JobType": "DataReconstruction"}, some, files=metadata, bulk=True)
    assert [("CPUTime" in task, "MinRAM" in task) for task in found] == [(False, True)] * 2


def test_bounds_and_the_productions_own_figures(model, tmp_path):
    long = SIMULATION | {"numberOfEvents": "4000", "MaxRAM": "1600"}
    (task,), log = sized(model, long, tasks(111, ""))
    assert (task["CPUTime"], task["MinRAM"]) == (500_000, 1600)
    assert "cut to its bound" in log
    wide = fitted(tmp_path / "wide", policy=Policy(max_cpu_work=2e6))
    (task,), _ = sized(wide, long | {"CPUTime": "700000", "MinRAM": "1000"}, tasks(111, ""))
    assert (task["CPUTime"], task["MinRAM"]) == (700_000, 1000)


def test_a_changed_file_is_reloaded_and_a_broken_one_changes_nothing(tmp_path):
    log = []
    sizer = TaskSizer(fitted(tmp_path / "model"), log=log.append)

    def cpu_time():
        sizer.size(SIMULATION, some := tasks(111, ""))
        return some[1].get("CPUTime")

    before = cpu_time()
    (tmp_path / "model").write_bytes(b"half a model")
    assert cpu_time() is None
    assert len(log) == 1
    fitted(tmp_path / "model", cost=400)
    assert cpu_time() == pytest.approx(2 * before, rel=0.05)


def down(lfns):
    raise TimeoutError("Bookkeeping does not answer")


@pytest.mark.parametrize(
    ("path", "production", "files", "reason"),
    [
        ("absent", SIMULATION, None, "FileNotFoundError"),
        ("mean", SIMULATION, None, "not a job model"),
        (None, {"JobType": "Merge"}, None, "has seen no Merge jobs"),
        (None, RECONSTRUCTION, down, "Bookkeeping does not answer"),
    ],
)
def test_a_failure_leaves_the_tasks_and_says_why(model, tmp_path, path, production, files, reason):
    MLEEstimator().fit(None, [1.0, 2.0]).save(tmp_path / "mean")
    found, log = sized(tmp_path / path if path else model, production, tasks(1, "/a"), files=files)
    assert found == list(tasks(1, "/a").values())
    assert reason in log


def test_one_bad_task_does_not_spoil_the_others(model):
    (good, bad), log = sized(model, SIMULATION, tasks(111, "") | {2: {}})
    assert ("CPUTime" in good, bad) == (True, {})
    assert "such as 2: left as it was: KeyError" in log
