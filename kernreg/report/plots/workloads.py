"""Plots of the jobs themselves: what they need, run by run, and what they ask for."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from kernreg.common.errors import InputError
from kernreg.common.units import GIB, HOUR, ceil_div
from kernreg.jobs.methods.productions.drift import Drift
from kernreg.report.estimates import learnt_targets
from kernreg.report.plots import canvas
from kernreg.report.plots.replays import mark_drift, shifts_of
from kernreg.report.results import NothingToShow, Subject
from kernreg.workload import distribution
from kernreg.workload.distribution import GaussianFit, Histogram

MAX_USERS = 10
_MAX_QUANTILES = 20_000


def plot_distribution(result: Any, target: str | None = None, group: str | None = None) -> Figure:
    """A histogram with its maximum-likelihood Gaussian.

    For an analysis it is that of one `target` and `group`: by default the first and the largest.
    A replay, a JobPredictor, a KernelRegressor and an MLEEstimator show what they learnt from.
    """
    subject = Subject.of(result, "analysis", "replay", "jobs", "kernel", "mle", target=target)
    if subject.kind == "analysis":
        members, study = subject.study(group)
        return draw_distribution(
            subject, study.histogram, study.gaussian, members.label if result.by else ""
        )
    if group is not None:
        raise InputError("only an analysis has groups to choose from")
    if target is not None and not subject.target:
        raise InputError("a regressor has one target, so there is none to choose")
    return draw_distribution(subject, *learnt_spread(subject))


def spread_of(values: np.ndarray) -> tuple[Histogram, GaussianFit]:
    """The histogram and the Gaussian of values of any sign."""
    if len(values) == 0:
        raise NothingToShow("there are no values to draw")
    fit = distribution.gaussian_fit(values)
    # The histogram is made for positive values, and a table's target need not be.
    shift = 0.0 if values.min() > 0 else (np.ptp(values) or 1.0) - values.min()
    histogram = distribution.histogram(values + shift, replace(fit, mean=fit.mean + shift))
    return replace(histogram, edges=[edge - shift for edge in histogram.edges]), fit


def learnt_spread(subject: Subject) -> tuple[Histogram, GaussianFit]:
    """An MLEEstimator keeps no rows, so evenly spaced quantiles stand in for them."""
    model = subject.result
    if subject.kind != "mle":
        return spread_of(
            subject.jobs["actual"].to_numpy() if subject.target else learnt_targets(model)
        )
    count = min(model.n_, _MAX_QUANTILES)
    values = model.predict_quantile(None, np.arange(1, count + 1) / (count + 1))[0]
    histogram, fit = spread_of(values)
    rows = model.n_ / count
    scaled = replace(
        histogram,
        counts=[round(rows * each) for each in histogram.counts],
        gaussian=[rows * each for each in histogram.gaussian],
        below=round(rows * histogram.below),
        above=round(rows * histogram.above),
    )
    return scaled, replace(fit, mean=model.mean_, std=model.std_)


def draw_distribution(
    subject: Subject, histogram: Histogram, fit: GaussianFit, group: str = ""
) -> Figure:
    """The histogram under its Gaussian; `group` goes into the title."""
    axes, quantity = canvas.blank(3.4), subject.quantity
    edges = np.array(histogram.edges)
    if histogram.logarithmic:
        axes.set_xscale("log")
        canvas.log_axis(axes.xaxis, quantity.title, quantity, edges[0], edges[-1])
        centres = np.sqrt(edges[:-1] * edges[1:])
    else:
        edges /= canvas.linear_axis(axes.xaxis, quantity.title, quantity, fit.mean)
        centres = (edges[:-1] + edges[1:]) / 2
    outside = histogram.below + histogram.above
    label = f"jobs ({outside:,} more lie beyond the axis)" if outside else "jobs"
    axes.stairs(histogram.counts, edges, fill=True, color=canvas.PALE, label=label)
    if fit.std > 0:
        label = f"Gaussian fit: mean {quantity.show(fit.mean)}, σ {quantity.show(fit.std)}"
        axes.plot(centres, histogram.gaussian, color=canvas.RED, linewidth=1.8, label=label)
    axes.set(xlim=(edges[0], edges[-1]), ylabel="Jobs in each bin")
    canvas.whole_ticks(axes.yaxis, 6)
    canvas.plain_numbers(axes.yaxis)
    return canvas.finish(axes, f"{quantity.title}: {group}" if group else quantity.title, subject)


def plot_by_run(result: Any, target: str | None = None, group: str | None = None) -> Figure:
    """The median and spread by run number, with drift marked.

    `group` is one of an analysis, or a job type of a replay; by default the largest.
    """
    subject = Subject.of(result, "analysis", "replay", target=target)
    quantity, title = subject.quantity, f"{subject.quantity.title} by run"
    shifts: Sequence[Drift]
    if subject.kind == "analysis":
        members, study = subject.study(group)
        points, shifts = study.by_run, study.drift
        title += f": {members.label}" if result.by else ""
    else:
        jobs, shifts, types = subject.jobs, shifts_of(result), job_types(subject.jobs)
        if group is not None and group not in types:
            raise InputError(f"this replay has no job type {group!r}, only {types}")
        if len(types) > 1:  # the median of a mixture tells of neither
            group = group or types[0]
            jobs, title = jobs[jobs["job_type"] == group], f"{title}: {group}"
            shifts = [s for s in shifts if f"{s.group}, ".startswith(f"job_type={group}, ")]
        points = distribution.by_run(jobs["actual"].to_numpy(), jobs)
    if len(points) < 2:
        raise NothingToShow("these jobs do not come from several run numbers")
    axes = canvas.blank(3.6)
    # Side by side, as in the paper: on a true scale the pauses between runs take most of the room.
    places, last_runs = np.arange(len(points)), [point.last_run for point in points]
    low, median, high = np.array([(p.p5, p.median, p.p95) for p in points]).T
    size = canvas.linear_axis(axes.yaxis, quantity.title, quantity, float(np.median(median)))
    width = min(6.0, max(1.0, 300 / len(points)))
    axes.vlines(places, low / size, high / size, canvas.PALE, lw=width, label="5% to 95% of jobs")
    axes.plot(places, median / size, "s", color=canvas.BLUE, ms=width + 1.5, label="median")
    mark_drift(axes, [(bisect_left(last_runs, s.run), s) for s in shifts if s.run is not None])
    ticks = places[:: ceil_div(len(points), 8)]
    axes.set_xticks(ticks, [str(points[place].first_run) for place in ticks])
    axes.set_xlabel("Run number (runs side by side, in order)")
    return canvas.finish(axes, title, subject)


def job_types(jobs: pd.DataFrame) -> list[str]:
    """The most frequent first."""
    return list(jobs["job_type"].value_counts().index) if "job_type" in jobs else []


class OverRequests(NamedTuple):
    """By user, most unused first: jobs, requested, unused, and the median job's share used."""

    users: pd.DataFrame
    by: str  # "user", or "job name" where the log is one person's
    unit: str


