"""Plots of how a replay went: its error over time, and what caution costs."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from kernreg.common.display import percent
from kernreg.jobs.evaluation.queue import ORDERS, PLANNERS
from kernreg.jobs.methods.productions.drift import Drift
from kernreg.report.page import NothingToShow
from kernreg.report.plots import canvas
from kernreg.report.results import Subject

_COLOURS = {"mle": canvas.ORANGE, "linear": canvas.BLUE, "kernel": canvas.GREEN}
_POINTS, _MAX_MARKS = 1500, 30


def plot_accumulated_error(result: Any) -> "canvas.Figure":
    """Each method's RMSE over all jobs so far, in the order of submission, with drift marked."""
    subject = Subject.of(result, "replay")
    result, quantity = subject.result, subject.quantity
    places = np.unique(np.linspace(0, len(result.order) - 1, _POINTS).astype(int))
    errors = np.array([run.accumulated_error[places] for run in result.methods.values()])
    known = np.flatnonzero(np.isfinite(errors).any(axis=0))
    if len(known) < 2:
        raise NothingToShow("too few jobs were predicted from jobs that had ended")
    # The first few jobs can be off by any amount, and must not flatten the rest.
    bottom, top = np.nanquantile(errors[:, known[len(known) // 50 :]], (0, 1))
    margin, axes = max(0.3 * (top - bottom), 0.1 * top) or 1.0, canvas.blank(3.9)
    size = canvas.linear_axis(axes.yaxis, "RMSE so far", quantity, top)
    for name, curve, style in zip(result.methods, errors, cycle(("-", "-", "--", "-."))):
        colour, label = _COLOURS.get(name, canvas.PURPLE), f"{name}: {quantity.show(curve[-1])}"
        axes.plot(places + 1, curve / size, style, color=colour, linewidth=1.8, label=label)
    mark_drift(axes, [(shift.position + 1, shift) for shift in shifts_of(result)])
    axes.set(
        xlim=(0, len(result.order)), ylim=(max(bottom - margin, 0) / size, (top + margin) / size)
    )
    axes.set_xlabel(f"Jobs predicted, in {'order of submission' if result.timed else 'file order'}")
    return canvas.finish(axes, f"Accumulated error in {quantity.name}, by method", subject)


def shifts_of(result: Any) -> Sequence[Drift]:
    """A replay's methods notice the same shifts a few jobs apart, so those of one are enough."""
    return next((run.drift for run in result.methods.values() if run.drift), ())


def mark_drift(axes: Any, shifts: Sequence[tuple[float, Drift]]) -> None:
    """A dashed line at each place; among many, at those of the largest shifts."""
    largest = sorted(shifts, key=lambda item: -abs(np.log(item[1].after / item[1].before)))
    for rank, (place, shift) in enumerate(largest[:_MAX_MARKS]):
        change = f"{'up to ' * (len(shifts) > 1)}{shift.after / shift.before - 1:+.0%}"
        label = None if rank else f"drift begins ({change})"
        axes.axvline(place, color=canvas.RED, linestyle="--", linewidth=1, label=label)


def plot_queue(result: Any) -> "canvas.Figure":
    """The mean wait under each kind of limit, in the replay's queue or in one simulated now."""
    subject = Subject.of(result, "replay")
    queue, quantity = subject.result.queue or subject.result.simulate_queue(), subject.quantity
    axes, usual = canvas.bar_chart(list(PLANNERS.values()), 0.46), queue.scores["in_order"]["users"]
    size = canvas.linear_axis(axes.xaxis, "Mean wait", quantity, usual["wait"])
    for order, side, colour in zip(ORDERS, (-1, 1), (canvas.BLUE, canvas.PALE), strict=True):
        waits = np.array([queue.scores[order][name]["wait"] for name in PLANNERS])
        label, texts = f"backfilling {order.replace('_', ' ')}", list(map(quantity.show, waits))
        canvas.bars(axes, waits / size, texts, side, color=colour, label=label)
    title = f"Waiting in a simulated queue of {queue.processors:,} processors"
    return canvas.finish(axes, title, subject)


def plot_risk_curve(result: Any) -> "canvas.Figure":
    """The share of jobs killed against what is reserved. It replays the log at each risk."""
    subject = Subject.of(result, "replay")
    axes, curve, scores = canvas.blank(4.2), subject.risk_curve, subject.result.scores
    about = axes.yaxis, "Reserved for each job", subject.quantity
    # A very low risk can reserve so much that the rest of the curve would look flat.
    logarithmic = curve["reserved"].max() > 4 * curve["reserved"].min() > 0
    size = 1.0 if logarithmic else canvas.linear_axis(*about, scores["reserved"])
    points = np.column_stack([100 * curve["killed"], curve["reserved"] / size])
    axes.plot(*points.T, "o-", color=canvas.BLUE, markersize=4.5, label="kernreg at each risk")
    rivals = {
        "": (f"this replay (risk {percent(subject.result.risk)})", "*", canvas.RED, 13),
        "_users": ("users' own requests", "s", canvas.ORANGE, 8),
        "_percentile_rule": ("95th percentile × 1.5", "D", canvas.GREY, 7),
    }
    for suffix, (label, marker, colour, width) in rivals.items():
        if f"killed{suffix}" in scores:
            point = 100 * scores[f"killed{suffix}"], scores[f"reserved{suffix}"] / size
            axes.plot(*point, marker, color=colour, ms=width, label=label)
    axes.margins(0.07, 0.14)
    if logarithmic:
        canvas.log_axis(*about, axes.dataLim.y0 / 1.3, axes.dataLim.y1 * 1.3)
    axes.autoscale_view()
    last = np.full(2, np.inf)
    for risk, point in zip(curve["risk"][::-1], points[::-1], strict=True):
        place = (axes.transScale + axes.transLimits).transform(point)
        if (np.abs(place - last) > 0.055).any():  # or the labels would overlap
            axes.annotate(percent(risk), point, (5, 6), textcoords="offset points", c=canvas.BLUE)
            last = place
    title = f"Jobs killed against {subject.quantity.name} reserved, by risk"
    return canvas.finish(axes, title, subject, xlabel="Jobs killed by too small a request (%)")
