"""Messages about partitions, retold as messages about the whole table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

from kernreg.common.errors import Count, DataWarning, InputError, Part, Reasons, Row, Total


def added_up(
    warnings: Sequence[Sequence[DataWarning]], sizes: Sequence[int]
) -> Iterator[DataWarning]:
    """One warning of each kind and place, with the first example and the partitions' sums."""
    kinds: dict[object, list[tuple[DataWarning, int, int]]] = {}
    for found, size, above in zip(warnings, sizes, accumulate(sizes, initial=0), strict=False):
        for warning in found:
            key = warning.kind or str(warning), warning.place
            kinds.setdefault(key, []).append((warning, size, above))
    for alike in kinds.values():
        first, _, above = alike[0]
        elsewhere = sum(sizes) - sum(size for _, size, _ in alike)
        columns = zip(*(warning.parts for warning, _, _ in alike), strict=True)
        parts = _shifted([_sum(column, elsewhere) for column in columns], above)
        yield DataWarning(*parts, kind=first.kind, place=first.place)


def _sum(parts: Sequence[Any], rows_elsewhere: int) -> Part:
    first: Part = parts[0]
    if isinstance(first, Count):
        number = sum(part.number for part in parts)
        return Total(number + rows_elsewhere) if type(first) is Total else Count(number, first.noun)
    if isinstance(first, Reasons):
        return Reasons({why: sum(part.counts[why] for part in parts) for why in first.counts})
    return first


@contextmanager
def rows_counted_from(above: int) -> Iterator[None]:
    """Errors name a row by its place in a partition, which has `above` rows before it."""
    try:
        yield
    except InputError as error:
        raise InputError(*_shifted(error.parts, above)) from None


@contextmanager
def about_group(by: str | None, key: str) -> Iterator[None]:
    """Errors say which group they are about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{by} {key!r}: " if by else "", *error.parts) from None


def _shifted(parts: Sequence[Part], above: int) -> list[Part]:
    return [Row(part.number + above) if isinstance(part, Row) else part for part in parts]
