"""Plots of what a model has learnt, and of how close it comes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from kernreg.common.display import number
from kernreg.common.errors import InputError
from kernreg.report.estimates import Pairs, pairs_of
from kernreg.report.plots import canvas
from kernreg.report.results import REGRESSORS, NothingToShow, Subject
from kernreg.workload.feature_study import ThetaRow

_MAX_BARS = 20
_MAX_DOTS = 5000
_DENSITY = LinearSegmentedColormap.from_list("density", ["#dcebf5", canvas.BLUE, "#02243a"])
_ORIGINS = {"replay": "as replayed", "left out": "each row left out", "given": "on the rows given"}


def plot_predictions(result: Any, X: Any = None, y: Any = None) -> Figure:
    """Predicted against actual, for the scored jobs of a replay or for a regressor on `X` and `y`.

    A kernel model needs no `X` and `y`: each of its own rows is estimated from the others.
    """
    subject = Subject.of(result, "replay", *REGRESSORS, X=X, y=y)
    return draw_predictions(subject, pairs_of(result, X, y))


def draw_predictions(subject: Subject, pairs: Pairs) -> Figure:
    """Dots, or a density where they are many."""
    axes, quantity = canvas.blank(5.0), subject.quantity
    both = np.append(pairs.actual, pairs.estimate)
    labels = {axes.xaxis: f"Actual {quantity.name}", axes.yaxis: f"Predicted {quantity.name}"}
    if logarithmic := canvas.spans_decades(pairs.actual):
        low = max(both[both > 0].min(), pairs.actual.min() / 10) / 1.2
        size, high = 1.0, min(both.max(), pairs.actual.max() * 10) * 1.2
    else:
        for axis, label in labels.items():
            size = canvas.linear_axis(axis, label, quantity, float(np.median(pairs.actual)))
        margin = 0.04 * (np.ptp(both) or abs(both[0]) or 1.0)
        low, high = (both.min() - margin) / size, (both.max() + margin) / size
    # An estimate that a log scale cannot hold stays in sight, at the edge.
    actual, estimate = pairs.actual / size, np.clip(pairs.estimate / size, low, high)
    if len(actual) <= _MAX_DOTS:
        opacity = 0.8 if len(actual) < 500 else 0.35
        axes.scatter(actual, estimate, 14, canvas.BLUE, alpha=opacity, linewidths=0)
    else:
        spacing = np.geomspace if logarithmic else np.linspace
        noun = "Jobs" if pairs.origin == "replay" else "Rows"
        _draw_density(axes, actual, estimate, spacing(low, high, 91), noun)
    axes.plot([low, high], [low, high], color=canvas.RED, linewidth=1.2)
    if logarithmic:
        axes.set(xscale="log", yscale="log")
        for axis, label in labels.items():
            canvas.log_axis(axis, label, quantity, low, high)
    axes.set(xlim=(low, high), ylim=(low, high))
    axes.text(0.02, 0.97, "predicted too high", transform=axes.transAxes, va="top", c=canvas.GREY)
    axes.text(0.98, 0.03, "predicted too low", transform=axes.transAxes, ha="right", c=canvas.GREY)
    return canvas.finish(axes, f"Predicted against actual, {_ORIGINS[pairs.origin]}", subject)


def _draw_density(axes: Axes, x: np.ndarray, y: np.ndarray, edges: np.ndarray, noun: str) -> None:
    counts = np.histogram2d(y, x, edges)[0]
    norm = LogNorm(1, max(counts.max(), 10))
    mesh = axes.pcolormesh(edges, edges, np.ma.masked_equal(counts, 0), cmap=_DENSITY, norm=norm)
    scale = axes.figure.colorbar(mesh, aspect=35, pad=0.02)
    scale.set_label(f"{noun} in each cell", color=canvas.INK)
    scale.ax.tick_params(labelcolor=canvas.INK)
    canvas.plain_numbers(scale.ax.yaxis)
    scale.ax.yaxis.set_minor_formatter(NullFormatter())


def plot_weights(result: Any, target: str | None = None) -> Figure:
    """Each feature's weight in the distance: of a KernelRegressor, a JobPredictor or a replay."""
    return draw_weights(Subject.of(result, "kernel", "jobs", "replay", target=target))


def weights_of(subject: Subject) -> dict[str, float]:
    """Largest first."""
    result, weights = subject.result, {}
    if subject.kind == "kernel":
        weights = dict(zip(result.feature_labels(), result.weights_.tolist(), strict=True))
    elif subject.kind == "replay":
        runs = (run for name, run in result.methods.items() if name in ("history", "kernel"))
        weights = next((run.weights for run in runs if run.weights), {})
    elif result.method_ in ("history", "kernel"):
        weights = result.weights(subject.target)
    if not any(weights.values()):
        raise NothingToShow("this result has no feature weights; history and kernel methods do")
    return dict(sorted(weights.items(), key=lambda item: -item[1]))


