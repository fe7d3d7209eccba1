"""A model's score on finished jobs: whether it keeps its risk, and who bears the kills."""

import pandas as pd

from kernreg.common.display import UNKNOWN, number, percent
from kernreg.common.text import counted, in_words
from kernreg.jobs.upkeep.scorecard import OTHER, OURS, USERS, Scorecard
from kernreg.report.page import MAX_ROWS, Page, name
from kernreg.report.plots import scores
from kernreg.report.results import Subject

_MAX_NAMED, _MAX_GROUPS = 3, 10
_SCORES = ["Jobs", "Exceeded", "Of the work", "Reserved / used", "Mean error"]


def describe(page: Page, subject: Subject) -> None:
    """The verdict, then a section for each target."""
    card: Scorecard = subject.result
    parts = [subject.at(target) for target in card.targets]
    page.conclude(_verdict(card, {part.target: part.quantity.name for part in parts}))
    for part in parts:
        _conclude(page, part)
    if card.learnt:
        page.conclude(f"Left out, as learnt already: {counted(card.learnt, 'job')}.")
    if off := card.benchmarks_off:
        sites = [f"{name(site)} ({claim - 1:+.0%})" for site, claim in off.items()]
        page.conclude(f"Sites whose benchmark claims too much or too little: {in_words(sites)}.")
    for part in parts:
        with page.section(part.quantity.title):
            _overall(page, part)
            page.figure(scores.plot_over_time, part)
            _groups(page, part)
    with page.section("How to read it"):
        page.note(
            "Reserved includes the reruns of killed jobs, and weighs each job by its size. A "
            "killed job's need is censored, so it counts only against requests below its limit. "
            + (
                "Each job has the request of its submission."
                if card.latest
                else "Nothing was learnt."
            )
        )


def _verdict(card: Scorecard, names: dict[str, str]) -> str:
    jobs = counted(card.overall["jobs"].max(), "latest job" if card.latest else "new job")
    kills, waste = (
        [names[target] for target, why in card.failures.items() if why == reason]
        for reason in ("kills", "waste")
    )
    faults = [f"exceeds its risk for {in_words(kills)}"] if kills else []
    faults += [f"reserves far more {in_words(waste)} than the other"] if waste else []
    if faults:
        return f"On {jobs}, the model {in_words(faults)}."
    if card.overall["over_risk"].any():
        return f"On {jobs}, the model exceeds its risk, but no more than the other does."
    return f"On {jobs}, the model keeps its risk, as far as chance lets one tell."


def _conclude(page: Page, subject: Subject) -> None:
    row, marked = subject.result.overall.loc[subject.target], _marked(subject)
    rivals = [
        f"{label} {percent(row[f'exceeded{end}'])} and {number(row[f'reserved_over_used{end}'])}"
        for end, label in scores.rivals(row).items()
        if end != OURS
    ]
    named = [
        f"{each.column} {name(each.value)} ({percent(each.exceeded)} of {each.jobs:,})"
        for each in marked.head(_MAX_NAMED).itertuples()
    ]
    named += [f"{len(marked) - _MAX_NAMED:,} more"] * (len(marked) > _MAX_NAMED)
    page.conclude(
        f"{subject.quantity.title}: {percent(row['exceeded'])} of requests were exceeded at a risk "
        f"of {percent(row['risk'])}, and they reserved {number(row['reserved_over_used'])} times "
        f"the use{''.join(f'; {rival}' for rival in rivals)}."
        + (f" Above the risk: {in_words(named)}." if named else "")
    )


def _marked(subject: Subject) -> pd.DataFrame:
    return subject.result.over_risk[subject.result.over_risk["target"] == subject.target]


def _cells(subject: Subject, row: "pd.Series[float]", whose: str = OURS) -> list[str]:
    shares = (percent(row[key + whose]) for key in ("exceeded", "work_exceeded"))
    error = subject.quantity.show(row[f"error{whose}"])
    return [f"{row['jobs']:,}", *shares, number(row[f"reserved_over_used{whose}"]), error]


def _overall(page: Page, subject: Subject) -> None:
    row = subject.result.overall.loc[subject.target]
    rows = [[label, *_cells(subject, row, end)[1:]] for end, label in scores.rivals(row).items()]
    page.table([counted(row["jobs"], "job"), *_SCORES[1:]], rows)


def _groups(page: Page, subject: Subject) -> None:
    """Those asked for, the marked ones first; or else the marked ones of the usual columns."""
    card, marked = subject.result, _marked(subject)
    if len(marked):
        page.figure(scores.plot_groups, subject, marked)
    if card.by:
        rows = card.groups[card.groups["target"] == subject.target]
        keys = list(rows.columns[1 : rows.columns.get_loc("jobs")])
        rows = rows.sort_values(["over_risk", "jobs"], ascending=False, kind="stable")
    elif len(rows := marked.head(MAX_ROWS if page.full else _MAX_GROUPS)):
        keys = ["column", "value"]
    else:
        return
    others = [end for end in scores.rivals(card.overall.loc[subject.target]) if end != OURS]
    titles = {OTHER: "Other model", USERS: "Own requests"}
    lines = [
        [
            *(UNKNOWN if pd.isna(row[key]) else row[key] for key in keys),
            *_cells(subject, row),
            number(row["actual_over_estimate"]),
            *(", ".join(_cells(subject, row, end)[1:4:2]) for end in others),
            "above the risk" * bool(row["over_risk"]),
        ]
        for _, row in rows.head(MAX_ROWS).iterrows()
    ]
    header = [*keys, *_SCORES, "Actual / estimate"]
    header += [f"{titles[end]}: exceeded, reserved" for end in others]
    page.table([*header, ""], lines, len(keys), len(rows))
