"""How a model tells the service's journal what it has forgotten, without the texts themselves."""

import hashlib
import time
from collections.abc import Collection, Mapping
from typing import Any

from kernreg.jobs.arrays import find_extra
from kernreg.jobs.schema import our_names
from kernreg.jobs.values import read_label

FORGOTTEN = "forgotten"  # a key of the model's notes, until a journal has been cleared


def noted(notes: Mapping[str, Any], labels: Mapping[str, Collection[str]]) -> dict[str, Any]:
    """The notes of a model that has just lost the jobs with one of the texts in each column."""
    digests = {name: [*map(_digest, texts)] for name, texts in labels.items()}
    note = {"at": time.time_ns(), "labels": digests}
    return {**notes, FORGOTTEN: [*notes.get(FORGOTTEN, ()), note]}


def is_forgotten(record: Mapping[str, Any], posted: int, notes: Mapping[str, Any]) -> bool:
    """For a record that was posted at this time, in nanoseconds since 1970."""
    job = dict(zip(our_names(tuple(record)), record.values(), strict=True))

    def has(name: str, digests: Collection[str]) -> bool:
        text = read_label(name, job.get(find_extra([name], job).get(name, name)))
        return text is not None and _digest(text) in digests

    asked = (note["labels"] for note in notes.get(FORGOTTEN, ()) if posted <= note["at"])
    return any(all(has(*label) for label in labels.items()) for labels in asked)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
