"""What is measured, in which unit, and how its values are written."""

import math
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple, Self

UNKNOWN = "–"
_UNBREAKABLE = "\N{NO-BREAK SPACE}"
_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"  # part of the spelling in some scripts

_JOB_QUANTITIES = {
    "runtime": ("run time", "s"),
    "cpu_time": ("CPU time", "s"),
    "time_per_event": ("time per event", "HS06 s"),
    "memory": ("memory", "B"),
}
_MULTIPLES = {
    "s": {"s": 1.0, "min": 60.0, "h": 3600.0},
    "B": {name: 1024.0**power for power, name in enumerate(("B", "KiB", "MiB", "GiB", "TiB"))},
}


class Quantity(NamedTuple):
    name: str
    unit: str | None  # None for a column of a plain table, which does not say

    @classmethod
    def of(cls, target: str, virtual: bool = False) -> Self:
        """A column of a job table; any other name has no known unit."""
        name, unit = _JOB_QUANTITIES.get(target, (target, None))
        return cls("virtual memory" if virtual and target == "memory" else name, unit)

    @property
    def title(self) -> str:
        """The name at the start of a line. A user's column keeps its spelling."""
        return self.name[0].upper() + self.name[1:] if self.unit else self.name

    def scale(self, typical: float) -> tuple[str, float]:
        """The unit that suits values of this size, and how many base units it holds."""
        multiples = list(_MULTIPLES.get(self.unit or "", {}).items())
        if not multiples:
            return self.unit or "the table's unit", 1.0
        fitting = [(unit, size) for unit, size in multiples if abs(typical) >= size]
        return (fitting or multiples[:1])[-1]

    def show(self, value: float | None) -> str:
        """Such as `2.5 h`, `410 MiB` or `12.3`."""
        if value is None or not math.isfinite(value):
            return UNKNOWN
        unit, size = self.scale(value)
        shown = f"{number(value / size)} {unit}" if self.unit else number(value)
        return shown.replace(" ", _UNBREAKABLE)


def number(value: float | None) -> str:
    """Three significant digits, or all the whole ones."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    return f"{value:,.0f}" if 100 <= abs(value) < 1e13 else f"{value:z.3g}"


def percent(share: float | None) -> str:
    if share is None or not math.isfinite(share):
        return UNKNOWN
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    whole = share == 0 or share == 1 or 0.1 <= abs(share) < 0.99 or abs(share) > 1.01
    return f"{share:z,.0%}" if whole else f"{share:z.1%}".replace(".0%", "%")


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def compared(ours: float, theirs: float, than: str) -> str:
    """Such as `31% less than the users'`, whichever way it turned out."""
    if ours == theirs or (theirs > 0 and abs(ours / theirs - 1) < 0.005):
        return f"about the same as {than}"
    if not theirs > 0:
        return f"more than {than}"
    if ours >= 2 * theirs:
        return f"{number(ours / theirs)} times as much as {than}"
    change = ours / theirs - 1
    return f"{percent(abs(change))} {'more' if change > 0 else 'less'} than {than}"


def listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def readable(text: object, longest: int) -> str:
    """One line with control characters spelt out. A long one keeps both ends, which differ most."""
    line = str(text)
    if len(line) > longest:
        line = f"{line[: longest // 2]}…{line[len(line) - (longest - 1) // 2 :]}"
    return "".join(c if _harmless(c) else ascii(c)[1:-1] for c in line)


def _harmless(c: str) -> bool:
    return c.isprintable() or c in _JOINERS or unicodedata.category(c) == "Zs"
