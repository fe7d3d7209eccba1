"""Which records are of one job: the rule for files read together, for updates and for posts.

The rows of one table are distinct jobs. A row of a later table is the job of an earlier one if both
have one id and were submitted or ended at one moment, whatever else they say. With less to go by,
such as an id alone or no id, nothing else may differ; but where a user, submission and end agree,
they stand in for an id. Any column may be missing from either, even the id.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernreg.common.optional import pd
from kernreg.common.units import DAY
from kernreg.compute.requests.text_hash import mixed
from kernreg.jobs.schema import OUTCOME_COLUMNS, TIME_COLUMNS
from kernreg.jobs.states import COMPLETED
from kernreg.jobs.store.keys import Hashes, JobHashes, cluster_hash, ordinals, with_number
from kernreg.jobs.store.records import LACKS, UNTIMED, Records

_SAME_SECONDS, _SAME_SHARE = 1.0, 1e-3  # formats round times and amounts in their own ways
_MAX_TURNS = 6
# Where keys differ, a pair must share its id and this column, with the earlier and the later record
# finished (True), unfinished (False) or either. The surest come first.
_CLUES: tuple[Any, ...] = (
    ("end", True, True),
    ("runtime", True, True),
    ("memory", True, True),
    ("start", False, None),
    ("start", None, False),
    ("submit", None, None),
    ("", False, None),
    ("", None, False),
    ("", True, True),
)
_END_ALONE = "end"  # the last clue, for a pair of which one has no id


def possible_keys(
    records: Records, hashes: JobHashes, clusters: Iterable[str | None]
) -> list[Hashes]:
    """Each record's key, then those that its job has in exports with other columns.

    Args:
        clusters: Those that a record which names none may belong to.
    """
    finished, stems = records["end"] < np.inf, [hashes.record]
    if (
        reusable := finished
        & (records["lacks"] & (LACKS["id"] | LACKS["submit"]) == LACKS["submit"])
    ).any():
        # An id alone may come again in another run, so a result is part of a finished job's key.
        result = np.where(np.isnan(records["runtime"]), records["memory"], records["runtime"])
        result = np.where(_is_untimed(records), result, records["end"])
        stems.insert(0, with_number(hashes.record, np.where(reusable, result, np.nan)))
    places, unplaced = [hashes.cluster], hashes.cluster == 0
    if not unplaced.all():
        places.append(np.zeros_like(hashes.cluster))
    if unplaced.any():
        places += [np.where(unplaced, cluster_hash(name), hashes.cluster) for name in clusters]
    # Numbered apart, so that a table may hold a job's unfinished record beside its final one.
    stems = [s + ordinals(s + hashes.cluster + finished).astype(np.uint64) for s in stems]
    return [mixed(stem + place) for stem in stems for place in places]


def earlier_records(
    old: Records, ignored: ArrayLike, new: Records, rows: np.ndarray, keys: Sequence[Hashes]
) -> tuple[np.ndarray, np.ndarray]:
    """For these `rows` of `new`, the position in `old` of the same job, or -1.

    Args:
        ignored: The positions of old records that do not count.
        keys: As from `possible_keys`, for all of `new`.

    Returns:
        Those positions, and for each of the `keys` a mask of the rows whose key an old record has.
    """
    near, asking = overlap(old["id"], new["id"][rows])
    if _lack_id(old).any() or _lack_id(new).any():
        by_end, ending = overlap(old["end"], np.nan_to_num(new["end"][rows], posinf=-np.inf))
        near, asking = near | by_end, asking | ending
    held = np.zeros((len(keys), len(rows)), bool)
    for k, key in enumerate(keys):
        by_key, held[k] = overlap(old["key"], key[rows])
        near |= by_key
    earlier, asking = np.full(len(rows), -1), np.flatnonzero(asking | held.any(axis=0))
    if len(asking) == 0:
        return earlier, held
    near = np.flatnonzero(near)
    near = near[~np.isin(near, ignored)]
    twins = np.append(_twins(old, near), _twins(new, rows[asking]))
    for i, j in _suggestions(old, near, new, rows, asking, keys, earlier):
        one = _is_one_job(old.take(i), new.take(rows[j]), twins)
        earlier[j[one]] = i[one]
    return earlier, held


def overlap(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the values that the other side has too."""
    if len(a) < len(b):
        return overlap(b, a)[::-1]
    if len(b) == 1:
        return (found := a == b[0]), found.any(keepdims=True)
    found = pd.Index(a, copy=False).isin(b)
    return found, pd.Index(b, copy=False).isin(a[found])


def unequal(a: Records, b: Records, names: Iterable[str]) -> set[str]:
    """Those of the columns that are worth a closer look. In a repeat, none is."""
    both = a.columns.keys() & b.columns.keys()
    return {n for n in names if n not in both or a.columns[n].tobytes() != b.columns[n].tobytes()}


def differ(name: str, a: np.ndarray, b: np.ndarray, exactly: bool = False) -> np.ndarray:
    """Where two values of a column, from `Records.told`, are known and are not the same."""
    if name in TIME_COLUMNS:
        return np.asarray(np.abs(a - b) >= _SAME_SECONDS)
    return np.asarray(
        np.abs(a - b) > (0 if exactly or name == "state" else _SAME_SHARE * np.abs(a))
    )


