"""One target's view of the job records, in the form that the history kernels read."""

import zlib
from copy import copy
from functools import lru_cache
from typing import Any, Self

import numpy as np

from kernreg.common.model_file import State
from kernreg.compute.history.layout import FEATURE_ROWS, GENERIC, JOB, NO_JOB, STARTED
from kernreg.compute.history.links import is_listed, link, link_last, n_slots, pack
from kernreg.compute.history.prices import tally_from
from kernreg.compute.history.scan import scan
from kernreg.compute.jit import read_only
from kernreg.compute.requests.codes import NO_LABEL
from kernreg.jobs.methods.protocol import Options
from kernreg.jobs.names import is_generic, script_of
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.resources import LIMITED
from kernreg.jobs.store.records import MAX_APPENDED, Records

INPUTS = ("user", "group", "name", "queue", "cpus", "job_type", "production")
_SPARE_LABELS = 1024
# A job's `newest` serves only its own forecast, which has been made.
_AS_RECORDED = ("submit", "start", "user", "queue")
_STORED = [name for name in JOB.names or () if name not in (*_AS_RECORDED, "newest")]


class HistoryIndex:
    """A JOB for each record, with its lists. Not changed once its jobs have been judged.

    Attributes:
        keys, heads: As `link` gives them, for `look_up`.
        feature_names, features, nominal: The columns beyond INPUTS that the distance counts.
        values, limits: The records' own, in plain units.
    """

    def __init__(self, records: Records, options: Options, state: State | None = None) -> None:
        """Built from the records, unless it has been stored with them."""
        self._options, self.resource = options, options.resource
        named = dict.fromkeys(options.roles.features)
        self.feature_names = [n for n in named if n not in (*INPUTS, self.resource.limit)]
        self.other_limits = [other.limit for other in LIMITED if other != self.resource]
        self.nominal = np.array([*map(records.is_label, self.feature_names)], bool)
        room = len(records) + MAX_APPENDED
        # Versions share these, and each reads only its own first rows.
        self._jobs = np.zeros(room, JOB)  # NumPy asks for huge pages, and Numba does not
        self._values, self._features = np.zeros(room), np.empty((room, len(self.nominal)))
        self._n_used = [len(records)]
        self._show(records)
        if state is None:
            self._build(records)
        else:
            self._restore(records, state)

    def _build(self, records: Records) -> None:
        target, n_sorted = self.resource.name, len(records) - records.appended
        keys = self._pack(records, 0, *records.evidence(target))
        in_order = records.take(slice(n_sorted)) if records.appended else records
        self.by_submit = in_order.by_submit()
        start = np.minimum(in_order["start"], in_order["end"])
        started = self.by_submit[np.isfinite(start[self.by_submit])]
        sorted_keys = np.sort(keys[:n_sorted], axis=None)
        self.keys = sorted_keys[np.diff(sorted_keys, prepend=-1) != 0]
        self._users = len(records.vocabulary) + _SPARE_LABELS  # and one for every new user
        self.heads, self._latest = link(
            self._jobs[:n_sorted],
            self.by_submit,
            started[np.argsort(start[started], kind="stable")],
            self.resource.grows_while_running,
            self.keys,
            n_slots(self._users, len(self.keys)),
        )
        for j, replaced in enumerate(records.replaced, n_sorted):
            self._link(j, replaced, keys[j])
        self.tally(0, records[f"{target}_request"])

    def to_state(self) -> State:
        lists = {"keys": self.keys, "heads": self.heads, "latest": self._latest}
        return {"jobs": {name: self.jobs[name] for name in _STORED}, "users": self._users, **lists}

    def _restore(self, records: Records, state: State) -> None:
        """The kernels follow these links, so check that they stay inside and come to an end."""
        jobs, n, self._users = self.jobs, len(records), int(state["users"])
        for name in _STORED:
            jobs[name] = state["jobs"][name].reshape(jobs[name].shape)
        for name in _AS_RECORDED:
            jobs[name] = records[name]
        if self.feature_names:
            self.features[:] = self._submissions(records, np.zeros(n))[FEATURE_ROWS:].T
        self.keys = state["keys"].astype(np.int64).ravel()
        self.heads, self._latest = (state[name].astype(np.int32) for name in ("heads", "latest"))
        links = np.ascontiguousarray(jobs["previous"])
        sound = all(((a >= NO_JOB) & (a < n)).all() for a in (links, self.heads, self._latest))
        sound &= self.heads.shape == self._latest.shape == (n_slots(self._users, len(self.keys)),)
        sound &= self._users > len(records.vocabulary)
        sound &= bool((links[:, :STARTED] < np.arange(n, dtype=np.int32)[:, None]).all())
        started = np.append(links[:, STARTED], NO_JOB)
        for _ in range(n.bit_length() if sound else 0):
            started = started[started]
        if not sound or (started != NO_JOB).any():
            raise ValueError("the history's index does not match its records")

    def appended(self, records: Records) -> Self:
        """With the last of these records, which must be the only new one."""
        j = len(records) - 1
        full = j >= len(self._jobs) or len(records.vocabulary) >= self._users
        if full or self._n_used != [j]:
            return type(self)(records, self._options)
        index, self._n_used[0] = copy(self), j + 1
        index.heads, index._latest = self.heads.copy(), self._latest.copy()
        keys = index._pack(records.last(), j, *records.last_evidence(self.resource.name))
        index._link(j, records.replaced[-1], keys[0])
        index._show(records)
        return index

    def _pack(
        self, records: Records, first: int, values: np.ndarray, outcomes: np.ndarray
    ) -> np.ndarray:
        rows = slice(first, first + len(records))
        self._values[rows] = values
        start, end = read_only(records["start"]), read_only(records["end"])
        submitted = self._submissions(records, _scripts(records["name"], records.texts))
        self._features[rows] = submitted[FEATURE_ROWS:].T
        keys = pack(
            self._jobs[rows],
            submitted,
            start,
            end,
            read_only(values),
            read_only(outcomes, np.int32),
        )
        self._jobs["previous"][rows] = NO_JOB
        requests = records[f"{self.resource.name}_request"]
        self._jobs["exceeded"][rows] = (requests > 0) & (values > requests)
        return keys

    def _link(self, j: int, replaced: int, keys: np.ndarray) -> None:
        for key in keys.tolist():
            if not is_listed(key, self.keys):
                self.keys = np.append(self.keys, ~key)
                self.heads = np.append(self.heads, np.int32(NO_JOB))
                self._latest = np.append(self._latest, np.int32(NO_JOB))
        runs = self.resource.grows_while_running
        link_last(self._jobs[: j + 1], replaced, runs, self.keys, self.heads, self._latest)

    def _show(self, records: Records) -> None:
        n = len(records)
        self.jobs, self.limits = self._jobs[:n], read_only(records.limits(self.resource.name))
        self.values, self.features = read_only(self._values[:n]), self._features[:n]

    def model(self, calibration: np.ndarray, plain_settings: Any) -> tuple[Any, ...]:
        """The kernels' `Model`."""
        return self.jobs, self.features, self.nominal, calibration, plain_settings

    def scan(
        self, events: np.ndarray, plain_settings: Any, calibration: np.ndarray, requests: np.ndarray
    ) -> np.ndarray:
        """As the kernel of that name."""
        model = self.model(calibration, plain_settings)
        return scan(events, self.limits, self.values, requests, model)

    def tally(self, first: int, requests: np.ndarray) -> None:
        """Sum up each user's kills by these `requests`, in the jobs from position `first` on."""
        capped = self._options.cap
        tally_from(first, self.jobs, self.limits, self.values, read_only(requests), capped)

    def submissions(self, jobs: NewJobs) -> np.ndarray:
        """The kernels' SUBMISSION matrix."""
        names = jobs.text("name")
        if jobs.count is None:
            return self._submissions(jobs.fields, _script(names))
        return self._submissions(jobs.fields, _scripts(names.codes + 1, [None, *names.texts]))

    def _submissions(self, fields: Any, scripts: Any) -> np.ndarray:
        name, group = fields["name"], fields["group"]
        # For LHCb jobs the type stands in for a name, and the production for a group.
        name = name + fields["job_type"] * (name == NO_LABEL)
        group = group + fields["production"] * (group == NO_LABEL)
        rows = [fields["submit"], fields["user"], group, name, scripts, fields["queue"]]
        others = 1.0
        for limit in map(fields.__getitem__, self.other_limits):
            others = others * (max(1.0, limit) if type(limit) is float else np.fmax(limit, 1.0))
        rows += [fields[self.resource.limit], others, fields["cpus"]]
        rows += [fields[feature] for feature in self.feature_names]
        matrix = np.array(rows, np.float64).reshape(len(rows), -1)
        if self.feature_names:
            features = matrix[FEATURE_ROWS:]
            features[self.nominal[:, None] & (features == NO_LABEL)] = np.nan
        return matrix


@lru_cache(maxsize=2**16)
def _script(name: str | None) -> int:
    """A positive checksum of the name's script, GENERIC, or NO_LABEL."""
    if name is not None and is_generic(name):
        return GENERIC
    script = name and script_of(name)
    return zlib.crc32(script.encode(errors="replace")) // 2 | 1 if script else NO_LABEL


def _scripts(codes: np.ndarray, texts: list[str | None]) -> np.ndarray:
    used, positions = np.unique(codes, return_inverse=True)
    return np.array([_script(texts[code]) for code in used.tolist()], np.int64)[positions]
