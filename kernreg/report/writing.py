"""From a result to its description, and to its page on disk."""

from collections.abc import Sequence
from typing import Any

from kernreg import __version__
from kernreg.common.files import PRIVATE, PathLike, check_destination, replacing
from kernreg.common.text import readable
from kernreg.report.page import Page
from kernreg.report.pages import analysis, jobs, model, replay, score, usage
from kernreg.report.plots.canvas import needing_plot_extra
from kernreg.report.results import Subject

_PAGES = {
    "analysis": ("Workload analysis", analysis.describe),
    "replay": ("Replay", replay.describe),
    "jobs": ("Job model", jobs.describe),
    "score": ("Score", score.describe),
    "usage": ("Usage", usage.describe),
}
_REGRESSOR = ("Fitted model", model.describe)


def describe(result: Any, full: bool = False) -> Page:
    """What there is to say of a result. Unless `full`, it needs neither matplotlib nor Jinja."""
    subject = Subject.of(result)
    page = Page(subject.synthetic, full)
    _PAGES.get(subject.kind, _REGRESSOR)[1](page, subject)
    return page


def write_report(
    result: Any,
    path: PathLike,
    X: Any = None,
    y: Any = None,
    *,
    title: str | None = None,
    compare: str | Sequence[str] | None = None,
) -> None:
    """Write one self-contained HTML page, with the conclusion first.

    Args:
        result: A fitted model of any kind, or what `analyze`, `replay` or `usage` returned.
        X, y: For a regressor, rows on which to compare its estimates with the actual values.
            A kernel model needs none: each of its own rows is estimated from the others.
        title: What the data is called, for the heading.
        compare: The columns by which to plot actual over expected. Default: those of site, version
            and the like in which something stands out. An analysis must have compared them.
    """
    with needing_plot_extra():
        from jinja2 import Environment, PackageLoader

    subject = Subject.of(result, X=X, y=y, compare=compare)
    check_destination(path)
    heading = ": ".join(filter(None, [_PAGES.get(subject.kind, _REGRESSOR)[0], title]))
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    html = pages.get_template("page.html").render(
        page=describe(subject, full=True), title=readable(heading, 200), version=__version__
    )
    with replacing(path, PRIVATE) as file:
        file.write(html.encode())
