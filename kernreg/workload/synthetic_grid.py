"""A synthetic grid that runs simulation productions. Every number in it is invented.

A job's CPU work is a start-up cost plus events x cost per event. That cost is a product of effects
of the event type, version, cores and production, with heavy-tailed noise. Productions follow each
other in lanes, so that many run at once.
"""

import numpy as np
import pandas as pd

from kernreg.common.optional import text_dtype
from kernreg.common.units import DAY, GIB, HOUR, ceil_div

_BEGINS, _DAYS = np.datetime64("2025-04-01", "s"), 30
_JOBS_PER_LANE, _MAX_LANES = 2000, 400
_MIN_DAYS, _MAX_DAYS = 3, 10  # of a production
_TURNS = ceil_div(_DAYS, _MIN_DAYS) + 1
_VERSIONS, _SITES, _WRONG_SITES = 6, 40, 4
_START_UP = 2500.0  # HS06 s on one core
_FAILURES, _TEST_JOBS = 0.01, 0.01


class Grid:
    """The productions and sites behind `n` jobs over 30 days."""

    def __init__(self, n: int, seed: int) -> None:
        self._n, self._seed = n, seed
        rng = np.random.default_rng([seed, 2025])
        lanes = min(max(n // _JOBS_PER_LANE, 3), _MAX_LANES)
        self._lane_share = rng.dirichlet(np.full(lanes, 2.0))
        self._lane_days = rng.uniform(_MIN_DAYS, _MAX_DAYS, lanes)
        self._lane_phase = rng.random(lanes)
        self._productions = _productions(rng, self._lane_days, self._lane_phase)
        self._site_share = rng.dirichlet(np.full(_SITES, 2.0))
        self._site_power = 20 * rng.lognormal(0, 0.2, _SITES)
        # Claimed power over true power.
        self._site_error = rng.lognormal(0, 0.03, _SITES)
        self._site_error[:_WRONG_SITES] = 1.3, 1.45, 1.6, 0.75

    def jobs(self, start: int, stop: int) -> pd.DataFrame:
        """Jobs `start` to `stop`. The column `start_up` is the true start-up time, in seconds."""
        rng, index = np.random.default_rng([self._seed, 2025, start]), np.arange(start, stop)
        rows, days = len(index), index * (_DAYS / self._n)
        lane = rng.choice(len(self._lane_share), rows, p=self._lane_share)
        turn = (days / self._lane_days[lane] + self._lane_phase[lane]).astype(int)
        of = self._productions.iloc[lane * _TURNS + turn].reset_index(drop=True)
        site = rng.choice(_SITES, rows, p=self._site_share)
        hs06 = (self._site_power[site] * rng.lognormal(0, 0.12, rows)).round(1)
        power = hs06 / self._site_error[site] * rng.lognormal(0, 0.04, rows)

        events = np.ceil(of["events"] * np.where(of["elastic"], rng.uniform(0.3, 1.7, rows), 1))
        events = np.where(rng.random(rows) < _TEST_JOBS, 10.0, events)
        noise = np.exp(0.06 * rng.standard_t(4, rows).clip(-25, 25))
        failed = rng.random(rows) < _FAILURES
        done = np.where(failed, rng.uniform(0.01, 0.5, rows), 1.0)
        start_up = _START_UP * rng.lognormal(0, 0.1, rows) / power
        work = events * of["cost"] * noise / power
        runtime = np.ceil(done * (start_up + work / of["cpus"] * rng.uniform(1.01, 1.06, rows)))
        memory = of["memory"] * np.exp(0.03 * rng.standard_t(4, rows).clip(-10, 40))
        submit = _BEGINS + (days * DAY).astype(np.int64)
        began = submit + rng.exponential(HOUR, rows).astype(np.int64)
        sites = pd.array([f"SITE.{i + 1:02}" for i in range(_SITES)], dtype=text_dtype())
        return pd.DataFrame(
            {
                "job_id": "synthetic-2025-simulation-" + pd.Series(index + 1).astype(text_dtype()),
                "state": pd.array(["completed", "failed"], dtype=text_dtype()).take(
                    failed.astype(int)
                ),
                "submit": submit,
                "start": began,
                "end": began + runtime.to_numpy(np.int64),
                "runtime": runtime,
                "cpu_time": (done * (start_up + work)).round(2),
                "memory": np.round(memory / 1024) * 1024,
                "job_type": "MCSimulation",
                **of[["production", "version", "event_type", "cpus"]],
                "site": sites.take(site),
                "hs06": hs06,
                "events": events,
                "origin": pd.array(["synthetic"], text_dtype()).repeat(len(events)),
                "start_up": start_up,
            }
        )


def _productions(rng: np.random.Generator, days: np.ndarray, phase: np.ndarray) -> pd.DataFrame:
    """A row for each turn of each lane."""
    begins = ((np.arange(_TURNS) - phase[:, None]) * days[:, None]).ravel()
    count, types = len(begins), max(len(days), 4)
    popularity = 1 / np.arange(3, types + 3)
    kind = rng.choice(types, count, p=popularity / popularity.sum())
    # New versions come into use while older ones still run.
    version = (begins / _DAYS * _VERSIONS + rng.normal(0, 1, count)).clip(0, _VERSIONS - 1)
    version, cpus = version.astype(int), np.where(rng.random(count) < 0.2, 8.0, 1.0)

    def effects(by_type: float, by_version: float, own: float) -> np.ndarray:
        shared = rng.normal(0, by_type, types)[kind] + rng.normal(0, by_version, _VERSIONS)[version]
        return np.asarray(np.exp(shared + rng.normal(0, own, count)))

    cost = 800 * effects(1.4, 0.15, 0.1) * cpus**0.05
    return pd.DataFrame(
        {
            "production": (200_001 + np.argsort(np.argsort(begins))).astype(str),
            "version": [f"v56r{number}" for number in version],
            "event_type": (11_100_000 + 1001 * kind).astype(str),
            "cpus": cpus,
            "cost": cost,
            # About six hours on a usual node.
            "events": np.ceil(6 * HOUR * 20 * cpus * rng.lognormal(0, 0.4, count) / cost),
            "elastic": rng.random(count) < 0.6,
            "memory": 1.3 * GIB * effects(0.12, 0.04, 0.03) * (0.7 + 0.3 * cpus),
        }
    )
