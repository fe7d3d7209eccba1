"""The plot of actual over expected by a column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator

from kernreg.common.display import percent
from kernreg.common.text import column_key, listed, readable
from kernreg.report.plots import canvas
from kernreg.report.results import NothingToShow, Subject
from kernreg.workload import comparison
from kernreg.workload.comparison import Comparison

MAX_BARS = 15


def plot_comparison(result: Any, column: str | None = None, target: str | None = None) -> Figure:
    """Actual over expected by a column, for an analysis, a replay or a JobPredictor's jobs.

    By default the column is the first of site, version and the like in which the jobs differ.
    """
    subject = Subject.of(result, "analysis", "replay", "jobs", target=target)
    found = comparisons_of(subject, None if column is None else [column])
    if not found:
        raise NothingToShow("these jobs differ in no site or version; name a column to compare by")
    return draw_comparison(subject, found[0])


def comparisons_of(subject: Subject, columns: Sequence[str] | None) -> list[Comparison]:
    """A replay's are against its own estimates and requests; the others' against like jobs."""
    result = subject.result
    if subject.kind == "analysis":
        made = {column_key(each.column): each for each in result.comparisons[subject.target]}
        if missing := [name for name in columns or () if column_key(name) not in made]:
            raise NothingToShow(
                f"this analysis did not compare by {listed(missing)}; see `compare`"
            )
        return [made[key] for key in map(column_key, made if columns is None else columns)]
    jobs = subject.jobs
    if subject.kind == "jobs":
        jobs = jobs[jobs["state"] == "completed"]
        risk = result.summary()["targets"][subject.target]["risk"]
        found = [
            comparison.compare_with_like_jobs(jobs, subject.target, column, risk)
            for column in comparison.chosen_columns(jobs, columns)
        ]
    else:
        scored = result.predictions[result.predictions["scored"]]
        jobs = jobs.loc[scored.index]
        actual, estimate, request = (
            scored[n].to_numpy() for n in ("actual", "estimate", "request")
        )
        if subject.target == "runtime" and "limit" in jobs:  # what overran its limit was not ours
            actual = np.fmin(actual, jobs["limit"].to_numpy())
        usual = (*comparison.USUAL_COLUMNS, "event_type", "queue")
        columns_found = comparison.chosen_columns(jobs, columns, usual)
        found = [comparison.compare(each, actual, estimate, request) for each in columns_found]
    return [each for each in found if each is not None]


def draw_comparison(subject: Subject, found: Comparison) -> Figure:
    """A bar from 1 to each value's ratio, with its share of requests exceeded at the right."""
    shown = sorted(found.values[:MAX_BARS], key=lambda each: -each.ratio)
    axes, ratios = canvas.bar_chart([each.value for each in shown]), [each.ratio for each in shown]
    colours = [canvas.RED if each.stands_out else canvas.PALE for each in shown]
    axes.barh(range(len(shown)), np.subtract(ratios, 1), 0.68, left=1, color=colours)
    axes.axvline(1, color=canvas.GREY, linewidth=0.8)
    reach = max(*ratios, 1 / min(ratios), 1.2) ** 1.1
    axes.set(xscale="log", xlim=(1 / reach, reach), ylabel=readable(found.column, canvas.MAX_LABEL))
    ticks = [float(f"{reach**power:.2g}") for power in (-0.85, -0.42, 0, 0.42, 0.85)]
    axes.xaxis.set(major_locator=FixedLocator(ticks), minor_locator=NullLocator())
    canvas.plain_numbers(axes.xaxis)
    axes.set_xlabel(f"Actual over expected {subject.quantity.name} (median; log scale)")
    for place, each in enumerate(shown):
        colour = canvas.RED if each.stands_out else canvas.GREY
        words, beside = f"{percent(each.exceeded)} exceeded", axes.get_yaxis_transform()
        axes.text(1.01, place, words, transform=beside, va="center", fontsize=9, color=colour)
    return canvas.finish(axes, f"Actual over expected, by {found.column}", subject)
