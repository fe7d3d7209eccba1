"""Users' text in messages, in files and as keys."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from numbers import Rational, Real
from typing import Any

_JOINERS = "\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}"  # part of the spelling in some scripts
_MAX_LISTED = 30
_MAX_QUOTED = 60  # characters

# What can start a line or steer a terminal: C0 and C1 controls, the line and paragraph
# separators, and the marks that change the text's direction.
CONTROL_CHARACTERS = "".join(
    map(chr, (*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)))
)
# With lone surrogates, which stand for undecodable bytes and cannot be written.
CONTROL = re.compile(f"[{CONTROL_CHARACTERS}\ud800-\udfff]")


def escaped(value: object) -> str:
    """One line of text that cannot steer a terminal: control characters are spelt out."""
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(value))


def well_formed(text: str) -> str:
    """Storable text: lone surrogates, which stand for undecodable bytes, are read as Latin-1."""
    return re.sub("[\ud800-\udfff]", lambda found: chr(ord(found[0]) & 0xFF), text)


def readable(value: object, longest: int) -> str:
    """One line with all that is invisible spelt out. A long one keeps both of its ends."""
    line = str(value)
    if len(line) > longest:
        line = f"{line[: longest // 2]}…{line[len(line) - (longest - 1) // 2 :]}"
    return "".join(
        c if c.isprintable() or c in _JOINERS or unicodedata.category(c) == "Zs" else ascii(c)[1:-1]
        for c in line
    )


def quoted(value: object) -> str:
    """A user's value for a message: in quotes, short, and with control characters spelt out."""
    text = str(value)
    return repr(text if len(text) <= _MAX_QUOTED else text[: _MAX_QUOTED - 3] + "...")


def listed(values: Iterable[object]) -> str:
    """Users' values for a message, such as `'a', 'b'`; those beyond the 30th are only counted."""
    values = list(values)
    more = f" and {len(values) - _MAX_LISTED} more" if len(values) > _MAX_LISTED else ""
    return ", ".join(map(quoted, values[:_MAX_LISTED])) + more


def in_words(words: Iterable[str]) -> str:
    """One or more of our own words in a sentence, such as `a, b and c`."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: Any, noun: str) -> str:
    """Such as `1 row` or `2,000 rows`."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def category_text(value: object) -> str:
    """A label as text. A blank among whole numbers makes pandas store floats: 7.0 is "7"."""
    if isinstance(value, Decimal):  # SQL pads it with zeros
        digits = f"{value:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(value, Real) and not isinstance(value, Rational) and float(value).is_integer():
        return str(int(float(value)))
    return str(value)


def column_key(name: object) -> str:
    """A column name without its letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", str(name))).casefold()
