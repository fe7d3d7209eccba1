"""What commands print: results on standard output, all else on standard error."""

import json
import logging
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Option

from kernreg.common import progress
from kernreg.common.text import escaped

_WARNINGS_A_MINUTE = 30  # in a daemon's log

AsJson = Annotated[bool, Option("--json", help="Print everything as JSON.")]


def say(text: str = "") -> None:
    """Print a result."""
    print("\n".join(map(escaped, text.split("\n"))))


def note(text: str) -> None:
    """Print one line on standard error."""
    print(escaped(text), file=sys.stderr)


def figure(value: Any) -> str:
    """A cell: numbers to four significant digits, and a dash for what is unknown."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e13 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else escaped(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], words: int = 1) -> None:
    """Columns that are never cut or wrapped. After the first `words`, numbers align right."""
    body = list(rows)
    lines = [[escaped(title) for title in header], *([figure(v) for v in row] for row in body)]
    for c in range(len(header)):
        width = max(len(line[c]) for line in lines)
        numeric = any(line[c][:1].isdigit() for line in lines[1:]) and c >= words
        numeric = numeric or any(isinstance(row[c], int | float) for row in body)
        for line in lines:
            line[c] = line[c].rjust(width) if numeric else line[c].ljust(width)
    for line in lines:
        print("  ".join(line).rstrip())


def print_json(value: Any) -> None:
    """Print strict JSON, with null for what is unknown or infinite."""
    print(json.dumps(_jsonable(value), indent=2, allow_nan=False))


def _jsonable(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    return None if str(value) in ("<NA>", "NaT") else str(value)


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the library's progress, with the time left, when standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Working", total=None)
        current = ("", 0.0)

        def show(stage: str, done: float, total: float) -> None:
            nonlocal current
            if stage != current[0] or done < current[1]:
                bar.reset(task, description=escape(escaped(stage)), total=total)
            current = stage, done
            bar.update(task, completed=done, total=total)

        with progress.listening(show):
            yield


def log_to_stderr() -> None:
    """For the commands that run as daemons, whose supervisor adds the time."""

    class Notes(logging.Handler):
        minute = lines = 0

        def emit(self, record: logging.LogRecord) -> None:
            if (minute := int(record.created // 60)) != self.minute:
                self.minute, self.lines = minute, 0
            self.lines += record.levelno > logging.INFO
            if record.levelno <= logging.INFO or self.lines <= _WARNINGS_A_MINUTE:
                cause = f": {record.exc_info[1]!r}"[:300] if record.exc_info else ""
                note(f"{record.levelname.lower()}: {record.getMessage()}{cause}")
            elif self.lines == _WARNINGS_A_MINUTE + 1:
                note("warning: further warnings in this minute are left out")

    logging.getLogger("kernreg").setLevel(logging.INFO)
    logging.getLogger().addHandler(Notes())  # libraries too, which clients can make complain
