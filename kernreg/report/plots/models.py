"""Plots of what a model has learnt, and of how close it comes."""

from typing import Any

import numpy as np

from kernreg.common.display import number
from kernreg.estimators.registry import REGRESSORS
from kernreg.report.page import NothingToShow
from kernreg.report.plots import canvas
from kernreg.report.results import Subject
from kernreg.workload.feature_study import ThetaRow

_MAX_BARS, _MAX_DOTS = 20, 5000
_BY_DISTANCE = ("history", "kernel")  # the job methods whose weights are those of a distance


def plot_predictions(result: Any, X: Any = None, y: Any = None) -> "canvas.Figure":
    """Predicted against actual, for the scored jobs of a replay or for a regressor on `X` and `y`.

    A kernel model needs no `X` and `y`: each of its own rows is estimated from the others.
    """
    subject = Subject.of(result, "replay", *REGRESSORS, X=X, y=y)
    (actual, estimate, _, origin), quantity = subject.pairs, subject.quantity
    axes, both = canvas.blank(5.0), np.append(actual, estimate)
    if logarithmic := actual.max() > 30 * actual.min() > 0:
        low = max(both[both > 0].min(), actual.min() / 10) / 1.2
        high = min(both.max(), actual.max() * 10) * 1.2
    else:
        margin = 0.04 * (np.ptp(both) or abs(both[0]) or 1.0)
        low, high = both.min() - margin, both.max() + margin
    for axis, word in ((axes.xaxis, "Actual"), (axes.yaxis, "Predicted")):
        about = axis, f"{word} {quantity.name}", quantity
        if logarithmic:
            size = canvas.log_axis(*about, low, high)
        else:
            size = canvas.linear_axis(*about, np.median(actual))
    # An estimate that a log scale cannot hold stays in sight, at the edge.
    x, y, ends = actual / size, np.clip(estimate, low, high) / size, (low / size, high / size)
    if len(x) <= _MAX_DOTS:
        axes.scatter(x, y, 14, canvas.BLUE, alpha=0.8 if len(x) < 500 else 0.35, linewidths=0)
    else:
        edges = (np.geomspace if logarithmic else np.linspace)(*ends, 91)
        mesh = axes.hist2d(x, y, edges, cmin=1, cmap="Blues", norm="log", vmin=0.3)[3]
        axes.figure.colorbar(mesh, aspect=35, pad=0.02, format="{x:,.0f}", label="Count in a cell")
    axes.plot(ends, ends, color=canvas.RED, linewidth=1.2)
    axes.text(0.02, 0.97, "predicted too high", transform=axes.transAxes, va="top", c=canvas.GREY)
    axes.text(0.98, 0.03, "predicted too low", transform=axes.transAxes, ha="right", c=canvas.GREY)
    return canvas.finish(axes, f"Predicted against actual, {origin}", subject, xlim=ends, ylim=ends)


def plot_weights(result: Any, target: str | None = None) -> "canvas.Figure":
    """Each feature's weight in the distance: of a KernelRegressor, a JobPredictor or a replay."""
    subject = Subject.of(result, "kernel", "jobs", "replay", target=target)
    weights = weights_of(subject)
    names, shares = list(weights)[:_MAX_BARS], list(weights.values())[:_MAX_BARS]
    axes = canvas.bar_chart(names)
    labels = ["<0.001" if 0 < share < 0.001 else f"{share:.2g}" for share in shares]
    canvas.bars(axes, shares, labels, color=canvas.BLUE)
    axes.set_xlabel("Weight in the distance (relative to the largest)")
    return canvas.finish(axes, "Feature weights" + _of_all(len(weights)), subject)


def weights_by_method(subject: Subject) -> dict[str, dict[str, float]]:
    """How much each column counts, in the terms of each method of a result."""
    result = subject.result
    if subject.kind == "replay":
        return {name: run.weights for name, run in result.methods.items()}
    if subject.kind == "jobs":
        return {result.method_: result.weights(subject.target)}
    return {subject.kind: result.summary().get("weights", {})}


def weights_of(subject: Subject) -> dict[str, float]:
    """Those of a distance, as shares of the largest, which comes first."""
    for method, weights in weights_by_method(subject).items():
        if method in _BY_DISTANCE and (largest := max(weights.values(), default=0)):
            return {n: w / largest for n, w in sorted(weights.items(), key=lambda item: -item[1])}
    raise NothingToShow("this result has no feature weights; history and kernel methods do")


def _of_all(count: int) -> str:
    return f": the largest {_MAX_BARS} of {count:,}" if count > _MAX_BARS else ""


def plot_theta(result: Any, target: str | None = None, group: str | None = None) -> "canvas.Figure":
    """θ of each feature before and after the small ones are dropped.

    It is that of a LinearEstimator, or of one `target` and `group` (by name) of an analysis.
    """
    subject = Subject.of(result, "analysis", "linear", target=target)
    rows = theta_of(subject, group)
    names, before, after = zip(*rows[:_MAX_BARS], strict=True)
    axes = canvas.bar_chart(names)
    size = canvas.linear_axis(axes.xaxis, "Change of the estimate", subject.quantity, before[0])
    axes.set_xlabel(f"{axes.get_xlabel()} for each σ of the feature")
    full, kept = np.nan_to_num(np.array([before, after], float)) / size
    canvas.bars(axes, full, side=-1, color=canvas.PALE, label="with all features")
    canvas.bars(axes, kept, side=1, color=canvas.BLUE, label="with the small ones dropped")
    axes.axvline(0, color=canvas.GREY, linewidth=0.8)
    return canvas.finish(axes, f"θ{subject.group_title(group)}{_of_all(len(rows))}", subject)


def theta_of(subject: Subject, group: str | None = None) -> list[ThetaRow]:
    """Each feature, its θ among all, and its θ after dropping or None. The largest come first."""
    if subject.kind == "linear" and group is None:
        model = subject.result
        names, before = model.feature_labels(), model.full_theta_.tolist()
        after = [t if kept else None for t, kept in zip(model.theta_, model.selected_, strict=True)]
    elif table := subject.study(group)[1].theta:
        names, before, after = table.features, table.before, table.after
    else:
        raise NothingToShow("this group has no θ table: too few jobs, or no feature varies")
    return sorted(zip(names, before, after, strict=True), key=lambda row: -abs(row[1]))


def plot_search(result: Any, target: str | None = None) -> "canvas.Figure":
    """The best score so far in a KernelRegressor's search. Job models have none."""
    subject = Subject.of(result, "kernel", "jobs", "replay", target=target)
    history = subject.result.history_ if subject.kind == "kernel" else ()
    scores = np.array([score for score in history if np.isfinite(score)])
    if len(scores) < 2 or not scores[0] > 0:
        raise NothingToShow("this result holds no course of a search")
    axes, shares = canvas.blank(2.9), 100 * scores / scores[0]
    axes.plot(range(1, len(shares) + 1), shares, "o-", color=canvas.BLUE, markersize=3)
    axes.update_datalim([(1, 90)])  # so that a trifling gain looks like one
    axes.set(xlabel="Step of the search (generations)", ylabel="Best score (% of the first)")
    axes.locator_params("x", integer=True)
    return canvas.finish(axes, f"Search progress: down to {number(shares[-1])}%", subject)
