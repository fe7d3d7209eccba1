"""Plots of a model's score on finished jobs."""

from typing import Any

import numpy as np
import pandas as pd

from kernreg.common.display import percent
from kernreg.jobs.upkeep.scorecard import OTHER, OURS, USERS
from kernreg.report.plots import canvas
from kernreg.report.results import Subject

_LABELS = {OURS: "this model", OTHER: "the other model", USERS: "the jobs' own"}
_COLOURS = {OURS: canvas.BLUE, OTHER: canvas.GREEN, USERS: canvas.ORANGE}
_MAX_POINTS, _JOBS_A_POINT, _MAX_BARS = 40, 200, 12


def rivals(row: Any) -> dict[str, str]:
    """Whose scores a row has, by the ending of their columns."""
    return {end: label for end, label in _LABELS.items() if pd.notna(row.get(f"exceeded{end}"))}


def plot_over_time(subject: Subject) -> "canvas.Figure":
    """Kills, tightness and error by the jobs' end: by submission, the first are all long."""
    card, quantity = subject.result, subject.quantity
    overall, end = card.overall.loc[subject.target], pd.Series(card.records["end"])
    scored = end[card.scored(subject.target)]
    points = np.clip(len(scored) // _JOBS_A_POINT, 1, _MAX_POINTS)
    period = np.ceil(scored.rank(method="first", pct=True) * points).reindex(end.index)
    table = card.split([period.rename("period")])
    table = table[(table["target"] == subject.target) & table["period"].notna()]
    if card.timed:
        x = pd.to_datetime(end.groupby(period).median(), unit="s")
    else:
        x = end.groupby(period).size().cumsum()
    kills, reserved, errors = canvas.panels(3, dates=card.timed)
    size = canvas.linear_axis(errors.yaxis, "Mean error", quantity, overall["error"])
    for whose, label in rivals(overall).items():
        style = {
            "color": _COLOURS[whose],
            "marker": "o",
            "markersize": 3,
            "zorder": 3 + (not whose),
        }
        kills.plot(x, 100 * table[f"exceeded{whose}"], label=label, **style)
        reserved.plot(x, table[f"reserved_over_used{whose}"], **style)
        if whose != USERS:  # a request is no estimate, and would flatten the others
            errors.plot(x, table[f"error{whose}"] / size, **style)
    kills.axhline(100 * overall["risk"], color=canvas.RED, linestyle="--", lw=1, label="the risk")
    kills.set(ylabel="Exceeded (%)", ylim=(0, None))
    reserved.set(ylabel="Reserved / used", ylim=(min(1, reserved.get_ylim()[0]), None))
    errors.set(xlabel="Ended" if card.timed else "Jobs, in file order", ylim=(0, None))
    return canvas.finish(kills, f"{quantity.title}: kills, tightness and error over time", subject)


def plot_groups(subject: Subject, marked: pd.DataFrame) -> "canvas.Figure":
    """The groups that bear most kills beyond the risk."""
    shown = marked.head(_MAX_BARS)
    axes = canvas.bar_chart((shown["column"] + " " + shown["value"]).tolist())
    texts = [f"{percent(row.exceeded)} of {row.jobs:,}" for row in shown.itertuples()]
    canvas.bars(axes, shown["exceeded"] * shown["jobs"], texts, color=canvas.RED)
    title = f"{subject.quantity.title}: the worst groups"
    return canvas.finish(axes, title, subject, xlabel="Jobs that exceeded their request")
