"""Synthetic grids for scoring the model of simulation, and the scores on the days after a fit.

`lanes` is the product's own generator. The other two share no code with it, and differ from it in
what the model assumes. Every table has the true start-up time of each job in `start_up`.
"""

import numpy as np
import pandas as pd

import kernreg
from kernreg.jobs.table import as_job_table
from kernreg.workload.synthetic_grid import Grid

HOUR, DAY = 3600, 86400
AT_SUBMISSION = ["job_type", "production", "event_type", "version", "cpus", "events"]
NODE = ["site", "hs06"]
SLOT = 24 * HOUR


def lanes(n, seed):
    return as_job_table(Grid(n, seed).jobs(0, n))


def bursts(n, seed):
    """Productions are submitted within hours or days, with fixed events, to some of the sites.

    Start-up is wall time, cores follow Amdahl's law, noise has a Pareto tail and falls with the
    events, and jobs die after two days.
    """
    rng = np.random.default_rng([seed, 1])
    count = max(n // 500, 12)
    of = rng.choice(count, n, p=rng.dirichlet(np.ones(count)))
    begins, lasts = rng.uniform(-2, 30, count) * DAY, rng.uniform(0.2, 4, count) * DAY
    kind, version = rng.integers(0, count // 8, count), rng.integers(0, 3, count)
    cpus = rng.choice([1.0, 4.0, 8.0], count, p=[0.6, 0.15, 0.25])
    cost = np.exp(rng.uniform(3, 9.4, count))[kind] * np.array([1, 0.7, 1.2])[version]
    cost *= np.exp(0.1 * rng.standard_t(5, count))
    events = np.clip(10 ** (np.round(2 * np.log10(3e5 * cpus / cost)) / 2), 10, 10_000).round()
    site = (rng.integers(0, 25, count)[of] + rng.integers(0, 15, n)) % 25
    power = rng.uniform(10, 30, 25)[site] * rng.uniform(0.85, 1.15, n)
    claimed = power * np.where(site < 3, 1.5, 1) * rng.lognormal(0, 0.07, n)
    events, cpus = events[of], cpus[of]
    work = cost[of] * rng.gamma(2 * events, 0.5) * rng.lognormal(0, 0.07, n)
    work *= np.where(rng.random(n) < 0.02, 1 + rng.pareto(3, n), 1)
    start_up = rng.uniform(200, 400, n)
    memory = (1.1e9 + 5e8 * cpus) * rng.lognormal(0, 0.1, count)[kind][of]
    memory *= rng.lognormal(0, 0.04, count)[of] * (1 + rng.gamma(2, 0.04, n))
    runtime = start_up + work / power * (0.02 + 0.98 / cpus)
    submit = begins[of] + lasts[of] * rng.random(n)
    columns = of, kind[of], version[of], cpus, events, site, claimed, memory
    return _table(rng, submit, runtime, start_up, start_up + work / power, *columns, limit=2 * DAY)


def elastic(n, seed):
    """Each job takes 0.75 of its slot by its node's claimed power; costs wander from day to day.

    Sites differ more and memory depends on them, and a third of the event types are rare.
    """
    rng = np.random.default_rng([seed, 2])
    count = max(n // 400, 12)
    begins = np.sort(rng.uniform(-8, 30, count)) * DAY
    of = rng.choice(count, n, p=rng.dirichlet(np.full(count, 3.0)))
    submit = begins[of] + rng.uniform(0, 8 * DAY, n)
    kind = np.where(
        rng.random(count) < 0.9, rng.integers(0, 30, count), rng.integers(30, 45, count)
    )
    version = (np.arange(count) * 4 // count + rng.integers(0, 2, count)).astype(int)
    cpus = np.where(rng.random(count) < 0.25, 8.0, 1.0)
    cost = 500 * rng.lognormal(0, 1.5, 45)[kind] * rng.lognormal(0, 0.2, 5)[version]
    cost *= rng.lognormal(0, 0.12, count) * np.where(cpus > 1, 1.15, 1)
    site = np.minimum(rng.zipf(1.3, n) + rng.integers(-1, 20, n), 59)
    error = rng.lognormal(0, 0.06, 60) * np.where(np.isin(np.arange(60), (4, 11, 17)), 1.4, 1)
    claimed = 16 * rng.lognormal(0, 0.15, 60)[site] * rng.lognormal(0, 0.2, n)
    power, cpus = claimed / error[site], cpus[of]
    slot = rng.choice([8, 12, 24], n) * HOUR
    events = np.ceil(0.75 * slot * claimed * cpus / cost[of])
    wander = rng.lognormal(0, 0.02, (count, 48))[of, (submit // DAY).astype(int) + 8]
    work = events * cost[of] * wander * np.exp(0.08 * rng.standard_t(3, n).clip(-20, 20))
    start_up = (3000 + 5 * cost[of]) / power
    memory = (
        1.5e9 * cpus**0.45 * (rng.lognormal(0, 0.15, 45)[kind] * rng.lognormal(0, 0.05, count))[of]
    )
    memory *= rng.lognormal(0, 0.03, 60)[site] * rng.lognormal(0, 0.06, n)
    runtime, cpu_time = start_up + work / power / cpus, start_up + work / power
    columns = of, kind[of], version[of], cpus, events, site, claimed, memory
    return _table(rng, submit, runtime, start_up, cpu_time, *columns, limit=np.inf)


def _table(rng, submit, runtime, start_up, cpu_time, *columns, limit):
    names = "production", "event_type", "version", "cpus", "events", "site", "hs06", "memory"
    start = 1.75e9 + submit + rng.exponential(2 * HOUR, len(submit))
    ran = np.minimum(runtime, limit)
    jobs = pd.DataFrame(dict(zip(names, columns, strict=True))).assign(
        job_id=[f"synthetic-{i}" for i in range(len(submit))],
        job_type="MCSimulation",
        state=np.where(runtime > limit, "timeout", "completed"),
        submit=1.75e9 + submit,
        start=start,
        end=start + ran,
        runtime=ran,
        cpu_time=cpu_time * ran / runtime,
        start_up=start_up,
    )
    return as_job_table(jobs[(submit >= 0) & (submit < 30 * DAY)].sort_values("submit"))


GRIDS = {"lanes": lanes, "bursts": bursts, "elastic": elastic}


def fitted(jobs, day, **options):
    """A model of the jobs that had ended by that day, and the jobs of the two days after it."""
    now = jobs["submit"].min() + pd.Timedelta(days=day)
    past = jobs[jobs["end"] <= now]
    later = jobs[jobs["submit"].between(now, now + pd.Timedelta(days=2))]
    model = kernreg.JobPredictor(**options).observe(past.drop(columns="start_up"))
    return model, past, later[later["state"] == "completed"]


def exceeded(model, later, columns):
    """For each target, the share of jobs above their request."""
    answers = model.predict(later[columns])
    return {t: float((later[t] > answers[f"{t}_request"]).mean()) for t in model.targets_}


def new_production_errors(model, past, later):
    """For each new production of a known event type, by what factor its cost was missed."""
    new = later[~later["production"].isin(past["production"])]
    new = new[new["event_type"].isin(past["event_type"])]
    ratios = new["time_per_event"] / model.predict(new[AT_SUBMISSION])["time_per_event_estimate"]
    return np.exp(np.abs(np.log(ratios.groupby(new["production"]).mean()))).tolist()


def slots(model, past, later, sample=1000):
    """The share of slots overrun and filled with finished work: ours, then the 0.75 rule's.

    The rule takes a production's mean time per event from its first 20 jobs, even if those come
    after the fit.
    """
    first = pd.concat([past[past["state"] == "completed"], later]).sort_values("submit")
    tested = first.groupby("production").head(20).groupby("production")["time_per_event"].mean()
    jobs = later.sample(min(sample, len(later)), random_state=0)
    asked = jobs[AT_SUBMISSION + NODE].drop(columns="events").to_dict("records")
    ours = np.array([model.events_that_fit(job, SLOT) for job in asked])
    rule = 0.75 * SLOT * jobs["hs06"] * jobs["cpus"] // jobs["production"].map(tested)
    scores = []
    for events in (ours, rule):
        took = jobs["start_up"] + events * (jobs["runtime"] - jobs["start_up"]) / jobs["events"]
        scores += [float((took > SLOT).mean()), float((took * (took <= SLOT)).mean() / SLOT)]
    return scores


def covered(model, later, coverage=0.9, min_jobs=50):
    """For each production's jobs, then for all: whether each total lay in its interval."""
    parts = [jobs for _, jobs in later.groupby("production") if len(jobs) >= min_jobs]
    found = []
    for jobs in (*parts, later):
        totals = model.forecast(jobs[AT_SUBMISSION], coverage)
        actual = {
            "cpu_work": jobs["time_per_event"] @ jobs["events"],
            "core_hours": jobs["runtime"] @ jobs["cpus"] / HOUR,
        }
        found.append([totals[k]["low"] <= v <= totals[k]["high"] for k, v in actual.items()])
    return found
