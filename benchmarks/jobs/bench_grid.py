"""How requests, slots and forecasts fare on synthetic grids, and on real ATLAS and CMS jobs."""

import lightgbm
import numpy as np
import pandas as pd
import pytest

import kernreg
from benchmarks.harness import best_of, markdown_table
from benchmarks.jobs import grids

# The model was developed on the seeds 0 and 1.
JOBS, SEEDS, DAYS = 150_000, (11, 12, 13), (15, 27)
SCOUTS, BLOCK = 10, 100
CMS_BLOCK, CMS_RISKS, KNOWN_GROUP = 500, {"runtime": 0.05, "memory": 0.01}, 20
TARGETS = {"time_per_event": "time per event", "runtime": "run time", "memory": "memory"}


def grid_scores(name):
    shares, slots, errors, productions, totals = [], [], [], [], []
    for seed in SEEDS:
        jobs = grids.GRIDS[name](JOBS, seed)
        for day in DAYS:
            model, past, later = grids.fitted(jobs, day)
            views = grids.AT_SUBMISSION, grids.AT_SUBMISSION + grids.NODE
            shares.append([grids.exceeded(model, later, columns) for columns in views])
            slots.append(grids.slots(model, past, later))
            errors += grids.new_production_errors(model, past, later)
            *each, whole = grids.covered(model, later)
            productions += each
            totals.append(whole)

    def spread(values, worst=max):
        return f"{np.mean(values):.1%} ({worst(values):.1%})"

    scores = {
        f"{words} exceeded, node {view}": spread([share[i][target] for share in shares])
        for i, view in enumerate(("unknown", "known"))
        for target, words in TARGETS.items()
    }
    overrun, filled, rule_overrun, rule_filled = np.transpose(slots)
    return scores | {
        "new productions of a known event type, median miss": f"{np.median(errors):.2f}x",
        "slots overrun": spread(overrun),
        "slots overrun by the 0.75 rule": spread(rule_overrun),
        "slots filled with finished work": spread(filled, min),
        "slots filled by the 0.75 rule": spread(rule_filled, min),
        "90% interval holds a production's CPU work": f"{np.mean(productions, 0)[0]:.0%}",
        "the same for its core-hours": f"{np.mean(productions, 0)[1]:.0%}",
        "the same for both totals of all jobs": f"{np.sum(totals)} of {np.size(totals)}",
    }


def atlas_scores(path):
    jobs = kernreg.read_jobs(path).drop(columns=["requested_time", "requested_memory"])
    jobs = jobs.iloc[np.argsort(jobs["job_id"].astype("int64"))].reset_index(drop=True)
    kinds = jobs.groupby(["production", "cpus"])
    is_scout = kinds.cumcount() < SCOUTS
    scouts, later = jobs[is_scout].groupby(["production", "cpus"]), jobs[~is_scout]
    of_later = pd.MultiIndex.from_frame(later[["production", "cpus"]])
    requests = {
        "the scouts' rule": {
            "time_per_event": 1.5 * scouts["time_per_event"].quantile(0.95)[of_later].to_numpy(),
            "memory": scouts["memory"].quantile(0.75)[of_later].to_numpy(),
        }
    }
    targets = ("time_per_event", "memory")
    answers = []
    for _, kind in later.groupby(["production", "cpus"]):
        known = jobs[is_scout & (jobs.index < kind.index[0])]
        model = kernreg.JobPredictor("linear").observe(known)
        answers.append(model.predict(kind.drop(columns=grids.NODE)))
    answers = pd.concat(answers).loc[later.index]
    requests["kernreg, from the scouts alone"] = {t: answers[f"{t}_request"] for t in targets}
    for name, options in {
        f"kernreg, learning every {BLOCK} jobs": {"every": BLOCK},
        "the same, knowing the site": {"every": BLOCK, "node_columns": True},
        "kernreg, learning from each job": {},
    }.items():
        replays = {t: kernreg.replay(jobs, t, "linear", **options) for t in targets}
        requests[name] = {t: r.predictions["request"][~is_scout] for t, r in replays.items()}
    # The first block of a replay has no history.
    scored, rows = later.index >= BLOCK, []
    for name, by_target in requests.items():
        rows.append([name])
        for target, weight in zip(targets, (later["events"], 1), strict=True):
            asked, used = ((x * weight)[scored] for x in (by_target[target], later[target]))
            rows[-1] += [f"{np.mean(used > asked):.1%}", f"{np.median(asked / used):.2f}"]
    return {"jobs": int(scored.sum()), "rows": rows}


