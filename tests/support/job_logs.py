"""Synthetic batch logs for the predictor's tests."""

import numpy as np
import pandas as pd

T0 = 1.7e9
HOUR, GIB = 3600.0, 2.0**30


def series(runtimes, first=0, *, every=4 * HOUR, **columns):
    """Jobs number `first` onwards of one user and name, which start as they are submitted."""
    numbers = first + np.arange(len(runtimes))
    submit = T0 + every * numbers
    usual = {"user": "ada", "name": "fit", "state": "completed", "cpus": 1}
    times = {"submit": submit, "start": submit, "end": submit + np.asarray(runtimes)}
    return pd.DataFrame({"job_id": numbers, **usual, **times, "runtime": runtimes, **columns})


def around(value, n, spread=0.05, seed=0):
    return value * np.random.default_rng(seed).lognormal(0, spread, n)


def busy_log(n, seed=0):
    """Several users' overlapping jobs, with queueing, ties, crashes and timeouts."""
    generator = np.random.default_rng(seed)
    user, program = generator.integers(0, 6, n), generator.integers(0, 3, n)
    user = np.repeat(user, 3)[:n]
    submit = T0 + np.cumsum(generator.choice([0, 0, 0, 0, 30, 1400], n))
    start = submit + generator.choice([0, 60, 2000], n)
    usual = 60.0 * 3.0**program * (1 + user)
    limit = usual * generator.choice([3, 8], n)
    wanted = np.ceil(usual * generator.lognormal(0, 0.6, n))
    crashed = generator.random(n) < 0.08
    runtime = np.where(crashed, generator.integers(1, 9, n), np.minimum(wanted, limit))
    state = np.where(crashed, "failed", np.where(wanted > limit, "timeout", "completed"))
    return pd.DataFrame(
        {
            "job_id": np.arange(n) + 1,
            "user": [f"user{number}" for number in user],
            "name": [f"program{number}" for number in program],
            "state": state,
            "submit": submit,
            "start": start,
            "end": start + runtime,
            "runtime": runtime,
            "requested_time": limit,
            "cpus": 2.0**program,
            "memory": GIB * 2.0**program * generator.lognormal(0, 0.2, n),
            "requested_memory": 16 * GIB,
        }
    )


def job_keys(table):
    """The key under which a model knows each row of a job table."""
    # Not above: a test adds a resource before the modules that read the list are imported.
    from kernreg.jobs.arrays import JobArrays
    from kernreg.jobs.store.job_store import JobStore

    records = JobStore().merged(JobArrays.of_table(table), np.nan, horizon=-np.inf)[0].records
    return records["key"][np.argsort(records["serial"])]
