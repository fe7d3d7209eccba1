"""The records of a JSON file, one at a time: JSON Lines, an array, or an object with `jobs`."""

import itertools
import json
import re
from collections.abc import Iterator

import numpy as np

from kernreg.common.errors import InputError, warn
from kernreg.common.text import counted, quoted
from kernreg.common.units import MIB
from kernreg.formats import limits
from kernreg.formats.cells.sheet import Skipped
from kernreg.formats.containers.record_sheet import Record
from kernreg.formats.containers.source import Source

# Besides blanks: code fences and comments, which come along when JSON is pasted.
_FILLER = r"(?>(?:[ \t\n,]+|(?:```|//)[^\n]*\n)*)"
_START = re.compile(_FILLER + r'(\{\s*["}]|\[\s*[{\[\]])')
# Below a login's banner, a prompt or a warning, the first key must be seen as well.
_BELOW_BANNER = re.compile(r'(?:[^\n\t]*+\n){1,60}? *((?:\[\s*+)?\{\s*+"[^"\n]*+"\s*+:)')
_BETWEEN = re.compile(_FILLER)
_WITH_JOBS = re.compile(r'"jobs"\s*:\s*\[\s*[{\]]|"meta"\s*:\s*\{\s*"(?i:plugin|slurm|client)"')
_SACCT_ERRORS = re.compile(r'"errors"\s*:\s*\[\s*(\{[^\]]*)')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DECODER = json.JSONDecoder()


def is_json(head: str) -> bool:
    """Whether the text begins like JSON records."""
    return bool(_START.match(head) or _BELOW_BANNER.match(head))


def json_records(source: Source) -> Iterator[Record]:
    """Each object with the line on which it begins."""
    start, above = _START.match(source.head), ""
    if not start and (start := _BELOW_BANNER.match(source.head)):
        above = source.head[: start.start(1)]
        warn(f"{source.name}: skipped {counted(above.count(chr(10)), 'line')} above the JSON")
    first = source.head[start.start(1) if start else 0 :].partition("\n")[0].rstrip(", ")
    if first.startswith("["):
        return _streamed(source, r"\[", above)
    if _WITH_JOBS.search(source.head):
        return _streamed(source, r'"jobs"\s*:\s*\[', above)
    return _json_lines(source, above) if first.endswith("}") else _streamed(source, "", above)


def _json_lines(source: Source, above: str) -> Iterator[Record]:
    skipped = Skipped(source.name)
    for number, line in itertools.islice(source.lines(), above.count("\n"), None):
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
            skipped.kept += 1
            yield number, record
        else:
            skipped.add(number, reason)
    skipped.report()


def _streamed(source: Source, opening: str, above: str) -> Iterator[Record]:
    """The objects of each array that begins with the pattern `opening`; without one, all.

    Not ijson: it made reading `sacct --json` 1.6 times slower, and refuses Python's NaN.
    """
    text, line, nesting, inside, problem = "", 1, (0, 0), not opening, ""
    for piece in source.texts(MIB):
        piece, line, above = piece[len(above) :], line + above.count("\n"), ""
        text, at = text + piece, 0
        nesting = _nesting_after(piece, nesting, source.name)
        if "jobs" in opening and (errors := _SACCT_ERRORS.search(piece)):
            warn(f"{source.name}: sacct reported errors: {quoted(' '.join(errors[1].split()))}")
        while found := (_BETWEEN if inside else re.compile(opening)).search(text, at):
            line, at, problem = line + text.count("\n", at, found.end()), found.end(), ""
            if not inside or (opening and text.startswith("]", at)):
                inside = not inside
                continue
            try:
                record, end = _DECODER.raw_decode(text, at)
            except ValueError as error:  # unless the rest is in the next piece
                problem = getattr(error, "msg", "a number is too long") if text[at:] else ""
                break
            if not isinstance(record, dict):
                raise InputError(f"{source.name}, line {line}: a record must be a JSON object")
            yield line, record
            line, at = line + text.count("\n", at, end), end
        text = text[at:]
        if len(text) > limits.JSON_RECORD_BYTES:
            problem = f"a record is over {limits.JSON_RECORD_BYTES // MIB} MiB, the limit"
            break
    if problem or nesting[0]:
        cut = "; was the export cut short?" if nesting[0] else ""
        raise InputError(f"{source.name}, line {line}: not valid JSON: {problem or 'no end'}{cut}")


def _nesting_after(text: str, before: tuple[int, int], source: str) -> tuple[int, int]:
    """The depth, and 1 inside a string. Checked before the parser, which recurses."""
    unescaped = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(b" " + unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    in_string = (before[1] + np.cumsum(marks == ord('"'), dtype=np.int32)) % 2
    step = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
    depth = before[0] + np.cumsum(step * (in_string == 0), dtype=np.int32)
    if depth.max() > limits.NESTING:
        raise InputError(f"{source} nests more than {limits.NESTING} levels, the limit")
    return max(int(depth[-1]), 0), int(in_string[-1])
