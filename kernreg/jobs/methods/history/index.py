"""One target's view of the job records, in the form that the history kernels read."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Self

import numpy as np

from kernreg.compute.history.layout import JOB, NO_JOB, Settings
from kernreg.compute.history.links import is_listed, link, link_last, pack
from kernreg.compute.history.prices import tally_from
from kernreg.compute.history.scan import scan
from kernreg.compute.jit import read_only
from kernreg.compute.requests.codes import NO_LABEL
from kernreg.jobs.schema import LIMITS
from kernreg.jobs.store.records import MAX_APPENDED, Records

_NO_JOBS = np.empty(0, np.int64)
_SPARE_LABELS = 1024


class HistoryIndex:
    """A JOB for each record, with its lists. Not changed once its jobs have been judged.

    Attributes:
        keys, heads, submitted: As `link` gives them, for `look_up`.
        values, outcomes, limits, submit, end: The records' own, in plain units.
    """

    def __init__(self, records: Records, target: str, capped: bool) -> None:
        self.target, self._capped, n_sorted = target, capped, len(records) - records.appended
        values, outcomes = records.evidence(target)
        room = len(records) + MAX_APPENDED
        # Versions share these, and each reads only its own first rows.
        self._jobs = np.zeros(room, JOB)  # NumPy asks for huge pages, and Numba does not
        self._values, self._outcomes = np.empty(room), np.empty(room, np.int32)
        self._n_used = [len(records)]
        keys = self._pack(records, 0, values, outcomes)
        in_order = records.take(slice(n_sorted)) if records.appended else records
        self.by_submit, start = in_order.by_submit(), in_order["start"]
        # Only for run time is a running job a lower bound.
        started = self.by_submit[np.isfinite(start[self.by_submit]) & (target == "runtime")]
        sorted_keys = np.sort(keys[: 2 * n_sorted])
        self.keys = sorted_keys[np.diff(sorted_keys, prepend=-1) != 0]
        self.heads, self.submitted, self._passed_over = link(
            self._jobs[:n_sorted],
            self.by_submit,
            started[np.argsort(start[started], kind="stable")],
            self.keys,
            len(records.vocabulary) + _SPARE_LABELS,  # and one for every new user
        )
        for j, replaced in enumerate(records.replaced, n_sorted):
            self._link(j, replaced, keys[2 * j : 2 * j + 2])
        self._show(records)
        self.tally(0, records[f"{target}_request"])

    def appended(self, records: Records) -> Self:
        """With the last of these records, which must be the only new one."""
        j = len(records) - 1
        full = j >= len(self._jobs) or len(records.vocabulary) >= len(self.submitted)
        if full or self._n_used != [j]:
            return type(self)(records, self.target, self._capped)
        index, self._n_used[0] = copy(self), j + 1
        index.heads, index.submitted = self.heads.copy(), self.submitted.copy()
        index._passed_over = self._passed_over.copy()
        keys = index._pack(records.last(), j, *records.last_evidence(self.target))
        index._link(j, records.replaced[-1], keys)
        index._show(records)
        return index

    def _pack(
        self, records: Records, first: int, values: np.ndarray, outcomes: np.ndarray
    ) -> np.ndarray:
        rows = slice(first, first + len(records))
        self._values[rows], self._outcomes[rows] = values, outcomes
        start, end = read_only(records["start"]), read_only(records["end"])
        submitted = submissions(records.columns, self.target)
        keys = pack(
            self._jobs[rows], submitted, start, end, self._values[rows], self._outcomes[rows]
        )
        requests = records[f"{self.target}_request"]
        self._jobs["exceeded"][rows] = (requests > 0) & (values > requests)
        return keys

    def _link(self, j: int, replaced: int, keys: np.ndarray) -> None:
        for key in keys.tolist():
            if not is_listed(key, self.keys):
                self.keys = np.append(self.keys, ~key)
                self.heads = np.append(self.heads, np.int32(NO_JOB))
        lists = self.keys, self.heads, self.submitted, self._passed_over
        link_last(self._jobs[: j + 1], replaced, self.target == "runtime", *lists)

    def _show(self, records: Records) -> None:
        n = len(records)
        self.jobs, self.limits = self._jobs[:n], read_only(records.limits(self.target))
        self.values = read_only(self._values[:n])
        self.outcomes = read_only(self._outcomes[:n], np.int32)
        self.submit, self.end = read_only(records["submit"]), read_only(records["end"])

    def lists(self) -> tuple[np.ndarray, ...]:
        """What the kernels need to look up a new job."""
        return self.jobs, self.keys, self.heads, self.submitted

    def scan(
        self,
        submitted: np.ndarray,
        ended: np.ndarray,
        settings: Settings,
        calibration: np.ndarray,
        requests: np.ndarray,
    ) -> np.ndarray:
        """As the kernel of that name."""
        recorded = self.jobs, self.limits, self.values
        return scan(*recorded, submitted, ended, settings.plain(), calibration, requests)

    def backtest(self, jobs: np.ndarray, settings: Settings, calibration: np.ndarray) -> np.ndarray:
        """What recorded jobs would have been told at their submission; nothing is learnt."""
        return self.scan(jobs, _NO_JOBS, settings, calibration, np.empty(len(self.jobs)))

    def tally(self, first: int, requests: np.ndarray) -> None:
        """Sum up each user's kills by these `requests`, in the jobs from position `first` on."""
        tally_from(first, self.jobs, self.limits, self.values, read_only(requests), self._capped)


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
