"""Durations and sizes: the one grammar for options and cells, and units for display."""

import math
import re

from kernreg.common.errors import InputError

MINUTE, HOUR, DAY = 60, 3600, 86400
KIB, MIB, GIB = 2**10, 2**20, 2**30

SECONDS_IN = {
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
# Batch systems mean powers of 1024 by all of these.
BYTES_IN = {
    **dict.fromkeys(("b", "byte", "bytes"), 1.0),
    **{
        prefix + ending: 1024.0**power
        for power, prefix in enumerate("kmgtp", 1)
        for ending in ("", "b", "ib", "i")
    },
}
_MULTIPLES = {
    "s": {"s": 1.0, "min": 60.0, "h": 3600.0},
    "B": {name: 1024.0**n for n, name in enumerate(("B", "KiB", "MiB", "GiB", "TiB", "PiB"))},
}

# These patterns are for lower-case text, and mean the same to `re` and to Arrow's RE2.
# A comma before exactly three digits could separate thousands, so it is not accepted.
_AMOUNT = r"(?:\d+(?:\.\d*|,\d\d?)?|\.\d+)(?:e\+?\d\d?)?"
SIZE = rf"^(?P<amount>{_AMOUNT})\s*(?P<unit>[a-z]+)$"
CLOCK = r"^(?:(?P<d>\d+)(?:-| days?,? ))?(?P<h>\d+):(?P<m>[0-5]?\d):(?P<s>[0-5]?\d(?:\.\d+)?)$"
# Only for Slurm's output: elsewhere 1:30 could as well be an hour and a half.
SLURM_MINUTES = r"^(?P<m>\d+):(?P<s>[0-5]?\d(?:\.\d+)?)$"
_SLURM_OPTION = r"^(?P<d>\d+)-(?P<h>\d\d?)(?::(?P<m>[0-5]?\d))?$"
_NO_HOURS = r"^00?:(?P<m>\d+):(?P<s>[0-5]?\d)$"  # 0:90:00, which sbatch accepts
_TERM = rf"({_AMOUNT})\s*([a-z]+)\s*"


def seconds_of(word: str) -> float:
    """The seconds in a clock form or in amounts with units, in lower case; otherwise NaN."""
    for pattern in (CLOCK, _SLURM_OPTION, _NO_HOURS) if ":" in word or "-" in word else ():
        if clock := re.match(pattern, word):
            return sum(float(n) * SECONDS_IN[unit] for unit, n in clock.groupdict("0").items())
    if not re.fullmatch(f"(?>{_TERM}){{1,5}}", word):
        return math.nan
    return sum(_number(n) * SECONDS_IN.get(unit, math.nan) for n, unit in re.findall(_TERM, word))


def parse_duration(text: str) -> float:
    """Seconds from `5400`, `90m`, `1h 30m`, `1 day, 2:03:04`, `H:MM:SS` or `D-HH[:MM[:SS]]`."""
    word = text.strip().lower()
    seconds = _number(word) if re.fullmatch(_AMOUNT, word) else seconds_of(word)
    if math.isnan(seconds):
        raise InputError(
            f"{text!r} is not a duration; write it as 90m, 1h30m, 01:30:00, 2-00:00:00 or in "
            "seconds"
        )
    return seconds


def parse_size(text: str, unit: float = 1.0) -> float:
    """Bytes from `512M`, `1.5 GB`, `4GiB`, `512 bytes`, or a bare number of `unit` bytes."""
    word = text.strip().lower()
    if re.fullmatch(_AMOUNT, word):
        return _number(word) * unit
    size = re.match(SIZE, word)
    if size is None or size["unit"] not in BYTES_IN:
        raise InputError(f"{text!r} is not a size; write it as 512M, 1.5G or in bytes")
    return _number(size["amount"]) * BYTES_IN[size["unit"]]


def display_unit(base: str, typical: float) -> tuple[str, float]:
    """The multiple of `s` or `B` that suits a value, and its size; other units stay as they are."""
    multiples = _MULTIPLES.get(base, {}).items()
    return [(base, 1.0), *((unit, size) for unit, size in multiples if abs(typical) >= size)][-1]


def readable_duration(seconds: float) -> str:
    """Such as `12.3 s`, `4m 05s` or `26h 03m`."""
    if seconds < 59.95:
        return f"{seconds:.3g} s"
    if round(seconds) < HOUR:
        return "{}m {:02}s".format(*divmod(round(seconds), 60))
    return "{}h {:02}m".format(*divmod(round(seconds / MINUTE), 60))


def readable_size(size: float) -> str:
    """Such as `410 MiB` or `1.5 GiB`."""
    unit, factor = display_unit("B", size)
    return f"{size / factor:.4g} {unit}"


READABLE = {"s": readable_duration, "B": readable_size}  # by unit


def ceil_div(dividend: int, divisor: int) -> int:
    """The quotient, rounded up."""
    return -(-dividend // divisor)


def _number(amount: str) -> float:
    return float(amount.replace(",", "."))
