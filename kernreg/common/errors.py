"""Errors and warnings. Their messages are made of parts, so that counts and rows stay numbers."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from kernreg.common.text import counted


@dataclass(frozen=True)
class Count:
    """How many rows or values a message is about, such as `3 rows`."""

    number: int
    noun: str = ""

    def __str__(self) -> str:
        return counted(self.number, self.noun) if self.noun else f"{self.number:,}"


class Total(Count):
    """The size of the table, as in `3 rows of 2,000`."""


@dataclass(frozen=True)
class Reasons:
    """A count for each reason, such as `3 with no events, 1 with no CPU time`."""

    counts: Mapping[str, int]

    def __str__(self) -> str:
        return ", ".join(f"{count:,} with {why}" for why, count in self.counts.items() if count)


@dataclass(frozen=True)
class Row:
    """A row's number in the table, such as `row 7`."""

    number: int

    def __str__(self) -> str:
        return f"row {self.number}"


Part = str | Count | Reasons | Row


class InputError(ValueError):
    """A file, table or argument cannot be used; the message names the cause."""

    def __init__(self, *parts: Part) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts = parts


class DataWarning(UserWarning):
    """Something in the data was skipped or assumed.

    Attributes:
        kind: The sort of problem, such as `skipped_rows`; None if the message alone tells.
        place: The column or file that has it, or None.
    """

    def __init__(self, *parts: Part, kind: str | None = None, place: str | None = None) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts, self.kind, self.place = parts, kind, place

    @property
    def count(self) -> int | None:
        """How many rows or values it concerns, or None."""
        return next((int(part.number) for part in self.parts if type(part) is Count), None)


_collected: ContextVar[list[DataWarning] | None] = ContextVar("kernreg_warnings", default=None)


def warn(*parts: Part, kind: str | None = None, place: str | None = None) -> None:
    """Issue a `DataWarning`."""
    reissue(DataWarning(*parts, kind=kind, place=place))


def reissue(warning: DataWarning) -> None:
    """Issue a warning that was collected."""
    if (found := _collected.get()) is not None:
        found.append(warning)
    else:
        warnings.warn(warning, stacklevel=4)


@contextmanager
def collected_warnings() -> Iterator[list[DataWarning]]:
    """List this thread's warnings instead; `warnings.catch_warnings` is not thread-safe."""
    found: list[DataWarning] = []
    token = _collected.set(found)
    try:
        yield found
    finally:
        _collected.reset(token)
