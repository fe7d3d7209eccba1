"""A file or a pipe, plain or compressed, as blocks of UTF-8 lines."""

import codecs
import io
import json
import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from kernreg.common import progress
from kernreg.common.errors import InputError
from kernreg.common.lazy import cached_property
from kernreg.common.units import MIB
from kernreg.formats import limits

# Large enough for pyarrow's full speed, small enough for Ctrl-C and for the processor's cache.
BLOCK_BYTES = 4 * MIB
_HEAD_BYTES = MIB // 4
_UNREADABLE = {
    rb"(?s).{257}ustar[\0 ]": "a tar archive; unpack it and name the file or folder",
    rb"SQLite format 3": "a database; export the table as CSV",
}


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# Not charset-normalizer: even with these two to choose from, it took 1 in 20 UTF-8 tables with a
# few signs such as € or Δ for Windows-1252.
codecs.register_error("kernreg.cp1252", _as_windows_1252)


@dataclass
class Source:
    """Input that can be read more than once, one pass at a time."""

    name: str
    open: Callable[[], IO[bytes]]  # the bytes as stored, from their start
    size: int
    quiet: bool = False
    unterminated: str = ""  # the last line, once it has proved to have no line end

    @cached_property
    def compressed(self) -> bool:
        """Whether the stored bytes are compressed, whatever the file is called."""
        with self.open() as file:
            return xopen(file, "rb", threads=0) is not file

    @cached_property
    def magic(self) -> bytes:
        """The first bytes, decompressed."""
        return next(self.chunks(_HEAD_BYTES), b"")

    @property
    def encoding(self) -> str:
        """UTF-8, UTF-16 or UTF-32, by the byte-order mark or the first character."""
        return json.detect_encoding(self.magic)

    @cached_property
    def head(self) -> str:
        """The first lines, from which the format is told."""
        for pattern, what in _UNREADABLE.items():
            if re.match(pattern, self.magic):
                raise InputError(f"{self.name} is {what}")
        # Meet the limit on expansion before any time goes into parsing.
        if self.compressed and self.size * limits.EXPANSION < 16 * limits.EXPANSION_CHECKED_FROM:
            all(self.chunks(_HEAD_BYTES))
        head = next(self.texts(_HEAD_BYTES, report=False), "")
        if not head.strip(" \t\n"):
            raise InputError(f"{self.name} is empty; did the export fail?")
        sample = b"" if self.encoding in ("utf-16", "utf-32") else self.magic[:4096]  # has a mark
        if len(re.findall(rb"[\x01-\x08\x0e-\x19]", sample)) > 4 + len(sample) // 50:
            raise InputError(f"{self.name} is not text; kernreg reads tables and job logs")
        return head

    def chunks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        """The bytes, decompressed."""
        return self._read(lambda stream: iter(lambda: stream.read(size), b""), report=False)

    def texts(self, size: int, *, report: bool = True) -> Iterator[str]:
        """The text in pieces that end with a line feed, except in a line beyond the limit."""
        decoded = partial(self._decoded, size=size, encoding=self.encoding)
        return self._read(decoded, report=report and not self.quiet)

    def blocks(self) -> Iterator[bytes]:
        """Whole lines in UTF-8."""
        if self.encoding.startswith("utf-8") and b"\n" in self.magic:
            blocks = self._read(self._utf8_lines, report=not self.quiet)
        else:
            blocks = map(str.encode, self.texts(BLOCK_BYTES))
        for block in blocks:
            if len(block) - block.rfind(b"\n", 0, -1) > limits.LINE_BYTES:
                raise InputError(
                    f"{self.name} has a line of more than {limits.LINE_BYTES // MIB} MiB, "
                    "which is the limit; is it really a table or a job log?"
                )
            yield block

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number."""
        number = 1
        for block in self.blocks():
            if not block.isspace():
                yield from enumerate(block.decode().split("\n")[:-1], number)
            number += block.count(b"\n")

    def _decoded(self, stream: Any, size: int, encoding: str) -> Iterator[str]:
        with io.TextIOWrapper(stream, encoding, "kernreg.cp1252") as file:
            while text := file.read(size):
                rest = file.readline(limits.LINE_BYTES)
                if len(rest) < limits.LINE_BYTES and not (rest or text).endswith("\n"):
                    self.unterminated = (text + rest).rpartition("\n")[2]
                    rest += "\n"
                elif rest.endswith("\\"):  # JSON on one line is not cut within an escape
                    rest += file.read((len(rest) - len(rest.rstrip("\\"))) % 2)
                # Byte-order marks of files joined with `cat`; padding of fixed-width exports.
                yield (text + rest).replace("\ufeff", "").replace("\0", "")

    def _utf8_lines(self, stream: Any) -> Iterator[bytes]:
        """Plain ASCII is not decoded and encoded again, which slowed a large export by 15%."""
        while block := stream.read(BLOCK_BYTES) + stream.readline(limits.LINE_BYTES + 1):
            if not block.isascii() or b"\r" in block or b"\0" in block or block[-1:] != b"\n":
                block = "".join(self._decoded(io.BytesIO(block), len(block), "utf-8")).encode()
            yield block

    def _read(self, pieces: Callable[[Any], Iterator[Any]], *, report: bool) -> Iterator[Any]:
        with self.open() as file:
            total = 0
            for piece in self._unless_damaged(pieces(xopen(file, "rb", threads=0))):
                total += len(piece)
                limits.check_expansion(total, file.tell(), self.name)
                if report:
                    progress.report("Reading", file.tell(), self.size)
                yield piece

    def _unless_damaged(self, pieces: Iterator[Any]) -> Iterator[Any]:
        try:
            yield from pieces
        except MemoryError:
            raise
        except Exception as error:  # each decompressor has its own, with no common base
            raise InputError(f"{self.name} is damaged or truncated ({error})") from None


@contextmanager
def open_source(path: str | os.PathLike[str], *, quiet: bool = False) -> Iterator[Source]:
    """Open a path, or standard input for `-`. A pipe is copied to a temporary file."""
    with ExitStack() as stack:
        file: Any
        if str(path) == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("`-` stands for standard input, but nothing is piped in")
            name = "standard input"
            file = getattr(sys.stdin, "buffer", None) or io.BytesIO(sys.stdin.read().encode())
        else:
            name, file = str(path), stack.enter_context(Path(path).expanduser().open("rb"))
        if str(path) == "-" or not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            pipe = file
            file = stack.enter_context(spooled(iter(lambda: pipe.read(BLOCK_BYTES), b""), name))

        def reopened() -> IO[bytes]:
            # By number, since xopen would go by a name's suffix rather than by the content.
            os.lseek(file.fileno(), 0, os.SEEK_SET)
            return open(os.dup(file.fileno()), "rb")

        yield Source(name, reopened, os.fstat(file.fileno()).st_size, quiet)


@contextmanager
def spooled(chunks: Iterator[bytes], name: str) -> Iterator[IO[bytes]]:
    """A temporary file that holds the chunks."""
    with tempfile.TemporaryFile() as copy:
        for chunk in chunks:
            copy.write(chunk)
            limits.check_expansion(copy.tell(), copy.tell(), name)
        copy.seek(0)
        yield copy
