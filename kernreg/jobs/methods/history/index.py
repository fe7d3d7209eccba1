"""One target's view of the job records, in the form that the history kernels read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kernreg.compute.history import scan as history_scan
from kernreg.compute.history.layout import JOB, Settings
from kernreg.compute.history.links import link, pack
from kernreg.compute.jit import read_only
from kernreg.compute.requests.codes import NO_LABEL
from kernreg.jobs.records import Records
from kernreg.jobs.schema import LIMITS

_NO_JOBS = np.empty(0, np.int64)


class HistoryIndex:
    """Built from records sorted by end time, and not changed once its jobs have been judged."""

    def __init__(self, records: Records, target: str) -> None:
        self.target = target
        values, outcomes = records.evidence(target)
        self.values, self.outcomes = read_only(values), read_only(outcomes, np.int32)
        self.limits = read_only(records.limits(target))
        self.submit, self.end = read_only(records["submit"]), read_only(records["end"])
        self.by_submit = records.by_submit()
        start = read_only(records["start"])
        # Only for run time is a running job a lower bound.
        started = self.by_submit[np.isfinite(start[self.by_submit]) & (target == "runtime")]
        self.jobs = np.zeros(len(records), JOB)  # NumPy asks for huge pages, and Numba does not
        submitted = submissions(records.columns, target)
        keys = pack(self.jobs, submitted, start, self.end, self.values, self.outcomes)
        requests = records[f"{target}_request"]
        self.jobs["exceeded"] = (requests > 0) & (self.values > requests)
        keys.sort()
        self._keys = keys[np.diff(keys, prepend=-1) != 0]
        self._heads, self._submitted = link(
            self.jobs,
            self.by_submit,
            started[np.argsort(start[started], kind="stable")],
            self._keys,
            len(records.vocabulary) + 1,  # the last stands for every new user
        )

    def forecast_new(
        self, fields: Mapping[str, Any], now: float, settings: Settings, calibration: np.ndarray
    ) -> np.ndarray:
        lists = self.jobs, self._keys, self._heads, self._submitted
        new = submissions(fields, self.target)
        plain = settings.estimate[:], settings.request[:], settings[2:]
        return history_scan.forecast_new(new, now, *lists, plain, calibration)

    def scan(
        self,
        submitted: np.ndarray,
        ended: np.ndarray,
        settings: Settings,
        calibration: np.ndarray,
        requests: np.ndarray,
    ) -> np.ndarray:
        return history_scan.scan(
            self.jobs, self.limits, self.values, submitted, ended, settings, calibration, requests
        )

    def backtest(self, jobs: np.ndarray, settings: Settings, calibration: np.ndarray) -> np.ndarray:
        """What recorded jobs would have been told at their submission; nothing is learnt."""
        return self.scan(jobs, _NO_JOBS, settings, calibration, np.empty(len(self.jobs)))


def submissions(fields: Mapping[str, Any], target: str) -> np.ndarray:
    """The kernels' SUBMISSION matrix, from columns or from one job's values."""
    one = isinstance(fields["submit"], float)
    name, group = fields["name"], fields["group"]
    # For LHCb jobs the type stands in for a name, and the production for a group.
    name = name + fields["job_type"] * (name == NO_LABEL)
    group = group + fields["production"] * (group == NO_LABEL)
    limit = fields[LIMITS[target]] if target in LIMITS else fields["cpus"] * np.nan
    other = fields["requested_memory" if target == "runtime" else "requested_time"]
    rows = (fields["submit"], fields["user"], group, name, fields["queue"], limit, other)
    matrix = np.array((*rows, fields["cpus"]), np.float64)
    return matrix.reshape(-1, 1) if one else matrix