def plot_over_requests(result: Any, target: str | None = None) -> Figure:
    """The users who ask for most that they do not use, in a replay or a JobPredictor's history."""
    subject = Subject.of(result, "replay", "jobs", target=target)
    return draw_over_requests(subject, over_requests(subject))


def over_requests(subject: Subject) -> OverRequests:
    """What each user requested and left unused."""
    jobs, target = subject.jobs, subject.target
    columns = [column for column in ("user", "name") if column in jobs]
    if not columns or "limit" not in jobs or not (jobs["limit"] > 0).any():
        raise NothingToShow(f"these jobs do not say who asked for how much {target}")
    if subject.copies_requests():
        raise NothingToShow(f"the log's {target} is a copy of the request, not a measurement")
    jobs = jobs[jobs["limit"] > 0]
    if target == "runtime":
        unit, factor = "core-hours", (jobs["cpus"].fillna(1) if "cpus" in jobs else 1) / HOUR
    elif "runtime" in jobs and jobs["runtime"].notna().any():
        unit, factor = "GiB-hours", jobs["runtime"].fillna(0) / HOUR / GIB
    else:
        unit, factor = "GiB", 1 / GIB
    amounts = pd.DataFrame(
        {
            "requested": jobs["limit"] * factor,
            "unused": (jobs["limit"] - jobs["actual"]).clip(lower=0) * factor,
            "share": jobs["actual"] / jobs["limit"],
        }
    )
    by = next((column for column in columns if jobs[column].nunique() > 1), columns[0])
    users = amounts.groupby(jobs[by].fillna("(unknown)")).agg(
        jobs=("share", "size"),
        requested=("requested", "sum"),
        unused=("unused", "sum"),
        share=("share", "median"),
    )
    if not users["unused"].sum() > 0:
        raise NothingToShow("no job asked for more than it used")
    users = users.sort_values("unused", ascending=False, kind="stable")
    return OverRequests(users, "user" if by == "user" else "job name", unit)


def draw_over_requests(subject: Subject, found: OverRequests) -> Figure:
    """A bar for each of the users with most unused."""
    users = found.users[found.users["unused"] > 0].head(MAX_USERS)
    axes = canvas.waste_chart(users.index.tolist(), users["requested"], users["unused"])
    axes.set_xlabel(f"Requested {subject.quantity.name}, over all jobs ({found.unit})")
    axes.set_ylabel(found.by.capitalize())
    return canvas.finish(axes, f"Who over-requests {subject.quantity.name} most", subject)
