"""The commonest cells, recognised straight from Arrow's buffers.

A large export is mostly cells such as `01:02:03` and `1043168K`. Regular expressions would take
ten times as long over them as splitting the file does. Whatever is not recognised here is left
to the general parsers, and tests compare the two.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kernreg.formats.cells.arrays import Floats, Mask, blanked, floats, mask

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]

_EVERY_BYTE = 0x0101010101010101
# By a cell's length: which bytes of an eight-byte word that ends with the cell belong to it.
_OWN_BYTES = np.array([(2**64 - 1) << (64 - 8 * n) & (2**64 - 1) for n in range(9)], np.uint64)
_BYTES_IN = np.full(256, np.nan)
_BYTES_IN[list(b"KMGT")] = 1024.0 ** np.arange(1, 5)


def first_bytes(values: Any) -> Bytes:
    """Each cell's first byte; 0 for an empty or null one."""
    return _by_chunk(values, lambda data, at: _taken(data, at[:-1], at), np.uint8)


def last_bytes(values: Any) -> Bytes:
    """Each cell's last byte; 0 for an empty or null one."""
    return _by_chunk(values, lambda data, at: _taken(data, at[1:] - 1, at), np.uint8)


def contains(values: Any, character: str) -> Mask:
    """Which cells have this ASCII character."""

    def found(data: Bytes, offsets: Offsets) -> Mask:
        cells = np.zeros(len(offsets), bool)
        cells[np.searchsorted(offsets, np.flatnonzero(data == ord(character)), "right") - 1] = True
        return cells[:-1]

    return _by_chunk(values, found, bool)


def is_tidy(values: Any) -> bool:
    """Whether all is ASCII, and no cell is empty or has a blank or an apostrophe at its edge."""
    if any(_buffers(chunk)[0].max() > 127 for chunk in _chunks(values)):
        return False
    first, last = first_bytes(values), last_bytes(values)
    suspect = (first <= ord(" ")) | (last <= ord(" ")) | (first == ord("'"))
    return bool(np.count_nonzero(suspect) == values.null_count)


def fingerprints(values: Any, up_to: str = "") -> NDArray[np.uint64]:
    """A hash of each cell's last 16 bytes, or of those before its first ASCII character `up_to`."""

    def fingerprint(data: Bytes, offsets: Offsets) -> NDArray[np.uint64]:
        ends = offsets[1:]
        if up_to:
            marks = np.append(np.flatnonzero(data == ord(up_to)), len(data))
            ends = np.minimum(marks[np.searchsorted(marks, offsets[:-1])], ends)
        lengths = ends - offsets[:-1]
        tail = _word_before(data, ends) & _OWN_BYTES[np.minimum(lengths, 8)]
        if lengths.max() <= 8:
            return tail
        head = _word_before(data, ends - 8) & _OWN_BYTES[np.clip(lengths - 8, 0, 8)]
        return tail + (head ^ (head >> 29)) * np.uint64(0x9E3779B97F4A7C15)

    return _by_chunk(values, fingerprint, np.uint64)


def may_repeat(values: Any) -> Mask:
    """True for every cell that occurs twice, and for few others."""
    prints = fingerprints(values)
    ordered = np.sort(prints)
    return np.isin(prints, ordered[1:][ordered[1:] == ordered[:-1]])


