"""Synthetic tasks of a workflow."""

import numpy as np
import pandas as pd

MB = 10**6
T0 = 1_700_000_000.0


def need(size):
    return 11 * MB + 20 * size


def tasks(sizes, name="align", noise=0.0, seed=0, first=0, **columns):
    """One after the other, an hour apart. Memory is `need`, and time is 30 s + 10 s a megabyte."""
    sizes = np.asarray(sizes, float)
    scatter = np.random.default_rng(seed).lognormal(0, noise, (2, len(sizes)))
    number = first + np.arange(len(sizes))
    table = pd.DataFrame(
        {
            "job_id": [f"{name}{n}" for n in number],
            "name": name,
            "state": "completed",
            "submit": T0 + 3600.0 * number,
            "file_size": sizes,
            "memory": need(sizes) * scatter[0],
            "runtime": (30 + 10 * sizes / MB) * scatter[1],
        }
    ).assign(**columns)
    return table.assign(start=table["submit"], end=table["submit"] + table["runtime"])


def overlapping(n=240, seed=0):
    """Three processes whose tasks queue and overlap, with some kills and missing sizes."""
    rng = np.random.default_rng(seed)
    log = tasks(rng.lognormal(16, 0.8, n), noise=0.3, seed=seed)
    log["name"] = rng.choice(["align", "sort", "index"], n)
    log["submit"] = T0 + np.cumsum(rng.integers(0, 3, n)) * 20.0
    log["start"] = log["submit"] + rng.integers(0, 90, n)
    log["end"] = log["start"] + log["runtime"]
    log.loc[::9, "file_size"] = np.nan
    log.loc[5::31, "state"] = "out_of_memory"
    return log.assign(requested_memory=np.where(log["name"] == "sort", np.nan, 900 * MB))
