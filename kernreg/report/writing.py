"""From a result to its page on disk."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kernreg.common.errors import InputError
from kernreg.common.files import PathLike, check_destination, replacing
from kernreg.report.pages.analysis import analysis_page
from kernreg.report.pages.jobs import predictor_page
from kernreg.report.pages.model import model_page
from kernreg.report.pages.replay import replay_page
from kernreg.report.pages.usage import usage_page
from kernreg.report.results import KINDS, REGRESSORS, Subject

_PAGES = {
    "analysis": analysis_page,
    "replay": replay_page,
    "jobs": predictor_page,
    "usage": usage_page,
}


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
    subject = Subject.of(result, *KINDS, X=X, y=y)
    subject = replace(subject, compare=[compare] if isinstance(compare, str) else compare)
    check_destination(path)
    if subject.kind in REGRESSORS:
        page = model_page(subject, X, y, title)
    elif X is not None or y is not None:
        raise InputError(f"X and y are for a regressor, not for this {type(result).__name__}")
    else:
        page = _PAGES[subject.kind](subject, title)
    with replacing(path) as file:
        file.write(page.html().encode())
