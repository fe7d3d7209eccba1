"""The replay's peer: LightGBM with lag features, refitted as the log goes."""

import lightgbm
import numpy as np
import pandas as pd

REFITS = 8
TRAINING_JOBS = 40_000
TREES = 100
LABELS = ["user", "group", "name", "queue"]
SETTINGS = {"num_threads": 1, "verbose": -1, "learning_rate": 0.1, "seed": 0}


def lag_features(jobs):
    """What was known at submission, with times as shares of the job's own limit."""
    limit = jobs["requested_time"]
    features = jobs[["requested_time", "cpus"]].assign(hour=jobs["submit"].dt.hour)
    features[LABELS] = jobs[LABELS].apply(lambda column: pd.factorize(column)[0])
    features["pause"] = jobs.groupby("user")["submit"].diff().dt.total_seconds()
    ended = jobs.sort_values("end", kind="stable")
    for name, keys in {"user": ["user"], "alike": ["user", "requested_time", "cpus"]}.items():
        runs = ended.groupby(keys, dropna=False)["runtime"]
        recent = runs.rolling(16, min_periods=1)
        lags = {f"{name}_{k + 1}": runs.shift(k) for k in range(3)}
        for statistic in ("median", "max"):
            lags[f"{name}_{statistic}"] = getattr(recent, statistic)().droplevel(keys)
        known = ended[[*keys, "end"]].assign(**lags)
        latest = pd.merge_asof(
            jobs[[*keys, "submit"]], known, left_on="submit", right_on="end", by=keys
        )
        features[[*lags]] = latest[[*lags]].div(limit, axis=0)
        features[f"{name}_age"] = (latest["submit"] - latest["end"]).dt.total_seconds()
    return features.to_numpy(float)


def fit(features, jobs, **objective):
    """The log of the share of its limit that a job uses; a loss in seconds scored worse."""
    target = np.log(jobs["runtime"] / jobs["requested_time"]).to_numpy()
    return lightgbm.train(SETTINGS | objective, lightgbm.Dataset(features, target), TREES)


def lightgbm_replay(log, risk):
    """An estimate and a request for each row of the log that a replay scores."""
    usable = log[(log["runtime"] > 0) & (log["requested_time"] > 0)]
    usable = usable.sort_values("submit", kind="stable")
    jobs = usable.reset_index(drop=True)
    began = jobs["start"].fillna(jobs["submit"])
    jobs["end"] = (began + pd.to_timedelta(jobs["runtime"], unit="s")).astype(began.dtype)
    features, limit = lag_features(jobs), jobs["requested_time"].to_numpy()
    answers = np.full((2, len(log)), np.nan)
    objectives = [{"objective": "l1"}, {"objective": "quantile", "alpha": 1 - risk}]
    for block in np.array_split(np.arange(len(jobs) // 5, len(jobs)), REFITS):
        known = np.flatnonzero(jobs["end"] <= jobs["submit"][block[0]])[-TRAINING_JOBS:]
        for row, objective in zip(answers, objectives, strict=True):
            model = fit(features[known], jobs.iloc[known], **objective)
            shares = np.exp(model.predict(features[block], num_threads=1))
            row[usable.index[block]] = np.clip(shares * limit[block], 1, limit[block])
    return answers