def _suggestions(
    old: Records,
    near: np.ndarray,
    new: Records,
    rows: np.ndarray,
    asking: np.ndarray,
    keys: Sequence[Hashes],
    earlier: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of positions in `old` and in `rows`, among those that `earlier` has not yet paired."""
    for clue in (*keys, *_CLUES, _END_ALONE):
        for turn in range(_MAX_TURNS):
            if len(near) == 0 or len(asking) == 0:
                return
            if isinstance(clue, tuple):
                name, old_finished, new_finished = clue
                i, a = _marks(old, near, name, old_finished)
                j, b = _marks(new, rows[asking], name, new_finished)
                i, j = near[i], asking[j]
            elif isinstance(clue, str):
                i, j = near[old["end"][near] < np.inf], asking
                a, b = old["end"][i], new["end"][rows[j]]
            else:
                i, a, j, b = near, old["key"][near], asking, clue[rows[asking]]
            # Equal marks pair off in order, shifted by the turn, as all pairs would be too many.
            order = np.argsort(a, kind="stable")
            (first, n_old), (_, n_new) = _among(a[order], b), _among(np.sort(b), b)
            if not (n_old.any() and turn < (sizes := np.maximum(n_old, n_new))[n_old > 0].max()):
                break
            places = (ordinals(b) + turn) % sizes
            found = places < n_old
            i, j = i[order[(first + places)[found]]], j[found]
            if clue is _END_ALONE:
                found = (_lack_id(old)[i] | _lack_id(new)[rows[j]]) & (old["id"][i] != 0)
                i, j = i[found], j[found]
            if len(i):
                yield i, j
                if (unpaired := earlier[asking] < 0).any():
                    near = near[~np.isin(near, earlier[asking])]
                asking = asking[unpaired]


def _among(ordered: Hashes, hashes: Hashes) -> tuple[np.ndarray, np.ndarray]:
    """For each hash, where its like begin among the `ordered` ones, and how many there are."""
    first = np.searchsorted(ordered, hashes)
    return first, np.searchsorted(ordered, hashes, side="right") - first


def _marks(
    records: Records, rows: np.ndarray, name: str, finished: bool | None
) -> tuple[np.ndarray, Hashes]:
    """The places among `rows` that a clue applies to, and their hashes."""
    ended = records["end"][rows] < np.inf
    values = records.told(name, rows) if name else np.full(len(rows), np.nan)
    usable = (ended == (ended if finished is None else finished)) & (records["id"][rows] != 0)
    places = np.flatnonzero(usable & ~(np.isnan(values) & (name in TIME_COLUMNS)))
    return places, with_number(records["id"][rows[places]], values[places])


def _twins(records: Records, rows: np.ndarray) -> Hashes:
    """Ids that several finished jobs of one submission share, such as the tasks of an array."""
    if len(rows) < 2:
        return records["id"][:0]
    rows = rows[records["end"][rows] < np.inf]
    moments = np.where(_lack_id(records)[rows], records["end"][rows], records["submit"][rows])
    marks = with_number(records["id"][rows], moments)
    return records["id"][rows[ordinals(with_number(marks, records.told("cluster", rows))) > 0]]


def _is_one_job(old: Records, new: Records, twins: Hashes) -> np.ndarray:
    """For each pair of records with one id or key."""
    apart: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(new), bool))
    for name in unequal(old, new, {*old.facts} & {*new.facts}):
        apart[name] = differ(name, old.told(name), new.told(name), old.is_label(name))
    same = {n: np.abs(old.told(n) - new.told(n)) < _SAME_SECONDS for n in ("submit", "end")}
    named = ~(_lack_id(old) | _lack_id(new))
    # A date without a time of day is shared by many jobs.
    timed = same["submit"] & same["end"] & (new.told("end") % DAY > 0) & ~apart["start"]
    alike = ~np.any([apart[name] for name in {*apart} - {*OUTCOME_COLUMNS} | {"user"}], axis=0)
    sure = np.where(named, same["submit"] | same["end"], timed & alike & (old["id"] == new["id"]))
    sure &= ~np.isin(new["id"], twins)
    old_ended, new_ended = old["end"] < np.inf, new["end"] < np.inf

    # Only a job that did not complete is run again, and never by another user.
    first_state = np.where(old["end"] < new["end"], old["state"], new["state"])
    another = apart["end"] & (apart["start"] & (first_state == COMPLETED) | apart["user"])
    finished = np.where(sure, ~another, ~np.any([*apart.values()], axis=0))

    # A requeued job gets a new submit time, so an id's later record closes its unfinished one.
    began_later = np.where(old_ended, _began_after(new, old), new_ended & _began_after(old, new))
    unlike = apart["user"] | apart["name"] | began_later | (~named & apart["start"])
    one = np.where(old_ended & new_ended, finished, sure | ~unlike)
    return np.asarray(one & ~apart["cluster"])


def _began_after(unfinished: Records, finished: Records) -> np.ndarray:
    later = unfinished.told("submit") - finished.told("submit") >= _SAME_SECONDS
    return np.asarray(later | (unfinished.told("start") > finished.told("end")))


def _lack_id(records: Records) -> np.ndarray:
    return np.asarray(records["lacks"] & LACKS["id"] != 0)


def _is_untimed(records: Records) -> np.ndarray:
    return np.asarray(records["lacks"] & UNTIMED == UNTIMED)
