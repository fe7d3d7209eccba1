"""How standing advice fares in the month after it was given, on the jobs that it lowers."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, markdown_table
from kernreg import JobPredictor, read_jobs, usage
from kernreg.jobs.resources import RESOURCES

LOGS = [
    "CEA-Curie",
    "CTC-SP2",
    "HPC2N",
    "KTH-SP2",
    "LLNL-Thunder",
    "SDSC-DS",
    "SDSC-SP2",
    "iu-mason",
]
HELD_OUT = ["LLNL-Atlas"]
CASES = [*((name, "runtime") for name in LOGS + HELD_OUT), ("HPC2N", "memory")]
CUTS = [0.3, 0.5, 0.7, 0.9]


@pytest.mark.parametrize(("name", "target"), CASES)
def test_advice(benchmark, real_data, name, target):
    resource, jobs = RESOURCES[target], read_jobs(next(real_data.glob(f"*logs/{name}*")))
    jobs = jobs[(jobs[target] > 0) & (jobs[resource.limit] > 0)]
    jobs = jobs.assign(**{resource.asked: jobs[resource.limit]})

    def follow():
        model, later = JobPredictor(targets=[target]), {"list": [], "usage": []}
        for cut in jobs["submit"].quantile(CUTS):
            month = jobs[jobs["submit"].between(cut, cut + pd.Timedelta(days=30))]
            listed = model.observe(jobs, now=cut).standing_requests()
            listed = listed[listed[f"{target}_request"] < listed[resource.limit]]
            listed = listed[["user", "name"]].assign(advice=listed[f"{target}_request"])
            advice = usage(jobs, until=cut).advice
            scripts = advice[["user", "name", "cpus", resource.asked]]
            scripts = scripts.assign(advice=advice[f"suggested_{resource.word}"])
            later["list"].append(month.merge(listed, "left"))
            later["usage"].append(month.merge(scripts, "left"))
        return {kind: score(pd.concat(months), resource) for kind, months in later.items()}

    benchmark.extra_info.update(best_of(benchmark, follow, rounds=1, warm=False))


def score(jobs, resource):
    lowered = jobs[jobs["advice"] < jobs[resource.limit]]
    killed, work = lowered[resource.name] > lowered["advice"], lowered["runtime"] * lowered["cpus"]
    if lowered.empty:
        return ["0", "", ""]
    return [f"{len(lowered):,}", f"{killed.mean():.1%}", f"{np.average(killed, weights=work):.1%}"]


def table(results):
    found = {case: results.info(f"test_advice[{'-'.join(case)}]") for case in CASES}
    names = {(name, target): name + ", memory" * (target == "memory") for name, target in CASES}
    rows = [[names[case], *of["list"], *of["usage"]] for case, of in found.items()]
    header = [
        "log",
        "list: jobs lowered",
        "killed",
        "core-hours",
        "`usage`: lowered",
        "killed",
        "core-hours",
    ]
    return (
        "`request --by user,name` and `usage` at four dates, followed for 30 days. Kills are "
        f"shares of the lowered jobs. Only {HELD_OUT[0]} had no part in the rule.\n\n"
        + markdown_table(header, rows)
    )
