"""The page of a replay: what a site would have gained and lost, then how and why."""

from contextlib import suppress

from kernreg.common.display import Quantity, compared, percent
from kernreg.common.errors import InputError, collected_warnings
from kernreg.common.text import counted, in_words
from kernreg.jobs.evaluation.queue import QueueReplay
from kernreg.jobs.evaluation.replay import Replay
from kernreg.jobs.table import has_values
from kernreg.report.estimates import pairs_of
from kernreg.report.page import Page
from kernreg.report.pages import jobs, sections
from kernreg.report.plots import replays, workloads
from kernreg.report.results import NothingToShow, Subject
from kernreg.workload.selection import end_dates
from kernreg.workload.usage_text import period_text

_MAX_JOB_TYPES = 4
_RIVALS = {
    "_users": "Users' own requests",
    "_last_two": "Mean of the last two jobs",
    "_percentile_rule": "95th percentile × 1.5",
}
_SIZERS = {"_presets": "their own presets", "_rule": "1.2 × the largest so far"}


def replay_page(subject: Subject, title: str | None) -> Page:
    """What the requests would have saved and cost, and how close the estimates came."""
    page, result = Page("Replay", title, subject.synthetic), subject.result
    quantity = subject.quantity
    if result.scores["jobs"]:
        queue = _queue_of(result)
        _conclude(page, result, queue, quantity)
        jobs.cautions(page, subject)
        if queue is not None:
            _waiting(page, subject, queue)
        if "quality" in result.scores:
            _memory_time(page, result)
        with page.section("Who is killed"):
            jobs.kills(page, {f"{name} method": run.scores for name, run in result.methods.items()})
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
    jobs.learnt(page, subject, {name: run.weights for name, run in result.methods.items()}, 2)
    return page


def _queue_of(result: Replay) -> QueueReplay | None:
    """One is simulated unasked where the log has all that it takes, and users' limits to beat."""
    if result.queue is not None or "core_hours_saved" not in result.scores:
        return result.queue
    with suppress(InputError), collected_warnings():
        queue = result.simulate_queue()
        return queue if queue.load <= 1 else None
    return None


def _headline(result: Replay, queue: QueueReplay | None, quantity: Quantity) -> str:
    scores, scored = result.scores, result.jobs[result.predictions["scored"]]
    times = end_dates(scored).dropna()
    first = scored["submit"].min() if has_values(scored, "submit") else times.min()
    count = counted(scores["jobs"], "job")
    period = f"Over {count} {period_text(first, times.max())}" if len(times) else f"Over {count}"
    lost = f"{percent(scores['killed'])} of them"
    if "work_killed" in scores:
        lost += f", and lost {percent(scores['work_killed'])} of the work in core-hours"
    if queue is None or not queue.matters:
        return f"{period}, kernreg's requests for {quantity.name} would have killed {lost}."
    waits = [queue.scores["in_order"][name]["wait"] for name in ("plan", "users")]
    change = compared(waits[0], waits[1], "under users' own limits")
    return (
        f"{period}, the mean wait would have been {change}, with no work lost if limits are raised "
        f"before they kill. As fixed limits, kernreg's requests would have killed {lost}."
    )


def _conclude(page: Page, result: Replay, queue: QueueReplay | None, quantity: Quantity) -> None:
    scores = result.scores
    page.conclude(_headline(result, queue, quantity))
    if queue is not None:
        page.conclude(queue.finding())
    if "quality" in scores:
        rivals = [
            f"{percent(scores[f'quality{s}'])} under {n}"
            for s, n in _SIZERS.items()
            if f"quality{s}" in scores
        ]
        page.conclude(
            f"Retries included, jobs would have used {percent(scores['quality'])} of the "
            f"memory-time allocated, against {in_words(rivals)}."
        )
    rival, called = (
        ("_users", "users' own requests")
        if "reserved_users" in scores
        else ("_percentile_rule", "a rule of thumb (the 95th percentile × 1.5)")
    )
    page.conclude(
        f"At a risk of {percent(result.risk)}, the requests would have reserved "
        f"{compared(scores['reserved'], scores['reserved' + rival], called)}, reruns included."
    )
    if abs(saved := scores.get("core_hours_saved", 0)) >= 1:
        page.conclude(
            f"That is {abs(saved):,.0f} {'fewer' if saved > 0 else 'more'} core-hours reserved in "
            "the scheduler's calendar. It frees no computing time: jobs run as long as before, "
            "and always hand back the rest."
        )
    page.conclude(f"The policy scored: {result.policy_in_words}.")
    guess = compared(scores["mae"], scores["mae_last_two"], "guessing from the last two jobs")
    page.conclude(f"The estimates are off by {quantity.show(scores['mae'])} on average, {guess}.")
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


def _waiting(page: Page, subject: Subject, queue: QueueReplay) -> None:
    with page.section("Waiting in the queue"):
        page.say(
            "The plan is a short limit for the scheduler to plan with, which is raised as the job "
            "outlives it. Slurm backfills in order of priority; other schedulers can try the "
            "shortest job first."
        )
        if queue.matters:
            page.figure(replays.draw_queue(subject, queue))
        for order in queue.scores:
            page.table(*queue.table(order))
        page.note(queue.legend())


def _memory_time(page: Page, result: Replay) -> None:
    sizers = [(f"kernreg, {name} method", run.scores, "") for name, run in result.methods.items()]
    sizers += [(name.capitalize(), result.scores, suffix) for suffix, name in _SIZERS.items()]
    to_preset = percent(result.scores["quality_to_preset"])
    with page.section("Memory used over memory allocated"):
        page.table(
            ["", "Used over allocated", "First attempts failed"],
            [
                (label, *(percent(scores[key + suffix]) for key in ("quality", "failed")))
                for label, scores, suffix in sizers
                if f"quality{suffix}" in scores
            ],
        )
        page.note(
            "Memory times run time, over every completed job from the first on. A request below "
            "the peak holds its memory for the whole run time, fails, and is doubled. If a retry "
            f"gets at least the preset, kernreg's share is {to_preset}."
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
    if len(next(iter(subject.result.methods.values())).search_history) > 1:
        caption += " The line uses the default weights, and the star the searched ones."
    page.figure(replays.draw_risk_curve(subject, curve), caption)
    page.table(
        ["Risk", "Jobs killed", "Core-hours in them", "Reserved for each job"],
        [
            (
                *map(percent, map(row.get, ("risk", "killed", "work_killed"))),
                subject.quantity.show(row["reserved"]),
            )
            for row in curve.to_dict("records")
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
