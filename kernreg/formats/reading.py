"""Reading job logs and tables."""

import sys
from typing import Any

import numpy as np
import pandas as pd

from kernreg.formats.names import match_columns
from kernreg.jobs.table import as_job_table, is_job_table

__all__ = [
    "is_job_table",
    "match_columns",
    "read_jobs",
    "read_table",
    "read_table_and_original",
]


def read_jobs(path: Any, format: str | None = None, **options: Any) -> pd.DataFrame:
    """The job table of a file."""
    return as_job_table(read_table(path, format, **options))


def read_table(path: Any, format: str | None = None, **options: Any) -> pd.DataFrame:
    """Any table."""
    if ".swf" in str(path):
        return _swf(path)
    if str(path).endswith(".parquet"):
        frame = pd.read_parquet(path)
    else:
        text = dict.fromkeys(options.get("text", ()), "str")
        frame = pd.read_csv(sys.stdin if str(path) == "-" else path, dtype=text)
    frame = frame.rename(
        columns={b: a for a, b in (options.get("columns") or {}).items()}
    )
    frame = as_job_table(frame) if is_job_table(frame) else frame
    wanted = options.get("wanted")
    return frame[match_columns(wanted, frame.columns)] if wanted else frame


def read_table_and_original(
    path: Any, **options: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table, and its rows as the file has them."""
    frame = read_table(path, **options)
    return frame, frame


def _swf(path: Any) -> pd.DataFrame:
    f = pd.read_csv(path, sep=r"\s+", comment=";", header=None, encoding="latin-1")
    f = f.where(f >= 0)
    cpus = f[4].where(f[4] > 0, f[7])
    jobs = {
        "job_id": f[0],
        "user": f[11],
        "group": f[12],
        "name": f[13],
        "queue": f[14],
    }
    jobs |= {"state": f[10].map({1: "completed", 0: "failed", 5: "cancelled"})}
    jobs |= {
        "submit": f[1],
        "start": f[1] + f[2],
        "end": f[1] + f[2] + f[3],
        "runtime": f[3],
    }
    jobs |= {
        "cpu_time": f[5] * cpus,
        "requested_time": f[8],
        "memory": f[6] * cpus * 1024,
    }
    jobs |= {"requested_memory": f[9] * cpus * 1024, "cpus": cpus}
    return as_job_table(pd.DataFrame(jobs).assign(nodes=np.nan, tasks=np.nan))