def cms_scores(path):
    names = {"category": "production", "wall_time": "runtime", "cores": "cpus"}
    jobs = pd.read_csv(path).rename(columns=names)
    jobs = jobs.assign(memory=jobs["memory"] * 1e6).filter(["production", "cpus", *CMS_RISKS])
    X = jobs[["production", "cpus"]].astype({"production": "category"})
    model, blocks = kernreg.JobPredictor(), []
    for first in range(CMS_BLOCK, len(jobs), CMS_BLOCK):
        past, new = jobs[:first], jobs[first : first + CMS_BLOCK]
        ours = model.observe(past[-CMS_BLOCK:]).predict(new[X.columns])
        groups, asked = past.groupby("production"), {}
        for target, risk in CMS_RISKS.items():
            peer = lightgbm.LGBMRegressor(objective="quantile", alpha=1 - risk, verbose=-1)
            asked["kernreg", target] = ours[f"{target}_request"]
            asked["the group-by", target] = new["production"].map(groups[target].quantile(1 - risk))
            asked["LightGBM", target] = peer.fit(X[:first], past[target]).predict(X.loc[new.index])
        known = new["production"].map(groups.size()) >= KNOWN_GROUP
        blocks.append(pd.DataFrame(asked, new.index)[known])
    asked = pd.concat(blocks)
    used, rows = jobs.loc[asked.index], []
    work = used["runtime"] * used["cpus"]
    for name in asked.columns.unique(0):
        over = {target: used[target] > asked[name, target] for target in CMS_RISKS}
        shares = over["runtime"].mean(), np.average(over["runtime"], weights=work)
        time, memory = (f"{asked[name, t].sum() / used[t].sum():.2f}" for t in CMS_RISKS)
        rows.append(
            [name, *(f"{s:.1%}" for s in shares), time, f"{over['memory'].mean():.1%}", memory]
        )
    return {"jobs": len(asked), "rows": rows}


@pytest.mark.parametrize("name", grids.GRIDS)
def test_grid(benchmark, name):
    benchmark.extra_info.update(best_of(benchmark, lambda: grid_scores(name), 1, warm=False))


def test_cms(benchmark, real_data):
    path = real_data / "grid" / "cms-lobster-simulation.csv.gz"
    benchmark.extra_info.update(best_of(benchmark, lambda: cms_scores(path), 1, warm=False))


def test_atlas(benchmark, real_data):
    path = real_data / "grid" / "atlas-panda-2018-production.csv.gz"
    benchmark.extra_info.update(best_of(benchmark, lambda: atlas_scores(path), 1, warm=False))


def table(results):
    scores = {name: results.info(f"test_grid[{name}]") for name in grids.GRIDS}
    rows = [[row, *(each[row] for each in scores.values())] for row in scores["lanes"]]
    text = (
        f"Synthetic grids of about {JOBS:,} jobs in 30 days, from `benchmarks/jobs/grids.py`. "
        "A model with the defaults learns the jobs that had ended by a day, and is scored on those "
        f"of the next two days. Means of {len(SEEDS) * len(DAYS)} such fits, with the worst in "
        "brackets, on seeds that the model was not developed on. Slots last 24 hours, on the job's "
        "own node."
        "\n\n" + markdown_table(["", *(f"`{name}`" for name in scores)], rows)
    )
    if "test_atlas" in results:
        atlas = results.info("test_atlas")
        header = [f"{t} {s}" for t in ("work", "memory") for s in ("exceeded", "asked / used")]
        text += (
            f"\n\n{atlas['jobs']:,} real ATLAS jobs of five tasks (PanDA records published by the "
            f"InVEx authors), in the order of their ids. The first {SCOUTS} jobs of each task and "
            "number of cores stand for its scouts, and are not scored. PanDA's rule asks for 1.5 "
            "times their 95th percentile of work per event, and their 75th of memory. The records "
            "have no times, so a replay cannot wait for jobs to end; blocks stand in for that. "
            "Asked / used is the median.\n\n" + markdown_table(["", *header], atlas["rows"])
        )
        cms = results.info("test_cms")
        header = ["time exceeded", "its work", "asked / used", "memory exceeded", "asked / used"]
        text += (
            f"\n\n{cms['jobs']:,} real CMS simulation tasks (Benjamin Tovar et al., Notre Dame), "
            f"learnt in the file's order in blocks of {CMS_BLOCK}, at risks of 5% and 1%. The "
            "group-by takes those quantiles of a task's category, and LightGBM fits them. A task "
            f"counts once its category has {KNOWN_GROUP} results.\n\n"
            + markdown_table(["", *header], cms["rows"])
        )
    return text
