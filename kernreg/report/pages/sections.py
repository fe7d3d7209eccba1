"""Parts that several pages have."""

from collections.abc import Sequence

from kernreg.common.display import UNKNOWN, Quantity, number, percent
from kernreg.common.text import counted, in_words
from kernreg.jobs.methods.productions.drift import Drift
from kernreg.report.estimates import Pairs
from kernreg.report.page import Page, name
from kernreg.report.plots import comparisons, models, workloads
from kernreg.report.plots.canvas import MAX_LABEL
from kernreg.report.results import NothingToShow, Subject
from kernreg.workload.comparison import LIKE_JOBS
from kernreg.workload.distribution import GaussianFit, Histogram
from kernreg.workload.feature_study import ThetaRow

THETA_NOTE = (
    "θ is how much the estimate rises when the feature is one standard deviation above its mean. "
    "Features with a small θ are dropped, and the rest are fitted again."
)
_ORIGINS = {
    "replay": "Each job was predicted when it was submitted, from the jobs that had ended by then.",
    "left out": "Each row was estimated from the other rows, never from itself. The weights were "
    "chosen on these same rows, so expect slightly larger errors on new ones.",
    "given": "If the model learnt from these very rows, expect larger errors on new ones.",
}


def closeness(pairs: Pairs) -> str:
    """A clause that says how many estimates are near the truth."""
    return (
        f"{percent(pairs.share_within(0.1))} of the estimates are within 10% of the actual value, "
        f"and {percent(pairs.share_within(0.5))} within 50%"
    )


def predictions(page: Page, subject: Subject, pairs: Pairs) -> None:
    """Add predicted against actual."""
    count = counted(len(pairs.actual), "job" if pairs.origin == "replay" else "row")
    page.say(f"On {count}, {closeness(pairs)}.")
    figure = models.draw_predictions(subject, pairs)
    caption = f"A perfect prediction lies on the line. {_ORIGINS[pairs.origin]}"
    if figure.axes[0].get_yscale() == "log" and (negative := int((pairs.estimate <= 0).sum())):
        caption += f" Along the bottom edge: {counted(negative, 'estimate')} of 0 or less."
    page.figure(figure, caption)


def weights(page: Page, subject: Subject, explain: bool = True) -> str:
    """Returns the finding."""
    found = models.weights_of(subject)
    largest = max(found.values())
    heavy = [name(feature) for feature, weight in found.items() if weight >= largest / 10][:4]
    finding = f"Past jobs count as similar mostly by {in_words(heavy)}."
    page.say(finding)
    caption = (
        "The larger a feature's weight, the closer a past job must be in it to count. A small "
        "weight does not prove a feature useless: another may tell the same."
    )
    page.figure(models.draw_weights(subject), caption if explain else "")
    # The plot shortens long names and spells out what its font lacks.
    if not all(feature.isascii() and len(feature) <= MAX_LABEL for feature in found):
        page.table(["Feature", "Weight"], [(f, number(w / largest)) for f, w in found.items()])
    return finding


def search(page: Page, subject: Subject) -> None:
    """Add the course of the latest search."""
    if subject.kind == "kernel":
        caption = "The search tries weights and bandwidths, and scores each by leaving rows out."
    else:
        caption = (
            "The latest search of the weights, which begins at the defaults and the last result. "
            "The score joins the error of the estimates and the cost of the requests."
        )
    page.figure(models.draw_search(subject), caption)


def theta_table(
    page: Page, rows: Sequence[ThetaRow], quantity: Quantity, more: dict[str, list[str]]
) -> None:
    """`more` holds further columns, in the order of `rows`."""
    unit, size = quantity.scale(max(abs(before) for _, before, _ in rows))
    lines = [
        (
            feature,
            number(before / size),
            "dropped" if after is None else number(after / size),
            *rest,
        )
        for (feature, before, after), *rest in zip(rows, *more.values(), strict=True)
    ]
    order = sorted(range(len(rows)), key=lambda i: -abs(rows[i][1]))
    header = ["Feature", f"θ, all features ({unit})", f"θ, after dropping ({unit})", *more]
    page.table(header, [lines[i] for i in order])


def kept_features(rows: Sequence[ThetaRow]) -> str:
    """The features with the largest θ, in words."""
    kept = sorted((row for row in rows if row[2]), key=lambda row: -abs(row[2] or 0))
    more = [f"{len(kept) - 4:,} more"] if len(kept) > 4 else []
    return in_words([name(row[0]) for row in kept[:4]] + more or ["no feature"])


