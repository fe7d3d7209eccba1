"""What the earlier jobs of each user and name asked for, and how many there were."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernreg.common.model_file import State
from kernreg.common.units import MIB, MINUTE
from kernreg.compute.jit import read_only
from kernreg.compute.requests import policy
from kernreg.compute.requests.codes import KILLED, MEASURED, NO_LABEL
from kernreg.jobs.resources import RESOURCES, Resource
from kernreg.jobs.states import COMPLETED
from kernreg.jobs.store.records import Records

NO_PAST = np.zeros(policy.PAST_SIZE)
_NO_JOBS = np.empty(0, np.int64)


@dataclass(frozen=True)
class OwnPast:
    """For one target, a vector of `compute.requests.policy` for each user and name."""

    target: str
    rows: dict[int, int]  # by family
    table: np.ndarray  # its last row is that of an unknown family
    appended: dict[int, np.ndarray]  # the families that have changed since

    @classmethod
    def of(cls, records: Records, target: str) -> Self:
        keys, table, _ = _scan(records, target, _NO_JOBS)
        rows = records.shared(
            "families", lambda: {key: row for row, key in enumerate(keys.tolist())}
        )
        return cls(target, rows, table, {})

    def to_state(self) -> State:
        families = [*(self.rows | self.appended)]
        table = np.array([*map(self.get, families)]) if self.appended else self.table[:-1]
        return {"families": np.array(families, np.int64), "table": table}

    @classmethod
    def from_state(cls, state: State, target: str) -> Self:
        families, table = state["families"].tolist(), np.vstack([state["table"], NO_PAST])
        if len(table) != len(families) + 1:
            raise ValueError("the users' pasts do not match their names")
        return cls(target, dict(zip(families, range(len(table)), strict=False)), table, {})

    def with_last(self, records: Records) -> Self:
        """After one more record."""
        last = records.last()
        family = int(family_of(last)[0])
        past = self.get(family).copy()
        policy.note_result(
            past, _results(last, self.target, *records.last_evidence(self.target))[0]
        )
        return type(self)(self.target, self.rows, self.table, self.appended | {family: past})

    def get(self, family: int) -> np.ndarray:
        past = self.appended.get(family)
        return self.table[self.rows.get(family, -1)] if past is None else past

    def get_all(self, families: np.ndarray) -> np.ndarray:
        distinct, codes = np.unique(families, return_inverse=True)
        return np.array([*map(self.get, distinct.tolist()), NO_PAST])[codes]


def family_of(jobs: Any) -> Any:
    """One number for a user and a name, from columns or from one job's fields."""
    user, name = jobs["user"], jobs["name"]
    user = user if type(user) is int else user.astype(np.int64)
    return (user << 32) + (name + jobs["job_type"] * (name == NO_LABEL))


def round_steps(resource: Resource) -> tuple[float, float]:
    """A person's request is a multiple of one of these."""
    return (50.0 * MIB, 128.0 * MIB) if resource.unit == "B" else (5.0 * MINUTE, 5.0 * MINUTE)


def is_round(resource: Resource, amounts: Any) -> Any:
    first, second = (amounts / step for step in round_steps(resource))
    return (first == np.rint(first)) | (second == np.rint(second))  # `%` is 20 times as slow


def at_submission(records: Records, target: str) -> np.ndarray:
    """The past of each record's family when it was submitted: (n, PAST_SIZE)."""
    return _scan(records, target, records.by_submit())[2]


def _scan(records: Records, target: str, by_submit: np.ndarray) -> tuple[np.ndarray, ...]:
    keys, families = records.shared(
        "family codes", lambda: np.unique(family_of(records), return_inverse=True)
    )
    table, then = policy.pasts(
        read_only(families, np.int64),
        len(keys) + 1,
        _results(records, target, *records.evidence(target)),
        np.searchsorted(records["end"], records["submit"][by_submit], side="right"),
        read_only(by_submit, np.int64),
    )
    return keys, table, then


def _results(records: Records, target: str, values: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The records as `note_result` takes them."""
    kinds = np.where(outcomes == MEASURED, policy.VALUE, policy.OTHER)
    kinds[outcomes == KILLED] = policy.KILL  # a result, but no measurement of what suffices
    if RESOURCES[target].per_node:
        # Too short for the polling, or with its limit full of page cache. A job without a name
        # may be any program, so its past says nothing of that.
        unknown = (records["state"] == COMPLETED) & (outcomes != MEASURED)
        unknown &= records["name"] != NO_LABEL
        kinds[unknown] = policy.UNMEASURED
        kinds[unknown & (records["memory_is_bound"] > 0)] = policy.AT_LIMIT
    named = (records["name"] | records["job_type"]) != NO_LABEL
    limits = records.limits(target), records.enforced_limits(target)
    odd = ~is_round(RESOURCES[target], limits[0])
    told, times = records[f"{target}_limit"] > 0, (records["submit"], records["end"])
    return np.array([kinds, *limits, values, named, odd, told, *times]).T.copy()
