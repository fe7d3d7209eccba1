"""What the limits do to a simulated queue."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, markdown_table
from kernreg import read_jobs, replay
from kernreg.jobs.evaluation.queue import Workload

# The plan was chosen on the first four. LPC-EGEE has only serial jobs and the LLNL logs no
# waiting, so backfilling changes nothing there.
CHOSEN_ON = ["CEA-Curie", "CTC-SP2", "HPC2N", "KTH-SP2"]
HELD_OUT = ["SDSC-DS", "SDSC-SP2", "alcf-mira"]
SMALL_STEPS = 60.0 * np.array([1, 5, 15, 30, 60, 120, 300, 600, 1200, 3000, 6000])
MIRA_CORES = 786_432
POINTS = {
    "users' own limits": lambda run, jobs: jobs.limit,
    "request": lambda run, jobs: run.request[jobs.rows],
    "estimate": lambda run, jobs: run.estimate[jobs.rows],
    "estimate / 4": lambda run, jobs: run.estimate[jobs.rows] / 4,
    "harmonic mean": lambda run, jobs: 2 * run.plan[jobs.rows],
    "**half of it: the plan**": lambda run, jobs: run.plan[jobs.rows],
    "a quarter of it": lambda run, jobs: run.plan[jobs.rows] / 2,
    "true run times": lambda run, jobs: jobs.runtime,
}


@cache
def load(folder, name):
    path = next(folder.glob(f"*logs/{name}*"))
    if name != "alcf-mira":
        return read_jobs(path)
    table = pd.read_csv(path)
    names = {"submit_time": "submit", "run_time": "runtime", "wall_time": "requested_time"}
    jobs = table[["user", "project", "cpu_num", *names]]
    jobs = jobs.rename(columns=names | {"project": "group", "cpu_num": "cpus"})
    jobs = jobs.assign(start=jobs["submit"] + table["wait_time"])
    return jobs.assign(end=jobs["start"] + jobs["runtime"])


@pytest.mark.parametrize("name", CHOSEN_ON + HELD_OUT)
def test_queue(benchmark, real_data, name):
    jobs, size = load(real_data, name), MIRA_CORES if name == "alcf-mira" else None
    result = best_of(benchmark, lambda: replay(jobs, queue=True, processors=size), 1, warm=False)
    workload, run = Workload.of(result.jobs, size), result.methods["history"]

    def slowdown(limits):
        return workload.simulate(limits, "shortest_first", SMALL_STEPS, 1)["slowdown"]

    rival = slowdown(workload.last_two)
    points = {label: slowdown(point(run, workload)) / rival for label, point in POINTS.items()}
    benchmark.extra_info.update(result.queue.to_dict(), points=points)


def table(results):
    parts = [_points(results), _waiting(results)]
    return "\n\n".join(part for pair in parts for part in pair)


def _mean(ratios):
    return np.exp(np.log(ratios).mean(axis=0))


def _points(results):
    rows = []
    for label in POINTS:
        ratios = [results.info(f"test_queue[{n}]")["points"][label] for n in CHOSEN_ON + HELD_OUT]
        means = _mean(ratios[:4]), _mean(ratios[4:]), _mean(ratios)
        rows.append([label, *(f"{ratio:.2f}" for ratio in means)])
    return (
        "Which point to plan with: mean bounded slowdown over that of the user's last two jobs, "
        "backfilling shortest first, with limits raised by 1, 5, 15, 30, 60 minutes and so on. The "
        "harmonic mean was chosen on the first four logs below. Halving it helps there too, but "
        "was adopted with the other three in view. The means are geometric. A single run is "
        "chaotic, so only the means tell. The constants were tuned with these logs in view.",
        markdown_table(["", "first four", "other three", "all"], rows),
    )


def _waiting(results):
    rows = []
    for order in ("in_order", "shortest_first"):
        figures, lines = [], []
        for name in CHOSEN_ON + HELD_OUT:
            s = results.info(f"test_queue[{name}]")["scores"][order]
            pairs = [("wait", "users"), ("wide_wait", "users"), ("slowdown", "users")]
            pairs += [("wait", "last_two"), ("slowdown", "last_two")]
            figures.append([s["plan"][key] / s[rival][key] for key, rival in pairs])
            lines.append([name, f"{s['users']['wait'] / 3600:.2f} h", *figures[-1]])
        lines.append(["**all seven**", "", *_mean(figures)])
        rows += [
            [order.replace("_", " "), name, wait, *(f"{ratio:.2f}" for ratio in ratios)]
            for name, wait, *ratios in lines[0 if order == "in_order" else -1 :]
        ]
    header = ["backfilling", "log", "users' wait", "wait / users'", "widest 2% / users'"]
    return (
        "What `replay --queue` reports for the plan, under the default policy's large steps, which "
        "the last-two rule gets too. Slurm backfills in order. The widest jobs pay for the gain.",
        markdown_table(
            [*header, "slowdown / users'", "wait / last two's", "slowdown / last two's"], rows
        ),
    )
