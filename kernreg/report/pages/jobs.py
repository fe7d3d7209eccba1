"""A JobPredictor, and the parts that it shares with a replay."""

from collections.abc import Mapping
from typing import Any

from kernreg.common.display import number, percent
from kernreg.common.text import counted
from kernreg.jobs.requests.kills import MIN_USER_JOBS
from kernreg.jobs.schema import quantity_of
from kernreg.report.page import Page
from kernreg.report.pages import sections
from kernreg.report.plots import models
from kernreg.report.results import Subject

_KILLS = {
    "killed": "Of all jobs",
    "work_killed": "Of the core-hours",
    "killed_short": "Of jobs under 1 h",
    "killed_medium": "Of jobs of 1 to 12 h",
    "killed_long": "Of longer jobs",
    "worst_user_killed": f"Of the worst-hit user with {MIN_USER_JOBS} jobs",
}
_LIMITS = {"recent": "The model's requests", "deployed": "The limits really set"}


def describe(page: Page, subject: Subject) -> None:
    """How often each target's requests were exceeded, and what the model has learnt."""
    summary = subject.result.summary()
    users = f" of {counted(summary['users'], 'user')}" if summary["users"] else ""
    jobs = counted(summary["jobs"], "job")
    page.conclude(f"Learnt from {jobs}{users} with the {summary['method']} method.")
    page.conclude(f"Policy: {summary['policy']}.")
    for target, found in summary["targets"].items():
        _target(page, subject.at(target), found)
    if page.full and summary["kept"] < summary["jobs"]:
        page.conclude(f"The plots rest on the {summary['kept']:,} jobs kept: mostly the latest.")


def _target(page: Page, subject: Subject, found: dict[str, Any]) -> None:
    quantity = subject.quantity
    if found["checked"]:
        page.conclude(
            f"The requests for {quantity.name} were too small for {percent(found['exceeded'])} of "
            f"{counted(found['checked'], 'past job')}, at a risk of {percent(found['risk'])}."
        )
    else:
        page.conclude(f"There are too few jobs yet to check the requests for {quantity.name}.")
    cautions(page, subject)
    with page.section(quantity.title):
        latest = [(label, found[key]) for key, label in _LIMITS.items() if key in found]
        kills(page, {f"{n}, {counted(s['jobs'], 'latest job')}": s for n, s in latest if s["jobs"]})
        if page.full:
            sections.over_requests(page, subject)
            sections.actual_over_expected(page, subject)
            learnt(page, subject)


def kills(page: Page, columns: Mapping[str, Mapping[str, float]]) -> None:
    """Add a table of who is killed, with a column for each set of scores."""
    rows = [
        [label, *(percent(scores.get(key)) for scores in columns.values())]
        for key, label in _KILLS.items()
        if any(key in scores for scores in columns.values())
    ]
    if rows:
        page.table(["Killed by too small a request", *columns], rows)


def cautions(page: Page, subject: Subject) -> None:
    """Conclude what the log's figures do not mean."""
    if subject.quantity != quantity_of(subject.target):
        page.conclude("The log records virtual memory, which is more than jobs really occupy.")
    if page.full and subject.kind != "analysis" and subject.copies_requests():
        page.conclude(
            f"Take the figures for {subject.quantity.name} with caution: nearly every job is said "
            "to use exactly what it requested, so the log probably holds no measurement of it."
        )


def learnt(page: Page, subject: Subject) -> None:
    """Add the sections on the target's spread and on each method's weights."""
    quantity, weights = subject.quantity, models.weights_by_method(subject)
    with page.section(f"How {quantity.name} is spread"):
        sections.distribution(page, subject)
    if growth := weights.get("workflow"):
        with page.section("How it follows input size"):
            header = ["Feature", f"Twice as much changes {quantity.name} by"]
            page.table(header, [(name, f"{2**power - 1:+z.0%}") for name, power in growth.items()])
            page.note("The mean over the processes, by their number of tasks.")
    if theta := sorted(weights.get("linear", {}).items(), key=lambda item: -abs(item[1])):
        with page.section("What drives the linear estimate"):
            unit, size = quantity.scale(theta[0][1])
            rows = [(name, number(value / size) if value else "dropped") for name, value in theta]
            page.table(["Feature", f"θ of the latest model ({unit})"], rows)
            page.note(sections.THETA_NOTE)
    with page.section("Which features matter"):
        sections.weights(page, subject)
