"""A listing whose columns are marked by a line of dashes below the header, as sacct prints it."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.compute.threads import run_chunks
from kernreg.formats import limits
from kernreg.formats.cells.arrays import TEXT, among, blanked, mask
from kernreg.formats.cells.sheet import Batch, Sheet, Skipped, unique_names
from kernreg.formats.cells.shortcuts import first_bytes
from kernreg.formats.containers import cut_short
from kernreg.formats.containers.source import Source

_DASHES = re.compile(r"^(?P<names>[^\n]*)\n(?P<dashes>-{2,}+(?>(?: -++)*)) *$", re.MULTILINE)
_HEADER_WITHIN = 20_000  # characters


def find_dashes(head: str) -> re.Match[str] | None:
    """The header and the line of dashes."""
    for found in _DASHES.finditer(head[:_HEADER_WITHIN]):
        if " " in found["dashes"] and found["names"].strip():
            return found
    return None


class FixedWidthSheet(Sheet):
    """A table cut at fixed positions."""

    def __init__(self, source: Source, found: re.Match[str]) -> None:
        self._spans = [dashes.span() for dashes in re.finditer("-+", found["dashes"])]
        limits.check_columns(len(self._spans), source.name)
        names = [found["names"][start:stop].strip() for start, stop in self._spans]
        super().__init__(source.name, unique_names(names, source.name, repeats_allowed=True), " ")
        self._source = source
        self._lines_above = source.head.count("\n", 0, found.end()) + 1
        self._fillers = ["", "```", found["names"].rstrip(), found["dashes"]]

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """The rows whose gaps are where the header has them."""
        skipped, first, self.cut_line = Skipped(self.name), 1, ""
        spans = dict(zip(self.header, self._spans, strict=True))
        for block in self._source.blocks():
            numbers = np.arange(first, first + block.count(b"\n"))
            first += len(numbers)
            if block.isspace():
                continue
            lines = pc.split_pattern(pa.array([block[:-1]], TEXT), "\n").flatten()
            lines = pc.ascii_rtrim_whitespace(lines)
            is_data = (numbers > self._lines_above) & ~among(lines, self._fillers)
            lines, numbers = lines.filter(is_data), numbers[is_data]
            raw = lines.cast(pa.large_binary())
            # Slurm pads to a number of bytes, an editor to a number of characters.
            by_bytes = self._aligned(raw, pc.binary_slice)
            good = by_bytes.copy()
            good[~by_bytes] = self._aligned(lines.filter(~by_bytes), pc.utf8_slice_codeunits)
            if len(lines) and self._is_cut(lines[-1].as_py()):
                good[-1] = False
            skipped.kept += int(good.sum())
            if not good.all():
                reason = "its fields do not line up with the header"
                reason = cut_short.REASON if self.cut_line and good[:-1].all() else reason
                skipped.add(int(numbers[~good][0]), reason, int((~good).sum()))
                raw, lines, by_bytes = raw.filter(good), lines.filter(good), by_bytes[good]
            cut = partial(_cut, blanked(raw, ~by_bytes), None if by_bytes.all() else lines)
            columns = run_chunks(cut, map(spans.get, names), None if len(lines) > 1000 else 1)
            yield Batch(pa.table(columns, names=names), numbers[good])
        skipped.report()

    def _is_cut(self, line: str) -> bool:
        """Whether the file stops in this line, before the end of a field that is flush right."""
        last, names = self._source.unterminated, self._fillers[2]
        if last.rstrip() == line and any(
            start < len(last) < stop and names[stop - 1 : stop].strip()
            for start, stop in self._spans
        ):
            self.cut_line = last
        return bool(self.cut_line)

    def _aligned(self, lines: Any, cut: Any) -> Any:
        aligned = np.ones(len(lines), bool)
        blank = pa.array(["", " "], lines.type)
        for _, stop in self._spans:
            aligned &= mask(pc.is_in(cut(lines, stop, stop + 1), blank))
        last = self._spans[-1][1]
        return aligned & mask(pc.is_in(cut(lines, last, last + 2), blank))


def _cut(raw: Any, lines: Any, span: Any) -> Any:
    """One column: from `raw` by bytes and, where that is null, from `lines` by characters."""
    cells = pc.binary_slice(raw, *span).view(TEXT)
    if lines is not None:
        cells = pc.coalesce(cells, pc.utf8_slice_codeunits(lines, *span))
    cells = pc.ascii_trim_whitespace(cells)
    return blanked(cells, first_bytes(cells) == 0)
