"""The records of a JSON file, one at a time: JSON Lines, an array, or an object with `jobs`."""

import json
import re
from collections.abc import Iterator

import ijson
import numpy as np

from kernreg.common.errors import InputError, warn
from kernreg.common.text import quoted
from kernreg.common.units import MIB
from kernreg.formats import limits
from kernreg.formats.cells.sheet import Skipped
from kernreg.formats.containers.record_sheet import Record
from kernreg.formats.containers.source import Source

# Besides blanks: code fences and comments, which come along when JSON is pasted.
_START = re.compile(r'(?:[ \t\n]+|(?:```|//)[^\n]*\n)*+(\{\s*["}]|\[\s*[{\[\]])')
_WITH_JOBS = re.compile(r'"jobs"\s*:\s*\[\s*[{\]]|"meta"\s*:\s*\{\s*"(?i:plugin|slurm|client)"')
_SACCT_ERRORS = re.compile(r'"errors"\s*:\s*\[\s*(\{[^\]]*)')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def is_json(head: str) -> bool:
    """Whether the text begins like JSON records."""
    return _START.match(head) is not None


def json_records(source: Source) -> tuple[Iterator[Record], str]:
    """Each object with its number, and what that counts: "line" or "record"."""
    start = _START.match(source.head)
    first = source.head[start.start(1) if start else 0 :].partition("\n")[0].rstrip(", ")
    if first.startswith("["):
        return _streamed(source, "item"), "record"
    if _WITH_JOBS.search(source.head):
        return _streamed(source, "jobs.item"), "record"
    return (
        (_json_lines(source), "line") if first.endswith("}") else (_streamed(source, ""), "record")
    )


def _json_lines(source: Source) -> Iterator[Record]:
    skipped, kept = Skipped(source.name), 0
    for number, line in source.lines():
        text = line.strip().removesuffix(",")
        if not text or text.startswith(("```", "//")):
            continue
        if text.count("[") + text.count("{") > limits.NESTING:
            _nesting_after(text, (0, 0), source.name)
        try:
            record, reason = json.loads(text), "not a JSON object"
        except ValueError as error:
            record, reason = None, f"not JSON ({getattr(error, 'msg', 'a number is too long')})"
        if isinstance(record, dict):
            kept += 1
            yield number, record
        else:
            skipped.add(number, reason)
            skipped.give_up_if_hopeless(kept)
    skipped.report(kept)


def _streamed(source: Source, prefix: str) -> Iterator[Record]:
    """The objects at an ijson prefix. Several exports may follow each other."""
    count = pending = 0

    def blocks() -> Iterator[bytes]:
        nonlocal pending
        nesting, rest = (0, 0), ""
        for piece in source.texts(MIB // 8):
            # Not in the middle of an escape or a NaN, which Python writes though it is no JSON.
            text = (rest + piece).rstrip("\\Na")
            rest = (rest + piece)[len(text) :]
            nesting, pending = _nesting_after(text, nesting, source.name), pending + len(piece)
            if pending > limits.JSON_RECORD_BYTES:
                raise ValueError(f"it is over {limits.JSON_RECORD_BYTES // MIB} MiB, the limit")
            if prefix == "jobs.item" and (errors := _SACCT_ERRORS.search(text)):
                warn(f"{source.name}: sacct reported errors: {quoted(' '.join(errors[1].split()))}")
            text = re.sub(r"(?m)^```.*", "", text) if "`" in text else text
            yield re.sub(r'": ?NaN', '":null', text).encode() if "NaN" in text else text.encode()

    file = ijson.from_iter(filter(None, blocks()))
    try:
        for record in ijson.items(file, prefix, multiple_values=True, allow_comments=True):
            if not isinstance(record, dict):
                raise ValueError("a record must be a JSON object")
            count, pending = count + 1, 0
            yield count, record
    except InputError:
        raise
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        problem = str(error).partition("\n")[0].replace("premature EOF", "was it cut short?")
        raise InputError(f"{source.name}, record {count + 1}: not valid JSON: {problem}") from None


def _nesting_after(text: str, before: tuple[int, int], source: str) -> tuple[int, int]:
    """The depth, and 1 inside a string. Neither parser has a limit on depth of its own."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(b" " + unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    in_string = (before[1] + np.cumsum(marks == ord('"'), dtype=np.int32)) % 2
    step = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
    depth = before[0] + np.cumsum(step * (in_string == 0), dtype=np.int32)
    if depth.max() > limits.NESTING:
        raise InputError(f"{source} nests more than {limits.NESTING} levels, the limit")
    return max(int(depth[-1]), 0), int(in_string[-1])
