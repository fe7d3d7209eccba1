"""The most that a reader accepts. All are far above real use; docs/formats.md states them."""

import psutil

from kernreg.common.errors import InputError
from kernreg.common.units import GIB, MIB

LINE_BYTES = 4 * MIB
LINES_IN_A_CELL = 1000
COLUMNS = 5_000
NESTING = 64
SPARSE_CELLS = 20_000_000  # of a table whose records each bring fields of their own
JSON_RECORD_BYTES = 64 * MIB
XML_REPORT_BYTES = 16 * MIB
INPUT_BYTES = 64 * GIB
# Logs shrink 5 to 50 times under gzip, and a run of one byte 1,000 times.
EXPANSION = 250
EXPANSION_CHECKED_FROM = 64 * MIB


def check_columns(count: int, source: str) -> None:
    """Refuse a table that is too wide."""
    if count > COLUMNS:
        raise InputError(f"{source} has more than {COLUMNS:,} columns, which is the limit")


def check_expansion(size: int, stored: int, source: str) -> None:
    """Refuse input that has grown to `size` bytes from `stored` ones, if that is too much."""
    if size > INPUT_BYTES:
        raise InputError(f"{source} is larger than {INPUT_BYTES // GIB} GiB, the limit")
    if size > max(EXPANSION_CHECKED_FROM, EXPANSION * stored):
        raise InputError(
            f"{source} expands to more than {EXPANSION} times its size, which is the limit; "
            "if that is intended, unpack it first"
        )


def check_memory(size: int, source: str) -> None:
    """Refuse a table that would take `size` bytes if the machine does not have them."""
    total = psutil.virtual_memory().total
    if size > min(total, INPUT_BYTES):
        raise InputError(
            f"{source} would take {size / GIB:,.0f} GiB once read; this machine has "
            f"{total / GIB:,.0f} GiB and the limit is {INPUT_BYTES // GIB} GiB. "
            "Split it, or read fewer columns"
        )