def _shape(fit: GaussianFit) -> str:
    """Whether the mean and the standard deviation can be trusted, in a sentence."""
    if fit.std == 0:
        return "All values are the same."
    if fit.fits is None:
        return "There are too few values to tell whether a Gaussian fits."
    if not fit.fits:
        return f"A Gaussian {fit.verdict}, so set limits from percentiles, not from the mean and σ."
    return f"A Gaussian {fit.verdict}: {percent(fit.above_99th)} lie above its 99th percentile."


def distribution(
    page: Page, subject: Subject, histogram: Histogram, fit: GaussianFit, group: str = ""
) -> None:
    """Add a histogram, and the verdict on its Gaussian."""
    page.say(_shape(fit))
    note = "The bins widen to the right, which makes a Gaussian look lopsided."
    figure = workloads.draw_distribution(subject, histogram, fit, group)
    page.figure(figure, note if histogram.logarithmic else "")


def over_requests(page: Page, subject: Subject) -> str:
    """Returns the finding."""
    found = workloads.over_requests(subject)
    users, unit = found.users, found.unit
    unused, top = users["unused"].sum(), users.head(min(3, int((users["unused"] > 0).sum())))
    finding = (
        f"Users left {percent(unused / users['requested'].sum())} of the {subject.quantity.name} "
        "that they requested unused."
    )
    if len(users) > 3:
        finding += (
            f" {percent(top['unused'].sum() / unused)} of that comes from {len(top)} of the "
            f"{len(users):,} {found.by}s: {in_words(map(name, top.index))}."
        )
    page.say(finding)
    meaning = (
        "Unused time is handed back when a job ends, but long requests wait longer and keep the "
        "scheduler from filling gaps."
        if subject.target == "runtime"
        else "Memory is held for as long as a job runs, whether it is used or not."
    )
    page.figure(workloads.draw_over_requests(subject, found), meaning)
    amounts = [f"Requested ({unit})", f"Unused ({unit})", "Share of all unused"]
    page.table(
        [found.by.capitalize(), "Jobs", *amounts, "Typical job uses"],
        [
            (user, f"{jobs:,}", number(asked), number(left), percent(left / unused), percent(share))
            for user, jobs, asked, left, share in users.head(workloads.MAX_USERS).itertuples()
        ],
    )
    return finding


def actual_over_expected(page: Page, subject: Subject, level: int) -> None:
    """Add the columns that were asked for, and those in which something stands out."""
    against = (
        "Expected is kernreg's estimate, and a job exceeded its request if it needed more than "
        "kernreg asked for."
        if subject.kind == "replay"
        else LIKE_JOBS
    )
    every = comparisons.comparisons_of(subject, subject.compare)
    with page.section("Actual over expected", level):
        if not every:
            raise NothingToShow("these jobs differ in nothing that is compared")
        page.say(against)
        if even := [name(found.column) for found in every if not found.finding()]:
            page.say(f"Nothing stands out by {in_words(even)}.")
        for found in every:
            if finding := found.finding():
                page.conclude(f"{subject.quantity.title}: {finding[0].lower()}{finding[1:]}")
            if finding or subject.compare:
                page.figure(comparisons.draw_comparison(subject, found))
                page.table(*found.table(comparisons.MAX_BARS))


def drift_table(page: Page, shifts: Sequence[Drift], quantity: Quantity) -> None:
    """Add a row for each shift."""
    page.table(
        ["Drift in", "From job", "Run", "Before", "After", "Change", "Noticed after"],
        [
            (
                shift.group,
                f"number {shift.position + 1:,}" if shift.job_id is None else shift.job_id,
                UNKNOWN if shift.run is None else shift.run,
                quantity.show(shift.before),
                quantity.show(shift.after),
                f"{shift.after / shift.before - 1:+.0%}",
                counted(shift.delay, "job"),
            )
            for shift in shifts
        ],
        text=2,
    )


def drift_finding(shifts: Sequence[Drift], quantity: Quantity) -> str:
    """The largest shift, in a sentence."""
    largest = max(shifts, key=lambda s: max(s.after / s.before, s.before / s.after))
    change = largest.after / largest.before - 1
    where = f"job number {largest.position + 1:,}"
    if largest.run is not None:
        trigger = "" if largest.trigger is None else f" (trigger {name(largest.trigger)})"
        where = f"run {largest.run}{trigger}"
    elif largest.job_id is not None:
        where = f"job {name(largest.job_id)}"
    among = f", the largest of {len(shifts):,} lasting shifts" if len(shifts) > 1 else ""
    return (
        f"{quantity.title} {'rose' if change > 0 else 'fell'} by {percent(abs(change))} from "
        f"{where} on, in {name(largest.group)}{among}."
    )