def draw_weights(subject: Subject) -> Figure:
    """A bar for each of the heaviest features."""
    weights = weights_of(subject)
    names = list(weights)[:_MAX_BARS]
    shares = [weights[name] / weights[names[0]] for name in names]
    axes = canvas.bar_chart(names)
    bars = axes.barh(range(len(names)), shares, 0.68, color=canvas.BLUE)
    labels = ["<0.001" if 0 < share < 0.001 else f"{share:.2g}" for share in shares]
    axes.bar_label(bars, labels, padding=4, fontsize=9, color=canvas.INK)
    axes.set(xlim=(0, 1.08), xlabel="Weight in the distance (relative to the largest)")
    return canvas.finish(axes, "Feature weights" + _of_all(len(names), len(weights)), subject)


def _of_all(shown: int, count: int) -> str:
    return f": the largest {shown} of {count:,}" if count > shown else ""


def plot_theta(result: Any, target: str | None = None, group: str | None = None) -> Figure:
    """θ of each feature before and after the small ones are dropped.

    It is that of a LinearEstimator, or of one `target` and `group` (by name) of an analysis.
    """
    subject = Subject.of(result, "analysis", "linear", target=target)
    if subject.kind == "linear":
        if target is not None or group is not None:
            raise InputError("target and group choose a part of an analysis, not of a model")
        return draw_theta(subject, theta_of(result), "θ")
    members, study = subject.study(group)
    if study.theta is None:
        raise NothingToShow(f"{members.name} has no θ table: too few jobs, or no feature varies")
    return draw_theta(subject, study.theta.rows(), f"θ: {members.label}" if result.by else "θ")


def theta_of(model: Any) -> list[ThetaRow]:
    """Each feature's name, θ among all features, and θ after dropping (None if dropped)."""
    after = [
        t if kept else None for t, kept in zip(model.theta_.tolist(), model.selected_, strict=True)
    ]
    return list(zip(model.feature_labels(), model.full_theta_.tolist(), after, strict=True))


def draw_theta(subject: Subject, rows: list[ThetaRow], title: str) -> Figure:
    """Two bars for each feature: before and after dropping."""
    shown = sorted(rows, key=lambda row: -abs(row[1]))[:_MAX_BARS]
    axes = canvas.bar_chart([name for name, _, _ in shown])
    size = canvas.linear_axis(axes.xaxis, "Change of the estimate", subject.quantity, shown[0][1])
    axes.set_xlabel(f"{axes.get_xlabel()} for each σ of the feature")
    places = np.arange(len(shown))
    before, after = np.array([(before, after or 0.0) for _, before, after in shown]).T / size
    axes.barh(places - 0.19, before, 0.38, color=canvas.PALE, label="with all features")
    axes.barh(places + 0.19, after, 0.38, color=canvas.BLUE, label="with the small ones dropped")
    axes.axvline(0, color=canvas.GREY, linewidth=0.8)
    return canvas.finish(axes, title + _of_all(len(shown), len(rows)), subject)


def plot_search(result: Any, target: str | None = None) -> Figure:
    """The best score so far in the latest search of a KernelRegressor, JobPredictor or replay."""
    return draw_search(Subject.of(result, "kernel", "jobs", "replay", target=target))


def draw_search(subject: Subject) -> Figure:
    """Each step's score as a share of the first."""
    result = subject.result
    if subject.kind == "replay":
        history = max((run.search_history for run in result.methods.values()), key=len)
    else:
        history = (
            result.search_history(subject.target) if subject.kind == "jobs" else result.history_
        )
    scores = np.array(history, np.float64)
    scores = scores[np.isfinite(scores)]
    if len(scores) < 2 or not scores[0] > 0:
        raise NothingToShow("this result holds no course of a search")
    shares = 100 * scores / scores[0]
    axes = canvas.blank(2.9)
    steps = np.arange(1, len(shares) + 1)
    axes.plot(steps, shares, "o-", color=canvas.BLUE, markersize=3, linewidth=1.5)
    axes.annotate(
        f"{number(shares[-1])}%",
        (steps[-1], shares[-1]),
        (0, 6),
        textcoords="offset points",
        ha="center",
        color=canvas.INK,
    )
    # At least ten points of range, so that a trifling gain looks like one.
    low, high = min(shares.min(), 90), shares.max()
    axes.set_ylim(max(low - 0.08 * (high - low), 0), high + 0.15 * (high - low))
    axes.set(xlabel="Step of the search (generations)", ylabel="Best score (% of the first)")
    canvas.whole_ticks(axes.xaxis, 10)
    return canvas.finish(axes, "Search progress: lower is better", subject)
