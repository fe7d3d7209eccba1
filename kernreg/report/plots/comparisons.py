"""The plot of actual over expected by a column."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernreg.common.display import percent
from kernreg.common.text import column_key, listed, readable
from kernreg.jobs.resources import RESOURCES
from kernreg.report.page import NothingToShow
from kernreg.report.plots import canvas
from kernreg.report.results import Subject
from kernreg.workload import comparison
from kernreg.workload.comparison import Comparison

MAX_BARS = 15


def plot_comparison(
    result: Any, column: str | None = None, target: str | None = None
) -> "canvas.Figure":
    """Actual over expected by a column, for an analysis, a replay or a JobPredictor's jobs.

    By default the column is the first of site, version and the like in which the jobs differ.
    """
    subject = Subject.of(result, "analysis", "replay", "jobs", target=target)
    if not (found := comparisons_of(subject, column)):
        raise NothingToShow("these jobs differ in no site or version; name a column to compare by")
    return draw_comparison(subject, found[0])


def comparisons_of(subject: Subject, columns: str | Sequence[str] | None) -> list[Comparison]:
    """A replay's are against its own estimates and requests; the others' against like jobs."""
    result, target = subject.result, subject.target
    if subject.kind == "analysis":
        made = {column_key(each.column): each for each in result.comparisons[target]}
        wanted = [columns] if isinstance(columns, str) else columns or list(made)
        if missing := [name for name in wanted if column_key(name) not in made]:
            raise NothingToShow(f"the analysis did not compare by {listed(missing)}; see `compare`")
        return [made[column_key(name)] for name in wanted]
    if subject.kind == "jobs":
        jobs = subject.jobs[subject.jobs["state"] == "completed"]
        risk = result.summary()["targets"][target]["risk"]
        chosen = comparison.chosen_columns(jobs, columns)
        return comparison.with_like_jobs(jobs, RESOURCES[target], chosen, risk)
    scored = result.predictions[result.predictions["scored"]]
    jobs = subject.jobs.loc[scored.index]
    actual, estimate, request = scored[["actual", "estimate", "request"]].to_numpy().T
    if RESOURCES[target].grows_while_running and "limit" in jobs:
        actual = np.fmin(actual, jobs["limit"].to_numpy())  # what overran its limit was not ours
    chosen = comparison.chosen_columns(jobs, columns, ("event_type", "queue"))
    return list(filter(None, (comparison.compare(c, actual, estimate, request) for c in chosen)))


def draw_comparison(subject: Subject, found: Comparison) -> "canvas.Figure":
    """A bar from 1 to each value's ratio, with its share of requests exceeded at the right."""
    shown = sorted(found.values[:MAX_BARS], key=lambda each: -each.ratio)
    axes, ratios = canvas.bar_chart([each.value for each in shown]), [each.ratio for each in shown]
    colours = [canvas.RED if each.stands_out else canvas.PALE for each in shown]
    canvas.bars(axes, np.subtract(ratios, 1), left=1, color=colours)
    axes.axvline(1, color=canvas.GREY, linewidth=0.8)
    reach = max(*ratios, 1 / min(ratios), 1.2) ** 1.1
    axes.set(xscale="log", xlim=(1 / reach, reach), ylabel=readable(found.column, 36))
    ticks = [float(f"{reach**power:.2g}") for power in (-0.85, -0.42, 0, 0.42, 0.85)]
    axes.set_xticks(ticks, [canvas.plain_number(tick) for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel(f"Actual over expected {subject.quantity.name} (median; log scale)")
    for place, each in enumerate(shown):
        colour = canvas.RED if each.stands_out else canvas.GREY
        words, beside = f"{percent(each.exceeded)} exceeded", axes.get_yaxis_transform()
        axes.text(1.01, place, words, transform=beside, va="center", fontsize=9, color=colour)
    return canvas.finish(axes, f"Actual over expected, by {found.column}", subject)
