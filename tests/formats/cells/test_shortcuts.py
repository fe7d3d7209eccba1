"""The byte-level shortcuts, against plain Python."""

import math
import re
from collections import Counter

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from kernreg.formats.cells import shortcuts
from kernreg.formats.cells.arrays import TEXT, blanked, mask

CLOCK = r"(?:(\d)-)?(\d\d):([0-5]\d):([0-5]\d)"
MINUTES = r"([0-5]\d):([0-5]\d\.\d\d\d)"
AMOUNT = r"(\d{1,15})([KMGT]?)"
NEARLY = r"[0-9]{0,2}-?[0-9/:]{2}[:;][0-9]{2}[:.][0-9]{2,3}|[0-9:/]{1,10}[KMcé ]?"
patterns = [re.compile(pattern, re.ASCII) for pattern in (CLOCK, MINUTES, AMOUNT, NEARLY)]
cell = st.one_of(
    st.none(), st.text(max_size=3), *(st.from_regex(p, fullmatch=True) for p in patterns)
)
cells = st.lists(cell, max_size=12)


def awkward(words):
    """In several chunks, sliced, and with bytes left behind the nulls."""
    filled = pa.array(["x", *("12:00:00" if word is None else word for word in words)], TEXT)
    array = blanked(filled, mask(pa.array([False, *(word is None for word in words)])))[1:]
    return pa.chunked_array([array[:3], array[:0], array[3:]], TEXT)


def known(numbers):
    return [None if math.isnan(number) else round(number, 6) for number in numbers.tolist()]


@given(cells)
def test_clocks(words):
    def seconds(word):
        if found := patterns[0].fullmatch(word or ""):
            return sum(
                int(n or 0) * s for n, s in zip(found.groups(), (86400, 3600, 60, 1), strict=True)
            )
        found = patterns[1].fullmatch(word or "")
        return found and round(int(found[1]) * 60 + float(found[2]), 6)

    assert known(shortcuts.clock_seconds(awkward(words), slurm=True)) == list(map(seconds, words))


@given(cells)
def test_amounts(words):
    def amount(word):
        found = patterns[2].fullmatch(word or "")
        return found and int(found[1]) * (1024 ** " KMGT".index(found[2]) if found[2] else 3)

    assert known(shortcuts.whole_amounts(awkward(words), 3)) == list(map(amount, words))


@given(cells)
def test_bytes_and_repeats(words):
    words = words + words[:2]
    array, raw = awkward(words), [(word or "").encode() for word in words]
    assert shortcuts.first_bytes(array).tolist() == [(word or b"\0")[0] for word in raw]
    assert shortcuts.last_bytes(array).tolist() == [(word or b"\0")[-1] for word in raw]
    assert shortcuts.contains(array, ".").tolist() == [b"." in word for word in raw]
    for word, flagged in zip(words, shortcuts.may_repeat(array), strict=True):
        assert flagged or Counter(words)[word] == 1
    if shortcuts.is_tidy(array):
        assert all(word is None or (word.isascii() and word == word.strip()) for word in words)