def clock_seconds(values: Any, *, slurm: bool) -> Floats:
    """Seconds for `HH:MM:SS`, `D-HH:MM:SS` and, from Slurm, `MM:SS.mmm`; else NaN."""

    def seconds(data: Bytes, offsets: Offsets) -> Floats:
        lengths = np.diff(offsets)
        word = _word_before(data, offsets[1:])
        lead = (data.take(offsets[:-1], mode="clip") - np.uint8(ord("0"))).astype(np.int32)
        clock, d = _digits(word, b"00:00:00")
        clock &= (d[3] < 6) & (d[6] < 6)
        days = (
            (lengths == 10) & (lead < 10) & (data.take(offsets[:-1] + 1, mode="clip") == ord("-"))
        )
        whole = (d[0] * 10 + d[1]) * 3600 + (d[3] * 10 + d[4]) * 60 + d[6] * 10 + d[7]
        result = np.where(clock & (days | (lengths == 8)), whole + days * lead * 86400, np.nan)
        if slurm and len(short := np.flatnonzero((lengths == 9) & (lead < 6))):
            fits, d = _digits(word[short], b"0:00.000")
            milliseconds = d[2] * 10_000 + d[3] * 1000 + d[5] * 100 + d[6] * 10 + d[7]
            total = milliseconds / 1000 + (lead[short] * 10 + d[0]) * 60
            result[short] = np.where(fits & (d[2] < 6), total, np.nan)
        return result

    return _by_chunk(values, seconds, np.float64)


def whole_amounts(values: Any, unit: float) -> Floats:
    """Bytes for digits before K, M, G, T or nothing (then in `unit`); else NaN."""
    digits, factor = pc.ascii_rtrim(values, "KMGT"), _BYTES_IN[last_bytes(values)]
    letters = floats(pc.subtract(pc.binary_length(values), pc.binary_length(digits)))
    fits = mask(pc.ascii_is_decimal(digits)) & (letters <= 1)
    return floats(blanked(digits, ~fits & (letters >= 0))) * np.where(letters, factor, unit)


def _taken(data: Bytes, places: Offsets, offsets: Offsets) -> Bytes:
    return data.take(places, mode="clip") * (offsets[1:] > offsets[:-1])


def _digits(word: NDArray[np.uint64], pattern: bytes) -> tuple[Mask, NDArray[np.int32]]:
    """Where eight bytes are the pattern with any digit for each 0, and the digits by position."""
    word = word ^ np.uint64(int.from_bytes(pattern, "little"))
    marks = int.from_bytes(bytes(0 if byte == ord("0") else 255 for byte in pattern), "little")
    # Adding 118 leaves the top bit of a byte clear if it is below 10.
    fits = (word | (word + np.uint64(118 * _EVERY_BYTE))) & (128 * _EVERY_BYTE) == 0
    places = word.astype("<u8", copy=False).view(np.uint8).reshape(-1, 8).T.astype(np.int32, "C")
    return fits & (word & np.uint64(marks) == 0), places


def _word_before(data: Bytes, ends: Offsets) -> NDArray[np.uint64]:
    """The eight bytes before each position, as one number."""
    padded = np.concatenate([np.zeros(8, np.uint8), data])
    words = np.ndarray((len(data) + 1,), "<u8", padded, strides=(1,))
    return words[np.maximum(ends, 0)]


def _chunks(values: Any) -> list[Any]:
    chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
    return [chunk for chunk in chunks if len(chunk)]


def _buffers(chunk: Any) -> tuple[Bytes, Offsets]:
    """The bytes of a large_string array, never none, and where its cells begin and end."""
    _, offset_buffer, data_buffer = chunk.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(chunk) + 1, 8 * chunk.offset)
    size = int(offsets[-1] - offsets[0])
    data = np.frombuffer(data_buffer, np.uint8, size, offsets[0]) if size else np.zeros(1, np.uint8)
    offsets = offsets - offsets[0] if offsets[0] else offsets
    if chunk.null_count and np.diff(offsets)[chunk.is_null().to_numpy(zero_copy_only=False)].any():
        return _buffers(pc.fill_null(chunk, ""))  # a null may keep the bytes that it once had
    return data, offsets


def _by_chunk(values: Any, function: Callable[[Bytes, Offsets], Any], dtype: Any) -> Any:
    """One chunk at a time, so that the intermediate arrays stay in the processor's cache."""
    result, done = np.empty(len(values), dtype), 0
    for chunk in _chunks(values):
        result[done : done + len(chunk)] = function(*_buffers(chunk))
        done += len(chunk)
    return result
