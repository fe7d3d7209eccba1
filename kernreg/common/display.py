"""What is measured, in which unit, and how its values are written."""

import math
from typing import NamedTuple

from kernreg.common.units import display_unit

UNKNOWN = "–"
UNBREAKABLE = "\N{NO-BREAK SPACE}"


class Quantity(NamedTuple):
    """What is measured, and in which unit."""

    name: str
    unit: str | None  # None for a column of a plain table, which does not say

    @property
    def title(self) -> str:
        """The name at the start of a line. A user's column keeps its spelling."""
        return self.name[0].upper() + self.name[1:] if self.unit else self.name

    def scale(self, typical: float) -> tuple[str, float]:
        """The unit that suits values of this size, and how many base units it holds."""
        return display_unit(self.unit or "the table's unit", typical)

    def show(self, value: float | None) -> str:
        """Such as `2.5 h`, `410 MiB` or `12.3`."""
        if value is None or not math.isfinite(value):
            return UNKNOWN
        unit, size = self.scale(value)
        shown = f"{number(value / size)} {unit}" if self.unit else number(value)
        return shown.replace(" ", UNBREAKABLE)


def number(value: float | None) -> str:
    """Three significant digits, or all the whole ones."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    return f"{value:,.0f}" if 100 <= abs(value) < 1e13 else f"{value:z.3g}"


def percent(share: float | None) -> str:
    """Such as `31%` or `2.5%`; never rounded to none or all."""
    if share is None or not math.isfinite(share):
        return UNKNOWN
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    whole = share == 0 or share == 1 or 0.1 <= abs(share) < 0.99 or abs(share) > 1.01
    return f"{share:z,.0%}" if whole else f"{share:z.1%}".replace(".0%", "%")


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
