"""Which of two records of one job wins, and what it takes over from the other.

A finished record beats an unfinished one, and a later run an earlier one. Of two finished records
of one run, the one that came later wins, and the other fills its gaps.
"""

from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from kernreg.jobs.resources import LIMITED
from kernreg.jobs.schema import OUTCOME_COLUMNS, SCHEMA, TIME_COLUMNS
from kernreg.jobs.store.identity import differ, unequal
from kernreg.jobs.store.records import INSTANT, LACKS, UNTIMED, Records


class Outcome(NamedTuple):
    """For each pair.

    Attributes:
        records: The later record, completed from the earlier.
        inherited: For each column that differs, where its value is the earlier one's.
        wins: Whether it is news, and so takes the earlier one's place.
        relabelled: Whether it contradicts the earlier one in what was known at submission.
    """

    records: Records
    inherited: dict[str, np.ndarray]
    wins: np.ndarray
    relabelled: np.ndarray


def combined(old: Records, new: Records) -> Outcome:
    """The records are paired by position, and `new` was made `like` the old ones."""
    old_ended, new_ended = old["end"] < np.inf, new["end"] < np.inf
    moved = {name: differ(name, old.told(name), new.told(name)) for name in TIME_COLUMNS}
    another_run = moved["start"] & moved["end"]
    inherited = _inherited(old, new, same_run=old_ended & ~another_run)
    columns = new.columns | {"serial": old["serial"], "lacks": new["lacks"].copy()}
    for name, rows in inherited.items():
        columns[name] = np.where(rows, old[name], new[name] if name in new.columns else old[name])
        if name not in new.columns:
            columns[name][~rows] = 0 if old.is_label(name) else np.nan
        if name in LACKS:
            columns["lacks"][rows] &= old["lacks"][rows] | ~LACKS[name]
    columns["submit"] = np.minimum(columns["submit"], columns["start"])
    columns["end"] = np.maximum(columns["end"], columns["submit"] + INSTANT)
    both = Records(columns, new.vocabulary)

    nothing = np.zeros(len(new), bool)
    facts = unequal(old, both, both.facts) - {"cluster"} if old_ended.any() else set()
    changed = {name: _changed(name, old, both) for name in facts}
    corrected = np.where(
        another_run, new["end"] > old["end"], reduce(or_, changed.values(), nothing)
    )
    # Of two unfinished records, only a new submission or the start of a run is news.
    started = (new["start"] < np.inf) & ((old["start"] == np.inf) | (new["start"] > old["start"]))
    advanced = np.where(moved["submit"], new["submit"] > old["submit"], started)
    wins = np.where(old_ended, new_ended & corrected, new_ended | advanced)
    inputs = changed.keys() - {*OUTCOME_COLUMNS, *TIME_COLUMNS}
    relabelled = reduce(or_, (changed[n] & ~np.isnan(old.told(n)) for n in inputs), nothing)
    return Outcome(both, inherited, wins, relabelled)


def _inherited(old: Records, new: Records, same_run: np.ndarray) -> dict[str, np.ndarray]:
    names = (old.columns | new.columns).keys() - {"key", "id", "serial", "lacks"}
    names = unequal(old, new, names) | {*TIME_COLUMNS, "state"}
    gaps = {name: np.isnan(new.told(name)) for name in names}
    for name in TIME_COLUMNS:  # a guess from the later record's other times beats an earlier guess
        gaps[name] &= ~np.isnan(old.told(name)) | (new["lacks"] & UNTIMED == UNTIMED)
    for name in names & SCHEMA.keys():
        if SCHEMA[name].kind == "flag":  # it goes with the value that it qualifies
            gaps[name] = np.isnan(new.told(name.partition("_is_")[0]))
    for resource in LIMITED:
        if (enforced := f"{resource.name}_limit") in names:
            # An export without the user's own request gives our limit in its place.
            only_ours = gaps[enforced] & (old[enforced] > 0)
            gaps[resource.limit] = only_ours | np.isnan(new[resource.limit])
    return {
        name: rows & same_run if name in OUTCOME_COLUMNS else rows for name, rows in gaps.items()
    }


def _changed(name: str, old: Records, new: Records) -> np.ndarray:
    """Guesses count as values here, so a record that only confirms one is no news."""
    a, b = (r[name].astype(float) if name in LACKS else r.told(name) for r in (old, new))
    if name in SCHEMA and SCHEMA[name].kind == "flag":
        return np.asarray((a > 0) != (b > 0))
    with np.errstate(invalid="ignore"):  # times that are still to come
        return differ(name, a, b, new.is_label(name)) | (np.isnan(a) & ~np.isnan(b))
