"""Placement on the Lotaru traces: plans made from predictions, run with the measured times."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, duration, markdown_table
from kernreg import KernelRegressor
from kernreg.machines.scheduling import schedule

TASK = ["Workflow", "Task", "TaskInputSize", "WorkflowInputSize"]
WORKFLOWS = ("atacseq", "bacass", "chipseq", "eager", "methylseq")
EVERYTHING, WITH_A_CHOICE = "all tasks", "tasks with a choice"
BATCHES = (EVERYTHING, WITH_A_CHOICE, *WORKFLOWS)


@pytest.fixture(scope="module")
def runs():
    """The test table, with an estimate from a model of the training table."""
    if "KERNREG_DATA" not in os.environ:
        pytest.skip("KERNREG_DATA does not name a folder of public job data")
    tables = Path(os.environ["KERNREG_DATA"]) / "tables"
    train, test = (pd.read_csv(tables / f"lotaru-{part}.csv") for part in ("train", "test"))
    features = ["Machine", *TASK]
    model = KernelRegressor(random_state=0).fit(train[features], train["runtime"])
    return test.assign(estimate=model.predict(test[features]))


def by_task_and_machine(runs, batch):
    """Measured and estimated seconds; inf on a machine where the task was not measured."""
    if batch == WITH_A_CHOICE:
        runs = runs[runs.duplicated(TASK, keep=False)]
    elif batch != EVERYTHING:
        runs = runs[runs["Workflow"] == batch]
    wide = runs.pivot(index=TASK, columns="Machine").fillna(np.inf)
    return wide["runtime"].to_numpy(), wide["estimate"].to_numpy()


def plan(times):
    tasks, machines = times.shape
    one_slot = np.ones(machines, dtype=np.intp)
    return schedule(times, one_slot, np.zeros(tasks), np.full(machines, np.inf))


def round_robin(allowed, order):
    """Deal the tasks out in turn, passing over machines that a task cannot use."""
    chosen = np.empty(len(allowed), dtype=np.intp)
    machine = -1
    for task in order:
        machine = (machine + 1) % allowed.shape[1]
        while not allowed[task, machine]:
            machine = (machine + 1) % allowed.shape[1]
        chosen[task] = machine
    return chosen


def true_makespan(measured, chosen):
    return np.bincount(chosen, measured[np.arange(len(chosen)), chosen]).max()


@pytest.mark.parametrize("batch", BATCHES)
def test_placement(benchmark, runs, batch):
    measured, estimated = by_task_and_machine(runs, batch)
    ours = best_of(benchmark, lambda: plan(estimated), rounds=1, warm=False)
    generator = np.random.default_rng(0)
    dealt = [
        round_robin(np.isfinite(measured), generator.permutation(len(measured))) for _ in range(21)
    ]
    benchmark.extra_info.update(
        tasks=len(measured),
        without_choice=float((np.isfinite(measured).sum(axis=1) == 1).mean()),
        predicted=ours.makespan,
        ours=true_makespan(measured, ours.machine),
        informed=plan(measured).makespan,
        round_robin=np.median([true_makespan(measured, chosen) for chosen in dealt]),
    )


def table(results):
    rows = []
    for batch in BATCHES:
        info = results.info(f"test_placement[{batch}]")
        makespans = (info[key] for key in ("predicted", "ours", "informed", "round_robin"))
        rows.append(
            [
                batch,
                f"{info['tasks']:,}",
                *(f"{seconds:,.0f} s" for seconds in makespans),
                f"{info['ours'] / info['informed'] - 1:+.1%}",
                f"{info['ours'] / info['round_robin'] - 1:+.1%}",
            ]
        )
    everything = f"test_placement[{EVERYTHING}]"
    header = ["batch", "tasks", "predicted", "true makespan", "given true times", "round-robin"]
    return (
        "The test table of the Lotaru traces (Bader et al.): seven machines of one slot each, and "
        "`KernelRegressor()` fitted on the training table. A task may go only to the machines on "
        f"which it was measured, which leaves {results.info(everything)['without_choice']:.0%} of "
        "them no choice; the second row drops those. Round-robin is the median of 21 random "
        f"orders. Planning all tasks takes {duration(results.seconds(everything))}.\n\n"
        + markdown_table([*header, "against true times", "against round-robin"], rows)
    )
