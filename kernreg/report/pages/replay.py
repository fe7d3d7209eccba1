"""A replay: what a site would have gained and lost, then how and why."""

from contextlib import suppress
from dataclasses import replace

from kernreg.common.display import compared, percent
from kernreg.common.errors import InputError, collected_warnings
from kernreg.common.text import counted, in_words
from kernreg.jobs.evaluation.replay import Replay
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.selection import end_dates
from kernreg.jobs.table import has_values
from kernreg.report.page import NothingToShow, Page
from kernreg.report.pages import jobs, sections
from kernreg.report.plots import replays, workloads
from kernreg.report.results import Subject
from kernreg.workload.usage_text import period_text

_MAX_JOB_TYPES, _MAX_LISTED = 4, 10
_RIVALS = {
    "_users": "users' own requests",
    "_last_two": "the mean of the last two jobs",
    "_percentile_rule": "the 95th percentile × 1.5",
}
_SIZERS = {"_presets": "their own presets", "_rule": "1.2 × the largest so far"}


def describe(page: Page, subject: Subject) -> None:
    """What the requests would have saved and cost, and how close the estimates came."""
    result = subject.result
    if not result.scores["jobs"]:
        page.conclude("Nothing could be scored: no job was submitted after another had ended.")
        return
    if page.full and result.queue is None and "core_hours_saved" in result.scores:
        with suppress(InputError), collected_warnings():  # the log may lack what a queue takes
            if (queue := result.simulate_queue()).load <= 1:
                subject = replace(subject, result=replace(result, queue=queue))
    _conclude(page, subject)
    jobs.cautions(page, subject)
    _waiting(page, subject)
    _memory_time(page, result)
    _scores(page, subject)
    with page.section("Who is killed"):
        jobs.kills(page, {f"{name} method": run.scores for name, run in result.methods.items()})
    _over_time(page, subject)
    if page.full:
        _risks(page, subject)
        sections.over_requests(page, subject)
        sections.actual_over_expected(page, subject)
        sections.predictions(page, subject)
        jobs.learnt(page, subject)


def _headline(subject: Subject) -> str:
    result, queue = subject.result, subject.result.queue
    scores, scored = result.scores, result.jobs[result.predictions["scored"]]
    times = end_dates(scored).dropna()
    first = scored["submit"].min() if has_values(scored, "submit") else times.min()
    count = counted(scores["jobs"], "job")
    period = f"Over {count} {period_text(first, times.max())}" if len(times) else f"Over {count}"
    lost = f"kernreg's requests for {subject.quantity.name} would have killed "
    lost += f"{percent(scores['killed'])} of them"
    if "work_killed" in scores:
        lost += f", and lost {percent(scores['work_killed'])} of the work in core-hours"
    if queue is None or not queue.matters:
        return f"{period}, {lost}."
    ours, theirs = (queue.scores["in_order"][name]["wait"] for name in ("plan", "users"))
    change = compared(ours, theirs, "under users' own limits")
    return (
        f"{period}, the mean wait would have been {change}, with no work lost if limits are raised "
        f"before they kill. As fixed limits, {lost}."
    )


def _conclude(page: Page, subject: Subject) -> None:
    result, scores, show = subject.result, subject.result.scores, subject.quantity.show
    page.conclude(_headline(subject))
    if "quality" in scores:
        known = [suffix for suffix in _SIZERS if f"quality{suffix}" in scores]
        rivals = [f"{percent(scores[f'quality{s}'])} under {_SIZERS[s]}" for s in known]
        page.conclude(
            f"Retries included, jobs would have used {percent(scores['quality'])} of the "
            f"memory-time allocated, against {in_words(rivals)}."
        )
    rival = "_users" if "reserved_users" in scores else "_percentile_rule"
    page.conclude(
        f"At a risk of {percent(result.risk)}, the requests would have reserved "
        f"{compared(scores['reserved'], scores['reserved' + rival], _RIVALS[rival])}, with reruns."
    )
    if abs(saved := scores.get("core_hours_saved", 0)) >= 1:
        page.conclude(
            f"By cores that is {abs(saved):,.0f} {'fewer' if saved > 0 else 'more'} core-hours "
            f"reserved: {scores['core_hours_vs_users']:.2f} of the users'. It frees no computing "
            "time: jobs run as long as before, and always hand back the rest."
        )
    guess = compared(scores["mae"], scores["mae_last_two"], _RIVALS["_last_two"])
    page.conclude(f"The estimates are off by {show(scores['mae'])} on average, {guess}.")
    if len(result.methods) > 1:
        errors = {name: run.scores["rmse"] for name, run in result.methods.items()}
        best, *_, worst = sorted(errors, key=errors.__getitem__)
        other = "mle" if "mle" in errors and best != "mle" else worst
        page.conclude(
            f"Those figures are of {next(iter(errors))}. The {best} method has the smallest RMSE, "
            f"{show(errors[best])}: {compared(errors[best], errors[other], f'that of {other}')}."
        )
    page.conclude(f"Policy: {result.policy_in_words}.")


