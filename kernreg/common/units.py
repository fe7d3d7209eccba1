"""Single durations and sizes, as people type them and like to read them."""

import re

from kernreg.common.errors import InputError

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e\+?\d{1,2})?"
_SECONDS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_PREFIXES = "kmgtp"


def parse_duration(text: str) -> float:
    """Seconds from `5400`, `90m`, `1h 30m`, or Slurm's `HH:MM:SS` and `D-HH[:MM[:SS]]`."""
    words = text.strip().lower()
    if re.fullmatch(_NUMBER, words):
        return float(words)
    # A bare 1:30 is refused: it is 90 s to Slurm, and an hour and a half to most people.
    if clock := re.fullmatch(r"(\d+)-(\d+(?::\d+){0,2})|(\d+:\d+:\d+)", words):
        fields = [clock[1] or 0, *(clock[2] or clock[3]).split(":")]
        return sum(float(n) * unit for n, unit in zip(fields, (86400, 3600, 60, 1), strict=False))
    term = rf"({_NUMBER})\s*([a-z]+)\s*"
    terms = re.findall(term, words)
    if terms and not re.sub(term, "", words) and all(unit in _SECONDS for _, unit in terms):
        return sum(float(number) * _SECONDS[unit] for number, unit in terms)
    raise InputError(
        f"{text!r} is not a duration; write it as 90m, 1h30m, 01:30:00, 2-00:00:00 or in seconds"
    )


def parse_size(text: str) -> float:
    """Bytes from `4096`, `512M`, `1.5 GB` or `4GiB`. As in Slurm, every step is 1024."""
    size = re.fullmatch(rf"({_NUMBER})\s*(?:([{_PREFIXES}])i?)?b?", text.strip().lower())
    if size is None:
        raise InputError(f"{text!r} is not a size; write it as 512M, 1.5G or in bytes")
    return float(size[1]) * 1024.0 ** (_PREFIXES.index(size[2]) + 1 if size[2] else 0)


def readable_duration(seconds: float) -> str:
    """Such as `12.3 s`, `4m 05s` or `26h 03m`."""
    if seconds < 59.95:
        return f"{seconds:.3g} s"
    if round(seconds) < 3600:
        return "{}m {:02}s".format(*divmod(round(seconds), 60))
    return "{}h {:02}m".format(*divmod(round(seconds / 60), 60))


def readable_size(size: float) -> str:
    """Such as `410 MiB` or `1.5 GiB`."""
    steps = min(max(int(size).bit_length() - 1, 0) // 10, len(_PREFIXES))
    return f"{size / 1024**steps:.4g} " + (f"{_PREFIXES[steps - 1].upper()}iB" if steps else "B")
