"""Recurring jobs."""

from collections.abc import Sequence

import pandas as pd

from kernreg.common.errors import InputError
from kernreg.jobs.records import LABELS, SIZES, Records


def recurring(records: Records, by: Sequence[str], min_jobs: int) -> pd.DataFrame:
    """Groups of jobs, largest first, with their count and the columns of their latest job."""
    by = list(dict.fromkeys([by] if isinstance(by, str) else by))
    if not by or not {*by} <= {*LABELS, *SIZES}:
        wrong = next((repr(name) for name in by if name not in (*LABELS, *SIZES)), "nothing")
        raise InputError(
            f"jobs cannot be grouped by {wrong}; use some of {', '.join((*LABELS, *SIZES))}"
        )
    jobs = records.take(records.by_submit()).frame((*LABELS, *SIZES))[[*LABELS, *SIZES]]
    jobs["jobs"] = jobs.groupby(by, dropna=False)[by[0]].transform("size")
    jobs = jobs.drop_duplicates(by, keep="last")
    jobs = jobs[jobs["jobs"] >= min_jobs].sort_values("jobs", ascending=False, kind="stable")
    return jobs[list(dict.fromkeys([*by, "jobs", *jobs.columns]))].reset_index(drop=True)
