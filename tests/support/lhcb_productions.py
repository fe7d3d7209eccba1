"""A small model of LHCb's jobs, and tasks as DIRAC's Transformation System holds them."""

import numpy as np
import pandas as pd

from kernreg import JobPredictor

MIB = 2**20
EVENT_TYPE = "30000000"


def fitted(path, *, cost=200.0, policy=None):
    """Simulation at `cost` DB16 s an event in 1,500 MiB, and reconstruction at 10 in 3,000."""
    noise = np.random.default_rng(0).lognormal(0, 0.02, (2, 600))
    simulated = np.arange(600) % 2 == 0
    events = np.where(simulated, 500, 20_000)
    jobs = pd.DataFrame(
        {
            "job_id": range(600),
            "job_type": np.where(simulated, "MCSimulation", "DataReconstruction"),
            "production": np.where(simulated, 111, 222),
            "submit": pd.date_range("2026-03-01", periods=600, freq="12h"),
            "events": events,
            "hs06": 20.0,
            "cpu_time": np.where(simulated, cost, 10) * events / 20 * noise[0],
            "memory": np.where(simulated, 1500, 3000) * MIB * noise[1],
        }
    )
    JobPredictor("mle", policy=policy).observe(jobs.assign(runtime=jobs.cpu_time)).save(path)
    return path


def tasks(production, *inputs):
    """One task for each text of input files."""
    return {
        number: {"TransformationID": production, "TaskID": number, "InputData": lfns}
        for number, lfns in enumerate(inputs, 1)
    }


def metadata(lfns):
    """Files of 10,000 events, and one that Bookkeeping does not know."""
    return {lfn: {"EventStat": 10_000, "FileSize": 3e9} for lfn in lfns if "lost" not in lfn}
