"""Parts that several pages have."""

from collections.abc import Mapping, Sequence

from kernreg.common.display import UNKNOWN, Quantity, number, percent
from kernreg.common.text import counted, in_words
from kernreg.jobs.methods.productions.drift import Drift
from kernreg.jobs.resources import RESOURCES
from kernreg.report.page import Page, name
from kernreg.report.plots import comparisons, models, workloads
from kernreg.report.results import Subject
from kernreg.workload.comparison import LIKE_JOBS
from kernreg.workload.feature_study import ThetaRow

THETA_NOTE = (
    "θ is how much the estimate rises when the feature is one standard deviation above its mean. "
    "Features with a small θ are dropped, and the rest are fitted again."
)
_ORIGINS = {
    "as replayed": "Each job was predicted at its submission, from those that had ended by then.",
    "each row left out": "Each row was estimated from the others, never from itself. The weights "
    "were chosen on these same rows, so expect slightly larger errors on new ones.",
    "on the rows given": "If the model learnt from these rows, expect larger errors on new ones.",
}


def predictions(page: Page, subject: Subject) -> None:
    """Add predicted against actual."""
    with page.section("How close the estimates come"):
        pairs = subject.pairs
        page.say(
            f"Of {counted(len(pairs.actual), 'estimate')}, {percent(pairs.share_within(0.1))} are "
            f"within 10% of the actual value, and {percent(pairs.share_within(0.5))} within 50%."
        )
        caption = f"A perfect prediction lies on the line. {_ORIGINS[pairs.origin]}"
        page.figure(models.plot_predictions, subject, caption=caption)


def weights(page: Page, subject: Subject, **more: Mapping[str, str]) -> None:
    """Add the weights of a distance; `more` holds further columns, by feature."""
    found = models.weights_of(subject)
    heavy = [name(feature) for feature, share in found.items() if share >= 0.1][:4]
    page.say(f"Past jobs count as similar mostly by {in_words(heavy)}.")
    caption = (
        "The larger a feature's weight, the closer a past job must be in it to count. A small "
        "weight does not prove a feature useless: another may tell the same."
    )
    page.figure(models.plot_weights, subject, caption=caption)
    rows = [(f, number(w), *(c.get(f, "") for c in more.values())) for f, w in found.items()]
    page.table(["Feature", "Weight", *more], rows)


def search(page: Page, subject: Subject) -> None:
    """Add the course of the latest search."""
    with page.section("How the search went"):
        caption = "The search tries weights and bandwidths, and scores each by leaving rows out."
        page.figure(models.plot_search, subject, caption=caption)


def theta_table(
    page: Page, rows: Sequence[ThetaRow], quantity: Quantity, more: Mapping[str, Mapping[str, str]]
) -> None:
    """`more` holds further columns, by feature."""
    unit, size = quantity.scale(rows[0][1])
    lines = [
        [feature, number(before / size), "dropped" if after is None else number(after / size)]
        + [column[feature] for column in more.values()]
        for feature, before, after in rows
    ]
    page.table(["Feature", f"θ, all ({unit})", f"θ, kept ({unit})", *more], lines)


def kept_features(rows: Sequence[ThetaRow]) -> str:
    """The features with the largest θ, in words."""
    kept = sorted((row for row in rows if row[2]), key=lambda row: -abs(row[2] or 0))
    more = [f"{len(kept) - 4:,} more"] if len(kept) > 4 else []
    return in_words([name(row[0]) for row in kept[:4]] + more or ["no feature"])


def distribution(page: Page, subject: Subject, group: str | None = None) -> None:
    """Add a histogram, and whether the mean and the standard deviation can be trusted."""
    histogram, fit = workloads.spread_of(subject, group)
    if fit.verdict:
        page.say(
            f"A Gaussian {fit.verdict}: KS distance {fit.distance:.3f}, skewness "
            f"{fit.skewness:.2f}, {percent(fit.above_99th)} above its 99th percentile."
            + ("" if fit.fits else " Set limits from percentiles.")
        )
    note = "The bins widen to the right, which makes a Gaussian look lopsided."
    page.figure(
        workloads.plot_distribution, subject, None, group, caption=note * histogram.logarithmic
    )


def over_requests(page: Page, subject: Subject) -> None:
    """Add who leaves most of their requests unused."""
    with page.section("Who over-requests most"):
        users, unit = workloads.over_requests(subject)
        unused, top = users["unused"].sum(), users[users["unused"] > 0].head(3)
        finding = (
            f"Users left {percent(unused / users['requested'].sum())} of the "
            f"{subject.quantity.name} that they requested unused."
        )
        if len(users) > 3:
            finding += (
                f" {percent(top['unused'].sum() / unused)} of that comes from {len(top)} of the "
                f"{len(users):,} {users.index.name}s: {in_words(map(name, top.index))}."
            )
        page.conclude(finding)
        meaning = (
            "Unused time is handed back when a job ends, but long requests wait longer and keep "
            "the scheduler from filling gaps."
            if RESOURCES[subject.target].grows_while_running
            else "It is held for as long as a job runs, whether it is used or not."
        )
        page.figure(workloads.plot_over_requests, subject, caption=meaning)
        amounts = [f"Requested ({unit})", f"Unused ({unit})", "Share of all unused"]
        rows = [
            (user, f"{jobs:,}", number(asked), number(left), percent(left / unused), percent(share))
            for user, jobs, asked, left, share in users.head(workloads.MAX_USERS).itertuples()
        ]
        page.table([users.index.name.capitalize(), "Jobs", *amounts, "Typical job uses"], rows)


def actual_over_expected(page: Page, subject: Subject) -> None:
    """Add the columns that were asked for, and those in which something stands out."""
    if not (every := comparisons.comparisons_of(subject, subject.compare)):
        return
    with page.section("Actual over expected"):
        ours = "Expected is kernreg's estimate, and the requests are kernreg's."
        page.say(ours if subject.kind == "replay" else LIKE_JOBS)
        if even := [name(found.column) for found in every if not found.finding()]:
            page.say(f"Nothing stands out by {in_words(even)}.")
        for found in every:
            if finding := found.finding():
                page.conclude(f"{subject.quantity.title}: {finding[0].lower()}{finding[1:]}")
            if finding or subject.compare:
                page.figure(comparisons.draw_comparison, subject, found)
                page.table(*found.table(comparisons.MAX_BARS))


def drift(page: Page, shifts: Sequence[Drift], quantity: Quantity) -> None:
    """Add a row for each shift."""
    rows = [
        (
            shift.group,
            f"number {shift.position + 1:,}" if shift.job_id is None else shift.job_id,
            UNKNOWN if shift.run is None else shift.run,
            f"{quantity.show(shift.before)} to {quantity.show(shift.after)}",
            f"{shift.after / shift.before - 1:+.0%}",
            counted(shift.delay, "job"),
        )
        for shift in shifts
    ]
    if rows:
        page.table(["Drift in", "From job", "Run", "Mean", "Change", "Noticed after"], rows, 2)


def conclude_drift(page: Page, shifts: Sequence[Drift], quantity: Quantity) -> None:
    """Name the largest shift."""
    if shifts:
        largest = max(shifts, key=lambda s: max(s.after / s.before, s.before / s.after))
        among = f" (the largest of {len(shifts):,} lasting shifts)" if len(shifts) > 1 else ""
        page.conclude(f"{quantity.title} shifted{among} in {largest}.")
