"""One HTML page with no scripts and no links out. All text is escaped here, and only here."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from importlib.resources import files

from matplotlib.figure import Figure

from kernreg import __version__
from kernreg.common import progress
from kernreg.common.text import readable
from kernreg.report.plots.canvas import png
from kernreg.report.results import NothingToShow

_MAX_ROWS = 100
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def _text(text: object, longest: int = 2000) -> str:
    return escape(readable(text, longest))


def name(text: object) -> str:
    """A user's name for something, cut to a length that a sentence can hold."""
    return readable(text, 80)


class Page:
    """A conclusion, and the sections below it."""

    def __init__(self, subject: str, title: str | None, synthetic: bool) -> None:
        self._subject, self._title, self._synthetic = subject, title, synthetic
        self._conclusion: list[str] = []
        self._body: list[str] = []

    def conclude(self, sentence: str) -> None:
        """Add to what stands first on the page; the first sentence is its headline."""
        self._conclusion.append(_text(sentence))

    @contextmanager
    def section(self, heading: str, level: int = 2) -> Iterator[None]:
        """A part that is left out whole if it has nothing to show."""
        before, concluded = len(self._body), len(self._conclusion)
        self._body.append(f"<section>\n<h{level}>{_text(heading, 200)}</h{level}>")
        try:
            yield
        except NothingToShow:
            del self._body[before:], self._conclusion[concluded:]
        else:
            self._body.append("</section>")

    def say(self, paragraph: str) -> None:
        """Add a paragraph."""
        self._body.append(f"<p>{_text(paragraph)}</p>")

    def note(self, paragraph: str) -> None:
        """Add a paragraph in small print."""
        self._body.append(f'<p class="note">{_text(paragraph)}</p>')

    def figure(self, figure: Figure, caption: str = "") -> None:
        """As pixels, so that its size does not depend on the data."""
        progress.report("Drawing the report", 0, 1)
        axes = figure.axes[0]
        about = (figure.get_suptitle(), axes.get_ylabel(), axes.get_xlabel())
        description = _text(". ".join(filter(None, about)))
        source = "data:image/png;base64," + b64encode(png(figure)).decode()
        words = f"<figcaption>{_text(caption)}</figcaption>" if caption else ""
        self._body.append(f'<figure><img alt="{description}" src="{source}">{words}</figure>')

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[object]], text: int = 1, total: int = 0
    ) -> None:
        """The first `text` columns hold words. `total` counts rows that were not given, too."""

        def line(tag: str, values: Sequence[object]) -> str:
            kinds = (' class="text"' if column < text else "" for column in range(len(values)))
            pairs = zip(kinds, values, strict=True)
            cells = "".join(f"<{tag}{kind}>{_text(value, 120)}</{tag}>" for kind, value in pairs)
            return f"<tr>{cells}</tr>"

        body = list(rows)
        lines = "\n".join(line("td", row) for row in body[:_MAX_ROWS])
        table = f"<table><thead>{line('th', header)}</thead><tbody>\n{lines}\n</tbody></table>"
        self._body.append(f'<div class="table{" wide" if len(header) > 9 else ""}">{table}</div>')
        if (total := max(total, len(body))) > _MAX_ROWS:
            self.note(f"These are the first {_MAX_ROWS} rows of {total:,}.")

    def html(self) -> str:
        """The whole document."""
        title = _text(f"{self._subject}: {self._title}" if self._title else self._subject, 200)
        headline, *findings = self._conclusion
        warning = "Synthetic data: these jobs were generated, not measured."
        parts = [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{title}{' (synthetic data)' if self._synthetic else ''}</title>",
            f"<style>\n{files(__package__).joinpath('page.css').read_text('utf-8')}</style>",
            f"</head>\n<body>\n<main>\n<h1>{title}</h1>",
            f'<section class="conclusion">\n<p class="headline">{headline}</p>',
            f"<ul>{''.join(f'<li>{each}</li>' for each in findings)}</ul>" if findings else "",
            f'<p class="synthetic">{warning}</p>' if self._synthetic else "",
            "</section>",
            *self._body,
            f"<footer>Made by kernreg {__version__}</footer>\n</main>\n</body>\n</html>\n",
        ]
        return "\n".join(filter(None, parts))
