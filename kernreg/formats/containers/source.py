"""A file or a pipe, plain or gzipped, as blocks of UTF-8 lines."""

import codecs
import gzip
import os
import re
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from kernreg.common import progress
from kernreg.common.errors import InputError
from kernreg.common.lazy import cached_property
from kernreg.formats import limits

# Large enough for pyarrow's full speed, small enough for Ctrl-C and for the processor's cache.
BLOCK_BYTES = 4 * limits.MIB
_HEAD_BYTES = 256 * 1024
_GZIP = b"\x1f\x8b"
_UNREADABLE = {
    rb"PK\x03\x04": "a spreadsheet or zip archive (or a saved model); save the table as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel file; save the table as CSV",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b": "compressed in a way that kernreg does not "
    "read; unpack it first, or use gzip once",
    rb"(?s).{257}ustar[\0 ]": "a tar archive; unpack it and name the file or folder",
    rb"SQLite format 3": "a database; export the table as CSV",
}
# The UTF-32 marks come first because one of them starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass
class Source:
    """Input that can be read more than once, one pass at a time."""

    name: str
    file: IO[bytes]
    quiet: bool = False

    @cached_property
    def size(self) -> int:
        """Bytes as stored."""
        return os.fstat(self.file.fileno()).st_size

    @cached_property
    def gzipped(self) -> bool:
        """Whether the stored bytes are compressed, whatever the file is called."""
        self.file.seek(0)
        return self.file.read(2) == _GZIP

    @cached_property
    def magic(self) -> bytes:
        """The first bytes, decompressed."""
        return next(self.chunks(_HEAD_BYTES, report=False), b"")

    @cached_property
    def wide_encoding(self) -> str | None:
        """UTF-16 or UTF-32, if the text is in one of them."""
        return _wide_encoding(self.magic)

    @cached_property
    def head(self) -> str:
        """The first lines, from which the format is told."""
        for pattern, what in _UNREADABLE.items():
            if re.match(pattern, self.magic):
                raise InputError(f"{self.name} is {what}")
        self._refuse_a_bomb()
        head = b""
        for block in self.blocks(size=_HEAD_BYTES, long_lines=True, report=False):
            head += block
            if len(head) > _HEAD_BYTES // 2:
                break
        if not head.strip(b" \t\n"):
            raise InputError(f"{self.name} is empty; did the export fail?")
        sample = head[:4096]
        if len(re.findall(rb"[\x01-\x08\x0e-\x19]", sample)) > 4 + len(sample) // 50:
            raise InputError(f"{self.name} is not text; kernreg reads tables and job logs")
        return head.decode()

    def chunks(self, size: int = BLOCK_BYTES, *, report: bool = True) -> Iterator[bytes]:
        """The bytes, decompressed."""
        gzipped = self.gzipped
        self.file.seek(0)
        stream = gzip.GzipFile(fileobj=self.file, mode="rb") if gzipped else self.file
        total = 0
        try:
            while chunk := stream.read(size):
                total += len(chunk)
                self._check_size(total)
                if report and not self.quiet:
                    progress.report("Reading", self.file.tell(), self.size)
                yield chunk
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name} is a damaged or truncated gzip file ({error})") from None

    def blocks(
        self, *, size: int | None = None, long_lines: bool = False, report: bool = True
    ) -> Iterator[bytes]:
        """Valid UTF-8 with line feeds only, each block ending with one.

        With `long_lines`, for JSON, a block may also end after a comma in a very long line.
        """
        ready = rest = b""  # one block is held back, so that it can take an unfinished last line
        for chunk in self._recoded(self.chunks(size or BLOCK_BYTES, report=report)):
            data = rest + chunk
            # A final carriage return may be half of a Windows line end.
            end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if long_lines:
                end = end or data.rfind(b",") + 1
            line = re.match(rb"[^\r\n]*", data) if end and not long_lines else None
            if max(len(data) - end, line.end() if line else 0) > limits.LINE_BYTES:
                raise InputError(
                    f"{self.name} has a line of more than {limits.LINE_BYTES // limits.MIB} MiB, "
                    "which is the limit; is it really a table or a job log?"
                )
            rest = data[end:]
            if end:
                if ready:
                    yield _clean(ready)
                ready = data[:end]
        if ready or rest:
            yield _clean(ready + (rest and rest.removesuffix(b"\r") + b"\n"))

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number."""
        number = 1
        for block in self.blocks():
            if not block.isspace():
                yield from enumerate(block.decode().split("\n")[:-1], number)
            number += block.count(b"\n")

    def _recoded(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        encoding = self.wide_encoding
        if encoding is None:
            yield from chunks
            return
        try:
            for text in codecs.iterdecode(chunks, encoding):
                yield text.encode()
        except UnicodeError:
            raise InputError(f"{self.name} is damaged {encoding.upper()} text") from None

    def _refuse_a_bomb(self) -> None:
        """Meet the limit before any time goes into parsing; an ordinary file is cleared at once."""
        for _ in self.chunks(_HEAD_BYTES, report=False) if self.gzipped else ():
            if self.file.tell() * limits.EXPANSION > 4 * limits.EXPANSION_CHECKED_FROM:
                break

    def _check_size(self, total: int) -> None:
        if total > limits.INPUT_BYTES:
            raise _too_large(self.name)
        if total > max(limits.EXPANSION_CHECKED_FROM, limits.EXPANSION * self.file.tell()):
            raise InputError(
                f"{self.name} expands to more than {limits.EXPANSION} times its size, which is "
                "the limit for gzip; if that is intended, unpack it first"
            )


@contextmanager
def open_source(path: str | os.PathLike[str], *, quiet: bool = False) -> Iterator[Source]:
    """Open a path, or standard input for `-`. A pipe is copied to a temporary file."""
    with ExitStack() as stack:
        file: Any
        if str(path) == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("`-` stands for standard input, but nothing is piped in")
            name, file = "standard input", getattr(sys.stdin, "buffer", sys.stdin)
        else:
            name, file = str(path), stack.enter_context(Path(path).expanduser().open("rb"))
        if str(path) == "-" or not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            chunks = iter(lambda: _as_bytes(file.read(BLOCK_BYTES)), b"")
            yield Source(name, stack.enter_context(spooled(chunks, name)), quiet)
        else:
            yield Source(name, file, quiet)


@contextmanager
def spooled(chunks: Iterable[bytes], name: str) -> Iterator[IO[bytes]]:
    """A temporary file that holds the chunks."""
    with tempfile.TemporaryFile() as copy:
        for chunk in chunks:
            copy.write(chunk)
            if copy.tell() > limits.INPUT_BYTES:
                raise _too_large(name)
        copy.seek(0)
        yield copy


def _as_bytes(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else data


def _too_large(name: str) -> InputError:
    return InputError(f"{name} is larger than {limits.INPUT_BYTES // 2**30} GiB, the limit")


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0:64:2], start[1:64:2]
    if odd.count(0) > len(odd) / 2 and not even.count(0):
        return "utf-16-le"
    if even.count(0) > len(even) / 2 and not odd.count(0):
        return "utf-16-be"
    return None


def _clean(block: bytes) -> bytes:
    if b"\r" in block:
        block = block.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in block:  # padding left by fixed-width exports
        block = block.replace(b"\0", b"")
    if block.isascii():
        return block
    # Files joined with `cat` have byte-order marks, and even encodings, that change midway.
    block = block.replace(codecs.BOM_UTF8, b"")
    try:
        block.decode()
    except UnicodeDecodeError:
        return b"\n".join(map(_line_in_utf8, block.split(b"\n")))
    return block


def _line_in_utf8(line: bytes) -> bytes:
    try:
        line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", errors="replace").encode()
    return line
