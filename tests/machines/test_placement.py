import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from kernreg import DataWarning, InputError, JobPredictor, KernelRegressor, LinearEstimator, place


class WorkOverSpeed:
    feature_names_in_ = ("work", "speed")

    def predict(self, pairs):
        return (pairs["work"] / pairs["speed"]).to_numpy()


TASKS = pd.DataFrame({"task": ["a", "b", "c"], "work": [40.0, 20.0, 30.0]}, index=[7, 7, 1])
MACHINES = pd.DataFrame({"Machine": ["slow", "fast"], "Speed": [1.0, 2.0]})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
def test_the_plan_is_in_the_tasks_order(frame):
    plan = place(WorkOverSpeed(), frame(TASKS), frame(MACHINES))
    assert plan.makespan == 30
    assert plan.assignments.to_dict("list") == {
        "task": ["a", "b", "c"],
        "machine": ["fast", "fast", "slow"],
        "slot": [1, 1, 1],
        "start": [0, 20, 0],
        "end": [20, 30, 30],
        "estimate": [20, 10, 30],
    }


def test_slots_run_side_by_side_unless_memory_forbids():
    machines = MACHINES.assign(slots=[0, 3], memory=["64G", "8G"])
    assert place(WorkOverSpeed(), TASKS, machines).makespan == 20
    assert place(WorkOverSpeed(), TASKS.assign(memory="4G"), machines).makespan == 25
    assert place(WorkOverSpeed(), TASKS.assign(memory=5 << 30), machines).makespan == 45
    assert list(machines["memory"]) == ["64G", "8G"]


def test_a_large_task_goes_to_the_machine_that_holds_it():
    tasks = TASKS.assign(requested_memory=["32G", "1G", "1G"])
    plan = place(WorkOverSpeed(), tasks, MACHINES.assign(free_memory=["64G", "8G"]))
    assert list(plan.assignments["machine"]) == ["slow", "fast", "fast"]


def test_machines_of_one_type_are_told_apart():
    plan = place(WorkOverSpeed(), TASKS, MACHINES.iloc[[1, 1, 1]])
    assert sorted(plan.assignments["machine"]) == ["fast #1", "fast #2", "fast #3"]


def test_no_tasks_take_no_time():
    plan = place(WorkOverSpeed(), TASKS[:0], MACHINES)
    assert (plan.makespan, len(plan.assignments)) == (0, 0)


@pytest.mark.parametrize(
    ("tasks", "machines", "message"),
    [
        (TASKS, MACHINES[:0], "no rows"),
        (TASKS, MACHINES[["Machine"]], "feature 'speed'"),
        (TASKS, MACHINES.assign(slots=[1, 1.5]), "row 2, column 'slots'"),
        (TASKS, MACHINES.assign(slots=0), "no machine has a slot"),
        (TASKS.assign(memory="lots"), MACHINES, "tasks, row 1, column 'memory'"),
        (TASKS.assign(memory="9G"), MACHINES.assign(memory="8G"), "'a'.* 9 GiB .* 8 GiB"),
        (TASKS.assign(work=[1, np.nan, 1]), MACHINES, "no run time for task 'b'"),
        (TASKS.to_numpy(), MACHINES, "pandas or polars"),
    ],
)
def test_bad_input_is_named(tasks, machines, message):
    with pytest.raises(InputError, match=message):
        place(WorkOverSpeed(), tasks, machines)


@pytest.mark.parametrize(
    ("tasks", "machines", "message"),
    [
        (TASKS.assign(speed=9.0), MACHINES, "both tables"),
        (TASKS.assign(speed=9.0), MACHINES[["Machine"]], "equally fast"),
        (TASKS.assign(memory="1G"), MACHINES, "machines state no memory"),
        (TASKS.assign(memory=["1G", None, None]), MACHINES.assign(memory="2G"), "2 tasks state"),
        (TASKS.assign(work=-1.0), MACHINES, "negative"),
    ],
)
def test_assumptions_are_stated(tasks, machines, message):
    with pytest.warns(DataWarning, match=message):
        place(WorkOverSpeed(), tasks, machines)


def test_a_machine_that_the_model_has_not_seen_is_named():
    model = KernelRegressor(bandwidth=0.1, weights=[1]).fit(MACHINES[["Machine"]], [20, 10])
    with pytest.warns(DataWarning, match="no Machine 'fats'"):
        place(model, TASKS, pd.DataFrame({"machine": ["slow", "fats"]}))


def test_a_job_predictor_supplies_time_and_memory():
    history = [
        {"job_id": n, "user": "ada", "submit": n * 1000, "runtime": 100, "memory": 3 << 30}
        for n in range(200)
    ]
    predictor = JobPredictor().observe(history)
    tasks = pd.DataFrame({"user": ["ada", "ada"]})
    plan = place(predictor, tasks, pd.DataFrame({"slots": [2], "memory": ["5G"]}))
    assert plan.makespan == pytest.approx(200, rel=0.05)


def test_the_command_prints_the_plan(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = pd.DataFrame({"size": [10, 20, 10, 20, 40], "load": [0, 0, 2, 2, 1]})
    LinearEstimator(threshold=0).fit(runs, 10 * runs["size"] + 25 * runs["load"]).save("model")
    (tmp_path / "tasks.csv").write_text("Task;Size;Memory\n007;30;1G\nsmall;10;1G\n")
    (tmp_path / "machines.csv").write_text("host,load,memory\nidle,0,2G\nbusy,2,2G\n")
    arguments = ("place", "model", "tasks.csv", "machines.csv")

    shown = run_cli(*arguments).stdout.splitlines()
    assert shown[1].split() == ["busy", "1", "0", "150", "2", "small"]
    assert shown[-1] == "Predicted makespan: 300 s (5m 00s)"

    plan = json.loads(run_cli(*arguments, "--json", "-o", "plan.csv").stdout)
    assert plan["makespan"] == pytest.approx(300)
    assert [(a["task"], a["machine"]) for a in plan["assignments"]] == [
        ("007", "idle"),
        ("small", "busy"),
    ]
    assert list(pd.read_csv("plan.csv")["machine"]) == ["idle", "busy"]


def test_a_model_for_each_machine_can_place(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = [f"{host},{seconds}" for host, seconds in (("01", 50), ("02", 10)) for _ in range(40)]
    (tmp_path / "runs.csv").write_text("\n".join(["node,seconds", *runs]))
    (tmp_path / "tasks.csv").write_text("task\na\nb\n")
    (tmp_path / "machines.csv").write_text("Node,host\n01,slow\n02,fast\n")
    run_cli("fit", "runs.csv", "--target=seconds", "--by=node", "--method=mle", "-o", "model")
    plan = json.loads(run_cli("place", "model", "tasks.csv", "machines.csv", "--json").stdout)
    assert plan["makespan"] == pytest.approx(20)
    assert {task["machine"] for task in plan["assignments"]} == {"fast"}


@pytest.mark.parametrize("header", ["Memory (GB)", "memory_gb", "memory [GiB]"])
def test_a_header_can_give_the_unit_of_memory(header):
    machines = MACHINES.assign(slots=[0, 3], free_memory_mb=8192)
    assert place(WorkOverSpeed(), TASKS.assign(**{header: 4}), machines).makespan == 25
    assert place(WorkOverSpeed(), TASKS.assign(**{header: 4.5}), machines).makespan == 45
