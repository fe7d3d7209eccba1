"""Small synthetic tables, and a model of every kind fitted on them."""

import numpy as np
import pandas as pd

import kernreg


def task_runs(n, seed=0):
    """Features with gaps and categories, and a skewed target."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": random.lognormal(3, 1, n).round(2),
            "load": random.uniform(0, 4, n).round(2),
            "cpu": random.choice(["alpha", "beta", "gamma"], n),
            "site": random.choice(["north", "south"], n),
        }
    )
    pace = X["cpu"].map({"alpha": 1.0, "beta": 1.5, "gamma": 2.5}) * (1 + X["load"] ** 2 / 8)
    y = (X["size"] * pace * random.lognormal(0, 0.05, n)).round(3).to_numpy()
    X.loc[random.random(n) < 0.08, "load"] = np.nan
    X.loc[random.random(n) < 0.05, "cpu"] = None
    return X, y


def batch_jobs(n, seed=0, first=0):
    """A batch log with timeouts and failures. Job number i is submitted at minute 10 i."""
    random = np.random.default_rng(seed)
    number, kind = np.arange(first, first + n), random.integers(0, 6, n)
    needed = (300 * (1 + kind) * random.lognormal(0, 0.3, n)).round()
    runtime = np.minimum(needed, 2400)
    submit = pd.Timestamp("2025-01-01") + pd.to_timedelta(600 * number, "s")
    state = np.where(random.random(n) < 0.03, "failed", "completed")
    return pd.DataFrame(
        {
            "job_id": [f"synthetic-{i}" for i in number],
            "user": [f"user{k % 3}" for k in kind],
            "name": [f"task{k}" for k in kind],
            "queue": "batch",
            "cpus": 2.0 ** (kind % 2),
            "requested_time": 2400.0,
            "requested_memory": 8e9,
            "submit": submit,
            "start": submit,
            "end": submit + pd.to_timedelta(runtime, "s"),
            "state": np.where(needed > runtime, "timeout", state),
            "runtime": runtime,
            "memory": (4e8 * (1 + kind) * random.lognormal(0, 0.1, n)).round(),
        }
    )


def fit_every_kind(seed=0):
    """Pairs of a fitted model and a table to ask it about."""
    X, y = task_runs(200, seed)
    numeric, jobs = X[["size", "load"]], batch_jobs(520, seed)
    few, kernel = jobs.head(60), kernreg.KernelRegressor
    return [
        (kernel(random_state=seed).fit(X, y), X),
        (kernreg.GroupedRegressor("site", kernel(random_state=seed)).fit(X, y), X),
        (kernreg.MLEEstimator().fit(X, y), X),
        (kernreg.LinearEstimator().fit(numeric, y), numeric),
        (kernreg.JobPredictor("history", ["runtime"]).observe(jobs), few),
        *(
            (kernreg.JobPredictor(method, ["runtime"]).observe(few), few)
            for method in ("mle", "linear", "kernel")
        ),
    ]


def answers(pairs):
    """Plain lists, which are equal only if every bit is."""
    return [np.asarray(model.predict(table)).tolist() for model, table in pairs]
