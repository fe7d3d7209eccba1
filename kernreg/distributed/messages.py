"""Messages about partitions, retold as messages about the whole table."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

from kernreg.common.errors import InputError
from kernreg.formats.cells.sheet import counted

_COUNT = re.compile(r"(\d[\d,]*) (?:(such \w+?|row|job)s?\b(?![^']*' is not)|(?=negative))")
_OUT_OF = re.compile(r"(skipped )?([\d,]+ (?:row|job)s? of )[\d,]+")
_REASON = re.compile(r"(\d[\d,]*) with ([\w ]+)")
_REASONS_IN_ORDER = ("no events", "unknown hs06", "no CPU time")
_PARTICULARS = re.compile(r"""(?<!column )'[^']*'(?![:\w])|; the first.*|\(.*\)$|[\d,]+|s\b""")


def added_up(warnings: Sequence[Sequence[str]], sizes: Sequence[int]) -> Iterator[str]:
    """One warning of each kind, with the first place and the sum of the partitions' counts."""
    kinds: dict[tuple[str, ...], list[str]] = {}
    for messages, above in zip(warnings, accumulate(sizes, initial=0), strict=False):
        for message in messages:
            kind = (*re.findall(r"column '[^']*'", message)[:1], _PARTICULARS.sub("", message))
            kinds.setdefault(kind, []).append(_shifted(message, above))
    for alike in kinds.values():
        yield _one_for_all(alike, sum(sizes))


def _one_for_all(alike: list[str], rows: int) -> str:
    first = alike[0]
    counts = [found for message in alike if (found := _COUNT.search(message))]
    if len(counts) < len(alike):
        return first
    total, noun = sum(_number(found[1]) for found in counts), counts[0][2]
    amount = counted(total, noun) if noun else f"{total:,} "
    first = first[: counts[0].start()] + amount + first[counts[0].end() :]
    first = _OUT_OF.sub(lambda m: f"{m[1] or ''}{m[2]}{rows + total * bool(m[1]):,}", first, 1)
    if not (first.endswith(")") and _REASON.search(first.rpartition("(")[2])):
        return first
    reasons = Counter(dict.fromkeys(_REASONS_IN_ORDER, 0))
    for message in alike:
        for count, why in _REASON.findall(message.rpartition("(")[2]):
            reasons[why] += _number(count)
    detail = ", ".join(f"{count:,} with {why}" for why, count in reasons.items() if count)
    return f"{first.rpartition('(')[0]}({detail})"


@contextmanager
def rows_counted_from(above: int) -> Iterator[None]:
    """Errors name a row by its place in a partition, which has `above` rows before it."""
    try:
        yield
    except InputError as error:
        raise InputError(_shifted(str(error), above)) from None


@contextmanager
def about_group(by: str | None, key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{by} {key!r}: {error}" if by else str(error)) from None


def _shifted(message: str, above: int) -> str:
    return re.sub(r"\b(in|but) row (\d+)", lambda m: f"{m[1]} row {int(m[2]) + above}", message)


def _number(text: str) -> int:
    return int(text.replace(",", ""))
