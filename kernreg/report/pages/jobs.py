"""The page of a JobPredictor, and the parts that it shares with that of a replay."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kernreg.common.display import Quantity, number, percent
from kernreg.common.text import counted
from kernreg.jobs.requests.kills import MIN_USER_JOBS
from kernreg.report.page import Page
from kernreg.report.pages import sections
from kernreg.report.plots import workloads
from kernreg.report.results import Subject

_KILLS = {
    "killed": "Of all jobs",
    "work_killed": "Of the core-hours",
    "killed_short": "Of jobs under 1 h",
    "killed_medium": "Of jobs of 1 to 12 h",
    "killed_long": "Of longer jobs",
    "worst_user_killed": f"Of the worst-hit user's jobs (users with {MIN_USER_JOBS} or more)",
}


def predictor_page(subject: Subject, title: str | None) -> Page:
    """How often each target's requests were exceeded, and what the model has learnt."""
    page, summary = Page("Job model", title, subject.synthetic), subject.result.summary()
    for target, found in summary["targets"].items():
        part = Subject.of(subject.result, "jobs", target=target)
        _predictor_target(page, replace(part, compare=subject.compare), found)
    users = f" of {counted(summary['users'], 'user')}" if summary["users"] else ""
    jobs = counted(summary["jobs"], "job")
    scope = f"The model learnt from {jobs}{users}, by the {summary['method']} method."
    if summary["kept"] < summary["jobs"]:
        scope += (
            f" The plots, and what is said of users, rest on the {summary['kept']:,} jobs that it "
            "keeps: mostly the latest."
        )
    page.conclude(scope)
    page.conclude(f"Its policy: {summary['policy']}.")
    page.note("To see what these requests would have saved, run `kernreg replay` with --report.")
    return page


def _predictor_target(page: Page, subject: Subject, found: dict[str, Any]) -> None:
    predictor, quantity = subject.result, subject.quantity
    if found["checked"]:
        page.conclude(
            f"The model's requests for {quantity.name} would have been too small for "
            f"{percent(found['exceeded'])} of {counted(found['checked'], 'past job')}; the risk is "
            f"set to {percent(found['risk'])}."
        )
    else:
        page.conclude(f"There are too few jobs yet to check the requests for {quantity.name}.")
    cautions(page, subject)
    if "deployed" in found and found["deployed"]["jobs"]:
        real = found["deployed"]
        page.conclude(
            f"The limits on {quantity.name} that were really set killed {percent(real['killed'])} "
            f"of {counted(real['jobs'], 'job')}."
        )
    with page.section(quantity.title):
        names = {"recent": "The model's requests", "deployed": "The limits really set"}
        if columns := {
            f"{label}, {counted(found[key]['jobs'], 'latest job')}": found[key]
            for key, label in names.items()
            if key in found and found[key]["jobs"]
        }:
            kills(page, columns)
        with page.section("Who over-requests most", 3):
            page.conclude(sections.over_requests(page, subject))
        sections.actual_over_expected(page, subject, level=3)
        learnt(page, subject, {predictor.method_: predictor.weights(subject.target)}, 3)


def kills(page: Page, columns: Mapping[str, Mapping[str, float]]) -> None:
    """Add a table of who is killed, with a column for each set of scores."""
    rows = [
        [label, *(percent(scores.get(key)) for scores in columns.values())]
        for key, label in _KILLS.items()
        if any(key in scores for scores in columns.values())
    ]
    page.table(["Killed by too small a request", *columns], rows)


def cautions(page: Page, subject: Subject) -> None:
    """Conclude what the log's figures do not mean."""
    quantity = subject.quantity
    if quantity != Quantity.of(subject.target):
        page.conclude("The log records virtual memory, which is more than jobs really occupy.")
    if subject.copies_requests():
        page.conclude(
            f"Take the figures for {quantity.name} with caution: nearly every job is recorded as "
            "using exactly what it requested, so the log probably holds no measurement of it."
        )


def learnt(
    page: Page, subject: Subject, weights: Mapping[str, dict[str, float]], level: int
) -> None:
    """Add the sections on the target's spread, on each method's `weights`, and on the search."""
    with page.section(f"How {subject.quantity.name} is spread", level):
        sections.distribution(page, subject, *workloads.learnt_spread(subject))
    if growth := weights.get("workflow"):
        with page.section("How it follows input size", level):
            header = ["Feature", f"Twice as much changes {subject.quantity.name} by"]
            page.table(header, [(name, f"{2**power - 1:+z.0%}") for name, power in growth.items()])
            page.note("The mean over the processes, by their number of tasks.")
    if theta := weights.get("linear"):
        with page.section("What drives the linear estimate", level):
            _theta(page, theta, subject.quantity)
    with page.section("Which features matter", level):
        sections.weights(page, subject)
    with page.section("How the search went", level):
        sections.search(page, subject)


def _theta(page: Page, theta: dict[str, float], quantity: Quantity) -> None:
    rows = sorted(theta.items(), key=lambda item: -abs(item[1]))
    unit, size = quantity.scale(rows[0][1])
    page.table(
        ["Feature", f"θ of the latest model ({unit})"],
        [(feature, number(value / size) if value else "dropped") for feature, value in rows],
    )
    page.note(sections.THETA_NOTE)
