"""Plots of how a replay went: its error over time, and what caution costs."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kernreg.common.display import Quantity, percent
from kernreg.jobs.evaluation.queue import ORDERS, PLANNERS, QueueReplay
from kernreg.jobs.evaluation.replay import Replay
from kernreg.jobs.methods.productions.drift import Drift
from kernreg.report.plots import canvas
from kernreg.report.results import NothingToShow, Subject

_COLOURS = {"mle": canvas.ORANGE, "linear": canvas.BLUE, "kernel": canvas.GREEN}
_POINTS = 1500
_MAX_MARKS, _MAX_NOTES = 30, 4


def plot_accumulated_error(result: Replay) -> Figure:
    """Each method's RMSE over all jobs so far, in the order of submission, with drift marked."""
    subject = Subject.of(result, "replay")
    places = np.unique(np.linspace(0, len(result.order) - 1, _POINTS).astype(int))
    curves = {name: run.accumulated_error[places] for name, run in result.methods.items()}
    errors = np.array(list(curves.values()))
    known = np.flatnonzero(np.isfinite(errors).any(axis=0))
    if len(known) < 2:
        raise NothingToShow("too few jobs were predicted from jobs that had ended")
    # The first few jobs can be off by any amount, and must not flatten the rest.
    settled = errors[:, known[len(known) // 50 :]]
    bottom, top = float(np.nanmin(settled)), float(np.nanmax(settled))
    margin = max(0.3 * (top - bottom), 0.1 * top) or 1.0
    axes, quantity = canvas.blank(3.9), subject.quantity
    size = canvas.linear_axis(axes.yaxis, "RMSE so far", quantity, top)
    for (name, curve), style in zip(curves.items(), cycle(("-", "-", "--", "-."))):
        colour = _COLOURS.get(name, canvas.PURPLE if len(curves) > 1 else canvas.BLUE)
        label = f"{name}: {quantity.show(curve[-1])}"
        axes.plot(places + 1, curve / size, style, color=colour, linewidth=1.8, label=label)
    mark_drift(axes, [(shift.position + 1, shift) for shift in shifts_of(result)])
    axes.set_xlim(0, len(result.order))
    axes.set_ylim(max(bottom - margin, 0) / size, (top + margin) / size)
    axes.set_xlabel(
        "Jobs predicted, in " + ("order of submission" if result.timed else "file order")
    )
    canvas.plain_numbers(axes.xaxis)
    by = "by method" if len(curves) > 1 else f"{next(iter(curves))} method"
    return canvas.finish(axes, f"Accumulated error in {quantity.name}, {by}", subject)


def shifts_of(result: Replay) -> Sequence[Drift]:
    """Methods notice the same shifts a few jobs apart, so those of one are enough."""
    return next((run.drift for run in result.methods.values() if run.drift), ())


def mark_drift(axes: Axes, shifts: Sequence[tuple[float, Drift]]) -> None:
    """A dashed line at each place; among many, at those of the largest shifts."""
    largest = sorted(shifts, key=lambda item: -abs(np.log(item[1].after / item[1].before)))
    label = "drift begins" if len(shifts) <= _MAX_MARKS else f"the {_MAX_MARKS} largest drifts"
    for rank, (place, shift) in enumerate(largest[:_MAX_MARKS]):
        named = label if rank == 0 else None
        axes.axvline(place, color=canvas.RED, linestyle="--", linewidth=1, label=named)
        if len(shifts) <= _MAX_NOTES:
            axes.annotate(
                f"drift {shift.after / shift.before - 1:+.0%}",
                (place, 1),
                (-4, -2 - 13 * rank),
                xycoords=("data", "axes fraction"),
                textcoords="offset points",
                ha="right",
                va="top",
                color=canvas.RED,
                fontsize=9.5,
            )


def plot_queue(result: Replay) -> Figure:
    """The mean wait under each kind of limit, in the replay's queue or in one simulated now."""
    subject = Subject.of(result, "replay")
    return draw_queue(subject, result.queue or result.simulate_queue())


def draw_queue(subject: Subject, queue: QueueReplay) -> Figure:
    """Two bars for each kind of limit: one for each order of backfilling."""
    axes, quantity = canvas.bar_chart(list(PLANNERS.values())), Quantity.of("runtime")
    axes.figure.set_figheight(3.8)  # type: ignore[union-attr]
    size = canvas.linear_axis(
        axes.xaxis, "Mean wait", quantity, queue.scores["in_order"]["users"]["wait"]
    )
    for order, offset, colour in zip(
        ORDERS, (-0.19, 0.19), (canvas.BLUE, canvas.PALE), strict=True
    ):
        waits = np.array([queue.scores[order][name]["wait"] for name in PLANNERS])
        label = f"backfilling {order.replace('_', ' ')}"
        bars = axes.barh(
            np.arange(len(waits)) + offset, waits / size, 0.38, color=colour, label=label
        )
        axes.bar_label(
            bars, list(map(quantity.show, waits)), padding=4, fontsize=9, color=canvas.INK
        )
    axes.margins(x=0.12)
    return canvas.finish(
        axes, f"Waiting in a simulated queue of {queue.processors:,} processors", subject
    )


def plot_risk_curve(result: Replay) -> Figure:
    """The share of jobs killed against what is reserved. It replays the log at each risk."""
    return draw_risk_curve(Subject.of(result, "replay"), risk_curve(result))


def risk_curve(result: Replay) -> pd.DataFrame:
    """The replay's scores at each risk."""
    if not result.scores["jobs"]:
        raise NothingToShow("no job of this replay was scored")
    return result.risk_curve()


def draw_risk_curve(subject: Subject, curve: pd.DataFrame) -> Figure:
    """The curve, and a mark for each rival."""
    axes, result = canvas.blank(4.2), subject.result
    quantity, scores = subject.quantity, result.scores
    size = canvas.linear_axis(axes.yaxis, "Reserved for each job", quantity, scores["reserved"])
    # A very low risk can reserve so much that the rest of the curve would look flat.
    if logarithmic := curve["reserved"].max() > 4 * curve["reserved"].min() > 0:
        size = 1.0
        axes.set_yscale("log")
    killed, reserved = 100 * curve["killed"], curve["reserved"] / size
    label = "kernreg at each risk"
    axes.plot(killed, reserved, "o-", color=canvas.BLUE, markersize=4.5, label=label)
    rivals = {
        "": (f"this replay (risk {percent(result.risk)})", "*", canvas.RED, 13),
        "_users": ("users' own requests", "s", canvas.ORANGE, 8),
        "_percentile_rule": ("95th percentile × 1.5", "D", canvas.GREY, 7),
    }
    for suffix, (label, marker, colour, width) in rivals.items():
        if f"killed{suffix}" in scores:
            point = 100 * scores[f"killed{suffix}"], scores[f"reserved{suffix}"] / size
            axes.plot(*point, marker, color=colour, ms=width, label=label)
    axes.margins(y=0.14)
    most = max(axes.dataLim.x1, 1.0)
    axes.set_xlim(-0.03 * most, 1.07 * most)
    if logarithmic:
        canvas.log_axis(axes.yaxis, "Reserved for each job", quantity, *axes.get_ylim())
    _name_risks(axes, curve["risk"].to_numpy(), killed.to_numpy(), reserved.to_numpy())
    axes.set_xlabel("Jobs killed by too small a request (%)")
    canvas.plain_numbers(axes.xaxis)
    title = f"Jobs killed against {quantity.name} reserved, by risk"
    return canvas.finish(axes, title, subject)


def _name_risks(axes: Axes, risks: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """From the boldest down, leaving out those that would overlap the last."""
    axes.autoscale_view()
    last = np.full(2, np.inf)
    for risk, point in zip(risks[::-1], zip(x[::-1], y[::-1], strict=True), strict=True):
        place = (axes.transScale + axes.transLimits).transform(point)
        if (np.abs(place - last) > 0.055).any():
            last = place
            axes.annotate(
                percent(risk), point, (5, 6), textcoords="offset points", c=canvas.BLUE, fontsize=9
            )
