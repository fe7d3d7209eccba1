"""The records of a JSON file, one at a time: JSON Lines, an array, or an object with `jobs`."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from kernreg.common.errors import InputError, warn
from kernreg.formats import limits
from kernreg.formats.cells.names import quoted
from kernreg.formats.cells.sheet import Skipped
from kernreg.formats.containers.record_sheet import Record
from kernreg.formats.containers.source import Source

# Besides blanks: code fences and comments, which come along when JSON is pasted.
_FILLER = r"(?:[ \t\n]+|(?:```|//)[^\n]*\n)*+"
_SKIP = re.compile(_FILLER)
_START = re.compile(_FILLER + r'(\{\s*["}]|\[\s*[{\[\]])')
_WITH_JOBS = re.compile(r'"jobs"\s*:\s*\[\s*[{\]]|"meta"\s*:\s*\{\s*"(?i:plugin|slurm|client)"')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"\n'))
_DECODER = json.JSONDecoder()


def is_json(head: str) -> bool:
    """Whether the text begins like JSON records."""
    return _START.match(head) is not None


def json_records(source: Source) -> Iterator[Record]:
    """Each object with the line on which it begins."""
    if _WITH_JOBS.search(source.head) or not _is_json_lines(source.head):
        return _Stream(source).records()
    return _json_lines(source)


def _is_json_lines(head: str) -> bool:
    first = head[_SKIP.match(head).end() :].partition("\n")[0]  # type: ignore[union-attr]
    try:
        return isinstance(json.loads(first.rstrip(", ")), dict)
    except (ValueError, RecursionError):
        return False


def _json_lines(source: Source) -> Iterator[Record]:
    skipped, kept = Skipped(source.name), 0
    for number, line in source.lines():
        text = line.strip().removesuffix(",")
        if not text or text.startswith(("```", "//")):
            continue
        if text.count("[") + text.count("{") > limits.NESTING:
            _Depth(source.name).feed(text.encode())
        try:
            record = json.loads(text)
        except ValueError as error:
            record, reason = None, f"not JSON ({getattr(error, 'msg', 'a number is too long')})"
        else:
            reason = "not a JSON object"
        if isinstance(record, dict):
            kept += 1
            yield number, record
        else:
            skipped.add(number, reason)
            skipped.give_up_if_hopeless(kept)
    skipped.report(kept)


class _Depth:
    """Checks the nesting before the parser, which recurses, sees the text."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._depth = 0
        self._quotes = 0

    def feed(self, block: bytes) -> None:
        unescaped = block.replace(b"\\\\", b"").replace(b'\\"', b"")
        marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
        if not len(marks):
            return
        quotes = self._quotes + np.cumsum(marks == ord('"'), dtype=np.int32)
        step = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
        depth = self._depth + np.cumsum(step * (quotes % 2 == 0), dtype=np.int32)
        if depth.max() > limits.NESTING:
            raise InputError(f"{self._source} nests more than {limits.NESTING} levels, the limit")
        self._depth, self._quotes = max(int(depth[-1]), 0), int(quotes[-1] % 2)


class _Stream:
    """Walks the outer levels by hand and lets `json` parse each record, so memory stays small."""

    def __init__(self, source: Source) -> None:
        self._name = source.name
        self._blocks = source.blocks(long_lines=True)
        self._depth = _Depth(source.name)
        self._text = ""
        self._at = 0
        self._line = 1

    def records(self) -> Iterator[Record]:
        while mark := self._peek():  # several exports may follow each other
            if mark == "[":
                yield from self._array()
            else:
                yield from self._outer_object()

    def _array(self) -> Iterator[Record]:
        self._expect("[")
        while self._peek() != "]":
            line, record = self._line, self._value()
            if not isinstance(record, dict):
                raise InputError(f"{self._name}, line {line}: a record must be a JSON object")
            yield line, record
            if self._peek() != "]":
                self._expect(",")
        self._expect("]")

    def _outer_object(self) -> Iterator[Record]:
        line, fields, has_jobs = self._line, {}, False
        self._expect("{")
        while self._peek() != "}":
            key = str(self._value())
            self._expect(":")
            if self._peek() == "[" and key == "jobs":
                has_jobs = True
                yield from self._array()
            else:
                fields[key] = self._value()
                limits.check_columns(len(fields), self._name)
            if self._peek() != "}":
                self._expect(",")
        self._expect("}")
        if fields.get("errors") and "meta" in fields:
            warn(f"{self._name}: sacct reported errors: {quoted(fields['errors'])}")
        if not has_jobs:
            yield line, fields

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut_short = error.pos >= len(self._text) or error.msg.startswith("Unterminated")
                if cut_short and self._read_more():
                    continue
                self._advance(error.pos)
                raise self._malformed(error.msg) from None
            except ValueError:
                raise self._malformed("a number is too long") from None
            self._advance(end)
            return value

    def _peek(self) -> str:
        """The next character that matters, or nothing at the end."""
        while True:
            self._advance(_SKIP.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _expect(self, mark: str) -> None:
        if self._peek() != mark:
            raise self._malformed(f"expecting {mark!r}")
        self._at += 1

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        if len(self._text) - self._at > limits.JSON_RECORD_BYTES:
            raise InputError(
                f"{self._name}, line {self._line}: a record is larger than "
                f"{limits.JSON_RECORD_BYTES // limits.MIB} MiB, the limit"
            )
        block = next(self._blocks, b"")
        self._depth.feed(block)
        if block:
            self._text, self._at = self._text[self._at :] + block.decode(), 0
        return bool(block)

    def _malformed(self, problem: str) -> InputError:
        if self._at >= len(self._text) - 1:
            problem = "it ends too early; was the export cut short?"
        return InputError(f"{self._name}, line {self._line}: not valid JSON: {problem}")
