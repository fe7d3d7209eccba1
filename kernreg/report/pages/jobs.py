"""The pages about requests: that of a replay, and that of a JobPredictor."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from kernreg.common.display import Quantity, compared, number, percent
from kernreg.common.text import counted
from kernreg.jobs.evaluation.replay import Replay
from kernreg.report.estimates import pairs_of
from kernreg.report.page import Page
from kernreg.report.pages import sections
from kernreg.report.plots import replays, workloads
from kernreg.report.results import NothingToShow, Subject

_MAX_JOB_TYPES = 4
_RIVALS = {
    "_users": "Users' own requests",
    "_last_two": "Mean of the last two jobs",
    "_percentile_rule": "95th percentile × 1.5",
}


def replay_page(subject: Subject, title: str | None) -> Page:
    """What the requests would have saved and cost, and how close the estimates came."""
    page, result, quantity = (
        Page("Replay", title, subject.synthetic),
        subject.result,
        subject.quantity,
    )
    if result.scores["jobs"]:
        _conclude(page, result, quantity)
        _cautions(page, subject)
        _scores(page, result, quantity)
    else:
        page.conclude("Nothing could be scored: no job was submitted after another had ended.")
    with page.section("What caution costs"):
        _risks(page, subject)
    with page.section("Who over-requests most"):
        page.conclude(sections.over_requests(page, subject))
    sections.actual_over_expected(page, subject, level=2)
    with page.section("Error over time"):
        _error_over_time(page, result, quantity)
    with page.section(f"{quantity.title} by run number"):
        page.figure(workloads.plot_by_run(result))
        for job_type in workloads.job_types(subject.jobs)[1:_MAX_JOB_TYPES]:
            with suppress(NothingToShow):
                page.figure(workloads.plot_by_run(result, group=job_type))
    with page.section("How close the estimates come"):
        sections.predictions(page, subject, pairs_of(result))
    linear = result.methods.get("linear")
    _learnt(page, subject, linear.weights if linear else {}, level=2)
    return page


def _conclude(page: Page, result: Replay, quantity: Quantity) -> None:
    scores = result.scores
    rival, called = (
        ("_users", "users' own requests")
        if "reserved_users" in scores
        else ("_percentile_rule", "a rule of thumb (the 95th percentile × 1.5)")
    )
    page.conclude(
        f"kernreg's requests for {quantity.name} would have reserved "
        f"{compared(scores['reserved'], scores['reserved' + rival], called)}. At a risk of "
        f"{percent(result.risk)}, they would have killed {percent(scores['killed'])} of jobs."
    )
    if abs(saved := scores.get("core_hours_saved", 0)) >= 1:
        page.conclude(
            f"Counting each job's cores, and the reruns of those killed, that is {abs(saved):,.0f} "
            f"core-hours {'fewer' if saved > 0 else 'more'} for {counted(scores['jobs'], 'job')}."
        )
    guess = compared(scores["mae"], scores["mae_last_two"], "guessing from the last two jobs")
    page.conclude(f"Its estimates are off by {quantity.show(scores['mae'])} on average, {guess}.")
    if len(result.methods) > 1:
        errors = {name: run.scores["rmse"] for name, run in result.methods.items()}
        first = next(iter(errors))
        best, *_, worst = sorted(errors, key=errors.__getitem__)
        other = "mle" if "mle" in errors and best != "mle" else worst
        rest = "" if best == first else f" The other figures are those of {first}."
        page.conclude(
            f"The {best} method has the smallest RMSE, {quantity.show(errors[best])}: "
            f"{compared(errors[best], errors[other], f'that of {other}')}.{rest}"
        )


def _cautions(page: Page, subject: Subject) -> None:
    quantity = subject.quantity
    if quantity != Quantity.of(subject.target):
        page.conclude("The log records virtual memory, which is more than jobs really occupy.")
    if subject.copies_requests():
        page.conclude(
            f"Take the figures for {quantity.name} with caution: nearly every job is recorded as "
            "using exactly what it requested, so the log probably holds no measurement of it."
        )


def _scores(page: Page, result: Replay, quantity: Quantity) -> None:
    def row(label: str, scores: dict[str, float], suffix: str = "") -> list[str]:
        mae, rmse, accuracy, killed, reserved = (
            scores.get(key + suffix) for key in ("mae", "rmse", "accuracy", "killed", "reserved")
        )
        errors = quantity.show(mae), quantity.show(rmse), percent(accuracy)
        return [label, *errors, percent(killed), quantity.show(reserved)]

    scores = result.scores
    rows = [row(f"kernreg, {name} method", run.scores) for name, run in result.methods.items()]
    rows += [
        row(label, scores, suffix)
        for suffix, label in _RIVALS.items()
        if f"mae{suffix}" in scores or f"killed{suffix}" in scores
    ]
    with page.section("Scores"):
        known = "had ended when it was submitted" if result.timed else "come before it in the file"
        page.say(
            f"Each of {counted(len(result.predictions), 'job')} was predicted from those that "
            f"{known}. The first fifth only teach, and {scores['jobs']:,} are scored."
        )
        page.table(["", "Mean error", "RMSE", "Accuracy", "Killed", "Reserved for each job"], rows)
        page.note(
            "Accuracy is the smaller of estimate and outcome divided by the larger, on average. A "
            "job is killed if it needs more than was requested; it then runs again, and both "
            "attempts count as reserved."
        )
        if result.target == "runtime" and "killed_users" in scores:
            page.note(
                "Users' own limits kill no job here, since the log cannot say what a job that "
                "reached its limit would have needed."
            )
        if "user" in result.predictions:
            page.note("The two rules of thumb go by each user's own jobs.")


def _risks(page: Page, subject: Subject) -> None:
    curve = replays.risk_curve(subject.result)
    page.say(
        "The risk is the share of jobs that you allow to exceed their request. A lower risk kills "
        "fewer jobs and asks for more; a high one pays for reruns."
    )
    caption = (
        "Lower left is better, and the labels are the risk that was set. Mind that the vertical "
        "axis need not start at 0."
    )
    if next(iter(subject.result.methods.values())).search_history:
        caption += " The line uses the default weights, and the star the searched ones."
    page.figure(replays.draw_risk_curve(subject, curve), caption)
    page.table(
        ["Risk", *map(percent, curve["risk"])],
        [
            ["Killed", *map(percent, curve["killed"])],
            ["Reserved for each job", *map(subject.quantity.show, curve["reserved"])],
        ],
    )


def _error_over_time(page: Page, result: Replay, quantity: Quantity) -> None:
    page.figure(
        replays.plot_accumulated_error(result),
        "The root mean square error of all predictions up to each job. It includes the first "
        "fifth, so it ends a little off the scores.",
    )
    if shifts := replays.shifts_of(result):
        page.conclude(sections.drift_finding(shifts, quantity))
        sections.drift_table(page, shifts, quantity)


def _learnt(page: Page, subject: Subject, theta: dict[str, float], level: int) -> None:
    with page.section(f"How {subject.quantity.name} is spread", level):
        sections.distribution(page, subject, *workloads.learnt_spread(subject))
    if theta:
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
    _cautions(page, subject)
    with page.section(quantity.title):
        with page.section("Who over-requests most", 3):
            page.conclude(sections.over_requests(page, subject))
        sections.actual_over_expected(page, subject, level=3)
        theta = predictor.weights(subject.target) if predictor.method_ == "linear" else {}
        _learnt(page, subject, theta, level=3)
