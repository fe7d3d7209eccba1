"""Telling whether a file without a final line end stops in the middle of its last cell."""

import re
from collections.abc import Iterable

from kernreg.jobs.states import state_name

REASON = "the file ends in the middle of it"
_LEADING_NUMBER = re.compile(r"(?<![\d:T-])(?!0$)\d+")
# The unit of a size, or more of a clock or date.
_MISSING_END = re.compile(r"([.,]9+)? ?[KMGTB]i?B?[nc]?$|[:9-]")


def is_cut(cell: str, usual: Iterable[str]) -> bool:
    """Whether the cell is shaped like the start of a usual one, and like none of them whole.

    So `188` is cut among `1043168K`, `01:0` among `02:03:04`, and `COMPL` among `COMPLETED`.
    """
    shape, shapes = _shape(cell), set(map(_shape, usual))
    longer = [other for other in shapes if other.startswith(shape)] if shape not in shapes else []
    if cell[:1].isdigit():
        return any(_MISSING_END.match(other, len(shape)) for other in longer)
    return state_name(cell) is None and any(map(state_name, longer))


def _shape(cell: str) -> str:
    shape = _LEADING_NUMBER.sub("9", cell.strip())
    return shape if shape == "0" else re.sub(r"\d", "9", shape)
