"""Plots of the jobs themselves: what they need, run by run, and what they ask for."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError
from kernreg.common.units import GIB, HOUR, ceil_div
from kernreg.estimators.encoding import read_target
from kernreg.jobs.methods.productions.drift import Drift
from kernreg.jobs.resources import RESOURCES
from kernreg.report.estimates import learnt_targets
from kernreg.report.page import NothingToShow
from kernreg.report.plots import canvas
from kernreg.report.plots.replays import mark_drift, shifts_of
from kernreg.report.results import Subject
from kernreg.workload import distribution
from kernreg.workload.distribution import GaussianFit, Histogram

MAX_USERS = 10
_MAX_QUANTILES = 20_000


def plot_distribution(
    result: Any, target: str | None = None, group: str | None = None
) -> "canvas.Figure":
    """A histogram with its maximum-likelihood Gaussian.

    For an analysis it is that of one `target` and `group`: by default the first and the largest.
    A replay, a JobPredictor, a KernelRegressor and an MLEEstimator show what they learnt from.
    """
    subject = Subject.of(result, "analysis", "replay", "jobs", "kernel", "mle", target=target)
    (histogram, fit), quantity = spread_of(subject, group), subject.quantity
    axes, edges = canvas.blank(3.4), np.array(histogram.edges)
    if histogram.logarithmic:
        canvas.log_axis(axes.xaxis, quantity.title, quantity, edges[0], edges[-1])
    else:
        edges /= canvas.linear_axis(axes.xaxis, quantity.title, quantity, fit.mean)
    outside = histogram.below + histogram.above
    label = f"jobs ({outside:,} more lie beyond the axis)" if outside else "jobs"
    axes.stairs(histogram.counts, edges, fill=True, color=canvas.PALE, label=label)
    if fit.std > 0:
        label = f"Gaussian fit: mean {quantity.show(fit.mean)}, σ {quantity.show(fit.std)}"
        centres = (edges[:-1] + edges[1:]) / 2
        axes.plot(centres, histogram.gaussian, color=canvas.RED, linewidth=1.8, label=label)
    axes.locator_params("y", nbins=6, steps=[1, 2, 5, 10], integer=True)
    title = quantity.title + subject.group_title(group)
    return canvas.finish(axes, title, subject, xlim=edges[[0, -1]], ylabel="Jobs in each bin")


def spread_of(subject: Subject, group: str | None = None) -> tuple[Histogram, GaussianFit]:
    """Of a group of an analysis, of the `y` given, or of what was learnt."""
    model = subject.result
    if subject.kind == "analysis" or group is not None:
        study = subject.study(group)[1]
        return study.histogram, study.gaussian
    if subject.y is not None:
        values = read_target(subject.y)
    elif subject.kind == "mle":  # it keeps no rows, so evenly spaced quantiles stand in for them
        count = min(model.n_, _MAX_QUANTILES)
        values = model.predict_quantile(None, np.arange(1, count + 1) / (count + 1))[0]
        fit = replace(distribution.gaussian_fit(values), mean=model.mean_, std=model.std_)
        return distribution.histogram(values, fit, model.n_ / count), fit
    else:
        values = subject.jobs["actual"].to_numpy() if subject.target else learnt_targets(model)
    if len(values) == 0:
        raise NothingToShow("there are no values to draw")
    fit = distribution.gaussian_fit(values)
    return distribution.histogram(values, fit), fit


def plot_by_run(
    result: Any, target: str | None = None, group: str | None = None
) -> "canvas.Figure":
    """The median and spread by run number, with drift marked.

    `group` is one of an analysis, or a job type of a replay; by default the largest.
    """
    subject = Subject.of(result, "analysis", "replay", target=target)
    quantity, title = subject.quantity, f"{subject.quantity.title} by run"
    shifts: Sequence[Drift]
    if subject.kind == "analysis":
        study = subject.study(group)[1]
        points, shifts, title = study.by_run, study.drift, title + subject.group_title(group)
    else:
        jobs, shifts, types = subject.jobs, shifts_of(subject.result), job_types(subject.jobs)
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
    return canvas.finish(axes, title, subject, xlabel="Run number (runs side by side, in order)")


def job_types(jobs: pd.DataFrame) -> list[str]:
    """The most frequent first."""
    return list(jobs["job_type"].value_counts().index) if "job_type" in jobs else []


def plot_over_requests(result: Any, target: str | None = None) -> "canvas.Figure":
    """The users who ask for most that they do not use, in a replay or a JobPredictor's history."""
    subject = Subject.of(result, "replay", "jobs", target=target)
    (users, unit), name = over_requests(subject), subject.quantity.name
    users = users[users["unused"] > 0].head(MAX_USERS)
    words = f"Who over-requests {name} most", f"Requested {name}, over all jobs ({unit})"
    return canvas.waste_chart(subject, users["requested"], users["unused"], *words)


def over_requests(subject: Subject) -> tuple[pd.DataFrame, str]:
    """Most unused first: `jobs`, `requested`, `unused` and the median `share` used; and the unit.

    The index is of users, or of job names where the log is one person's, and is named so.
    """
    jobs, target = subject.jobs, subject.target
    columns = [column for column in ("user", "name") if column in jobs]
    if not columns or "limit" not in jobs or not (jobs["limit"] > jobs["actual"]).any():
        raise NothingToShow(f"these jobs do not say who asked for more {target} than they used")
    if subject.copies_requests():
        raise NothingToShow(f"the log's {target} is a copy of the request, not a measurement")
    jobs = jobs[jobs["limit"] > 0]
    if RESOURCES[target].grows_while_running:
        unit, factor = "core-hours", (jobs["cpus"].fillna(1) if "cpus" in jobs else 1) / HOUR
    elif "runtime" in jobs and (jobs["runtime"] > 0).any():
        unit, factor = "GiB-hours", jobs["runtime"].fillna(0) / HOUR / GIB
    else:
        unit, factor = "GiB", 1 / GIB
    by = next((column for column in columns if jobs[column].nunique() > 1), columns[0])
    key = jobs[by].fillna("(unknown)").rename("user" if by == "user" else "job name")
    share, requested = jobs["actual"] / jobs["limit"], jobs["limit"] * factor
    sums = {"jobs": 1, "requested": requested, "unused": requested * (1 - share).clip(lower=0)}
    users = pd.DataFrame(sums).groupby(key).sum().assign(share=share.groupby(key).median())
    return users.sort_values("unused", ascending=False, kind="stable"), unit
