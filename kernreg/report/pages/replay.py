"""A replay: what a site would have gained and lost, then how and why."""

from contextlib import suppress
from dataclasses import replace

from kernreg.common.display import compared, percent
from kernreg.common.errors import InputError, collected_warnings
from kernreg.common.text import counted, in_words
from kernreg.jobs.evaluation.replay import Replay
from kernreg.jobs.evaluation.verdict import Share, Verdict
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
_ACTIONS = {
    "apply": "apply the requests for {}",
    "advise": "only advise users on {}",
    "leave": "leave {} as it is",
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


def _period(result: Replay) -> str:
    scored = result.jobs[result.predictions["scored"]]
    times, count = end_dates(scored).dropna(), counted(result.scores["jobs"], "job")
    first = scored["submit"].min() if has_values(scored, "submit") else times.min()
    return f"Over {count} {period_text(first, times.max())}" if len(times) else f"Over {count}"


def _within(share: Share) -> str:
    return f"{percent(abs(share.value))} (± {percent(share.margin)})"


def _grounds(target: str, verdict: Verdict) -> str:
    """What one resource's requests would have saved, and which kills they would have added."""
    resource, saved = RESOURCES[target], verdict.saved
    what = "core-hours" if resource.grows_while_running else f"{resource.title}-time"
    change = anyway = ""
    if saved:
        way = "less" if saved.value > 0 else "more"
        change = f"reserved {_within(saved)} {way} in {what} than the users' own, with reruns, and "
        if abs(saved.value) <= saved.margin:
            change = f"left the {what} reserved unchanged within ± {percent(saved.margin)}, and "
        theirs = percent(verdict.killed_anyway) if verdict.killed_anyway else "none"
        anyway = f", on top of those that the users' own kill ({theirs})"
    return (
        f"The requests for {resource.title} would have {change}killed "
        f"{_within(verdict.killed)} of the jobs{anyway}, at a risk of {percent(verdict.risk)}. "
        f"Our kills hold {_within(verdict.work_killed)} of the work."
    )


def _conclude(page: Page, subject: Subject) -> None:
    result, scores, show = subject.result, subject.result.scores, subject.quantity.show
    actions = (
        f"{_ACTIONS[verdict.action].format(RESOURCES[target].title)} ({verdict.reason})"
        for target, verdict in result.verdicts.items()
    )
    page.conclude(f"Verdict: {'; '.join(actions)}.")
    page.conclude(f"{_period(result)}; each ± is a 95% interval, between parts of that period.")
    for target, verdict in result.verdicts.items():
        page.conclude(_grounds(target, verdict))
    if (queue := result.queue) and not queue.doubt:
        ours, theirs = (queue.scores["in_order"][name]["wait"] for name in ("plan", "users"))
        users = "under users' own limits"
        page.conclude(
            "In a simulated queue, with limits that are raised before they kill, the mean wait "
            f"would have been {compared(ours, theirs, users)}."
        )
    elif "core_hours_saved" in scores:
        page.conclude("Reserving less frees no computing time: jobs run as long as before.")
    if "quality" in scores:
        known = [suffix for suffix in _SIZERS if f"quality{suffix}" in scores]
        rivals = [f"{percent(scores[f'quality{s}'])} under {_SIZERS[s]}" for s in known]
        page.conclude(
            f"Retries included, jobs would have used {percent(scores['quality'])} of the "
            f"memory-time allocated, against {in_words(rivals)}."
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
            "both attempts count as reserved. Here a job also counts as killed if it would have "
            "died later, of its own request. The rules of thumb go by each user's own jobs."
        )
        if "core_hours_saved" in result.scores and not (result.refresh and result.feedback):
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