def _waiting(page: Page, subject: Subject) -> None:
    if (queue := subject.result.queue) is None:
        return
    with page.section("Waiting in the queue"):
        page.say(queue.finding())
        caption = (
            "The plan is a short limit for the scheduler to plan with, which is raised as the job "
            "outlives it. Slurm backfills in order of priority; others can try the shortest first."
        )
        if queue.matters:
            page.figure(replays.plot_queue, subject, caption=caption)
        for order in queue.scores:
            page.table(*queue.table(order))
        page.note(queue.legend())


def _rows(
    result: Replay, rivals: dict[str, str], *keys: str
) -> list[tuple[str, list[float | None]]]:
    """These scores of each method, and of each rival that has any of them."""
    every = [(f"kernreg {name}", run.scores, "") for name, run in result.methods.items()]
    every += [(label, result.scores, suffix) for suffix, label in rivals.items()]
    rows = [(label, [scores.get(key + end) for key in keys]) for label, scores, end in every]
    return [row for row in rows if any(value is not None for value in row[1])]


def _memory_time(page: Page, result: Replay) -> None:
    if rows := _rows(result, _SIZERS, "quality", "failed"):
        with page.section("Memory used over memory allocated"):
            header = ["", "Used over allocated", "First attempts failed"]
            page.table(header, [(label, *map(percent, shares)) for label, shares in rows])
            page.note(
                "Memory times run time, over every completed job. A request below the peak holds "
                "its memory for the whole run time, fails, and is doubled. If a retry gets at "
                f"least the preset, our share is {percent(result.scores['quality_to_preset'])}."
            )


def _scores(page: Page, subject: Subject) -> None:
    result, show = subject.result, subject.quantity.show
    rows = _rows(result, _RIVALS, "mae", "rmse", "reserved", "killed", "accuracy")
    with page.section("Scores"):
        known = "had ended when it was submitted" if result.timed else "precede it in file order"
        page.say(
            f"Each of {counted(len(result.predictions), 'job')} was predicted from those that "
            f"{known}. The first fifth only teach."
        )
        page.table(
            ["", "Mean error", "RMSE", "Reserved a job", "Killed", "Accuracy"],
            [(label, *map(show, of[:3]), *map(percent, of[3:])) for label, of in rows],
        )
        page.note(
            "Accuracy is the mean of min/max of estimate and outcome. A killed job runs again, and "
            "both attempts count as reserved. The rules of thumb go by each user's own jobs."
        )
        if RESOURCES[result.target].grows_while_running and "killed_users" in result.scores:
            page.note("Users' own limits kill no job here: a need beyond the limit is censored.")
            if not (result.refresh and result.feedback):
                page.note("To score nightly updates, as applied, add --refresh 1d --feedback.")


def _risks(page: Page, subject: Subject) -> None:
    with page.section("What caution costs"):
        caption = (
            "The labels are the risk: the share of jobs that you allow to exceed their request. "
            "Lower left is better. Mind that the vertical axis need not start at 0."
        )
        page.figure(replays.plot_risk_curve, subject, caption=caption)
        shares, show = ("risk", "killed", "work_killed"), subject.quantity.show
        rows = subject.risk_curve.to_dict("records")
        page.table(
            ["Risk", "Jobs killed", "Core-hours in them", "Reserved a job"],
            [(*(percent(row.get(key)) for key in shares), show(row["reserved"])) for row in rows],
        )


def _over_time(page: Page, subject: Subject) -> None:
    result, shifts = subject.result, replays.shifts_of(subject.result)
    sections.conclude_drift(page, shifts, subject.quantity)
    with page.section("Over time"):
        caption = "The error includes the first fifth, so it ends a little off the scores."
        page.figure(replays.plot_accumulated_error, subject, caption=caption)
        sections.drift(page, shifts[:_MAX_LISTED], subject.quantity)
        starts = next((run.similar for run in result.methods.values() if run.similar), ())
        rows = [(s.group, s.similar or "no finished jobs", f"{s.support:,.0f}") for s in starts]
        if rows:
            page.table(["New group", "First predicted from", "Jobs"], rows[:_MAX_LISTED], 2)
        if max(len(shifts), len(starts)) > _MAX_LISTED:
            page.note(f"Up to {_MAX_LISTED} rows are shown; --json lists them all.")
        types = workloads.job_types(subject.jobs) if page.full else []
        for job_type in (None, *types[1:_MAX_JOB_TYPES]):
            with suppress(NothingToShow):
                page.figure(workloads.plot_by_run, subject, None, job_type)
