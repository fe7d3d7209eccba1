"""Between Arrow's arrays, which hold cells, and NumPy's, which hold values and masks."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

TEXT = pa.large_string()
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


def joined(parts: Sequence[Any]) -> Any:
    """Chunked arrays end to end, without a copy unless whole numbers meet fractions."""
    kinds = {part.type for part in parts} or {TEXT}
    kind = kinds.pop() if len(kinds) == 1 else pa.float64()
    return pa.chunked_array([c for part in parts for c in part.cast(kind, False).chunks], kind)


def mask(flags: Any) -> Mask:
    """Arrow booleans as a NumPy array, with null as false."""
    known = flags.fill_null(False) if flags.null_count else flags
    return np.asarray(known.to_numpy(zero_copy_only=False), bool)


def matches(values: Any, pattern: str) -> Mask:
    """Where the text matches a regular expression (RE2, so in linear time)."""
    return mask(pc.match_substring_regex(values, pattern))


def among(values: Any, words: Iterable[str]) -> Mask:
    """Where the text is one of the words."""
    return mask(pc.is_in(values, pa.array(list(words), TEXT)))


def blanked(values: Any, where: Mask) -> Any:
    """The values, with null in some places."""
    return pc.if_else(where, pa.scalar(None, values.type), values) if where.any() else values


def distinct(values: Any) -> tuple[Any, NDArray[np.int32]]:
    """The distinct values, and each cell's index among them; -1 for null."""
    if isinstance(values, pa.Array):
        values = pa.chunked_array([values])
    encoded = values.dictionary_encode().chunks
    if not encoded:
        return pa.array([], values.type), np.empty(0, np.int32)
    codes = np.concatenate([chunk.indices.fill_null(-1).to_numpy() for chunk in encoded])
    return encoded[-1].dictionary, codes


def floats(values: Any) -> Floats:
    """Arrow numbers as a new float64 array, with NaN for null."""
    numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.require(numbers, requirements="W")


def cast_or_none(values: Any, kind: Any, safe: bool = True) -> Any:
    """The values as another type, if all of them can be."""
    with suppress(pa.ArrowException):
        values.slice(0, 200).cast(kind, safe)  # each failure is slow, so fail on a few
        return values.cast(kind, safe)
    return None


def first_known(*choices: Floats) -> Floats:
    """In each place, the first value that is not NaN."""
    result = choices[0]
    for choice in choices[1:]:
        if (unknown := np.isnan(result)).any():
            result = np.where(unknown, choice, result)
    return result


def positive(values: Floats) -> Floats:
    """NaN in place of zero and below."""
    return np.where(values > 0, values, np.nan) if (values <= 0).any() else values
