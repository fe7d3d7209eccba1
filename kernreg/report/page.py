"""A result in words, tables and figures. The terminal and the HTML page show the same one."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any, Literal, NamedTuple

from kernreg.common import progress
from kernreg.common.errors import InputError
from kernreg.common.text import readable

MAX_ROWS = 100


class NothingToShow(InputError):
    """A page leaves the section out; someone who asked for that very plot is told why."""


class Block(NamedTuple):
    kind: Literal["heading", "paragraph", "note", "table", "figure"]
    text: str
    content: Any = None


def name(text: object) -> str:
    """A user's name for something, cut to a length that a sentence can hold."""
    return readable(text, 80)


def png(figure: Any, dpi: int = 160) -> bytes:
    """The figure as a PNG file's bytes."""
    file, unsigned = BytesIO(), {"Software": None}
    figure.savefig(file, format="png", dpi=dpi, facecolor="w", transparent=False, metadata=unsigned)
    return file.getvalue()


class Page:
    """A conclusion, whose first sentence is the headline, and the blocks below it.

    Only a `full` one has figures, and the parts that take long to work out.
    """

    SYNTHETIC = "Synthetic data: these jobs were generated, not measured."

    def __init__(self, synthetic: bool, full: bool) -> None:
        self.synthetic, self.full = synthetic, full
        self.conclusion: list[str] = []
        self.blocks: list[Block] = []
        self._level = 1

    def conclude(self, sentence: str) -> None:
        """Add to what stands first."""
        self.conclusion.append(readable(sentence, 2000))

    @contextmanager
    def section(self, heading: str) -> Iterator[None]:
        """A part that is left out whole if it has nothing to show."""
        before = len(self.blocks)
        self._level += 1
        self.blocks.append(Block("heading", readable(heading, 200), self._level))
        try:
            yield
        except NothingToShow:
            del self.blocks[before + 1 :]
        self._level -= 1
        if len(self.blocks) == before + 1:
            self.blocks.pop()

    def say(self, paragraph: str) -> None:
        """Add a paragraph."""
        self.blocks.append(Block("paragraph", readable(paragraph, 2000)))

    def note(self, paragraph: str) -> None:
        """Add a paragraph in small print."""
        self.blocks.append(Block("note", readable(paragraph, 2000)))

    def figure(self, draw: Callable[..., Any], *arguments: Any, caption: str = "") -> None:
        """Add what `draw` returns, as pixels, so that its size does not depend on the data."""
        if not self.full:
            return
        progress.report("Drawing the report", 0, 1)
        figure = draw(*arguments)
        about = (figure.get_suptitle(), figure.axes[0].get_ylabel(), figure.axes[0].get_xlabel())
        image = {"alt": ". ".join(filter(None, about)), "png": b64encode(png(figure)).decode()}
        self.blocks.append(Block("figure", caption, image))

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[Any]], words: int = 1, total: int = 0
    ) -> None:
        """The first `words` columns are not numbers. `total` also counts rows not given."""
        body = list(rows)
        cells = [[readable(cell, 120) for cell in row] for row in (header, *body[:MAX_ROWS])]
        self.blocks.append(Block("table", "", {"rows": cells, "words": words}))
        if (total := max(total, len(body))) > MAX_ROWS:
            self.note(f"These are the first {MAX_ROWS} rows of {total:,}.")
