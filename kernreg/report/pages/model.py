"""A regressor that was fitted to a table. What its `summary()` holds decides what is told."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from kernreg.common.display import compared, number
from kernreg.common.text import counted
from kernreg.report.page import NothingToShow, Page, name
from kernreg.report.pages import sections
from kernreg.report.plots import models
from kernreg.report.results import Subject

_DETAILED_GROUPS = 4
_AMOUNTS = {
    "mean": "Mean",
    "std": "Standard deviation",
    "loo_rmse": "Leave-one-out RMSE",
    "mean_rmse": "RMSE of the mean",
}


def describe(page: Page, subject: Subject) -> None:
    """How close the model comes, on `X` and `y` if given, and what it has learnt."""
    model, summary = subject.result, subject.result.summary()
    grouped, show = "groups" in summary, subject.quantity.show
    groups = f" in {counted(len(model.models_), 'group')} by {name(model.by)}" if grouped else ""
    page.conclude(
        f"{(model.fallback_ if grouped else model).title} was fitted to "
        f"{name(subject.quantity.name)} on {counted(model.n_, 'row')}{groups}."
    )
    page.conclude(f"Features: {', '.join(map(name, summary['features'])) or 'none'}.")
    if "cells" in summary:
        page.conclude(f"It is condensed to {counted(summary['cells'], 'weighted row')}.")
    if "loo_rmse" in summary:
        page.conclude(_errors("Leave-one-out RMSE", model.loo_rmse_, model.mean_rmse_, show))
    if model.kind == "mle":
        page.conclude(
            f"It predicts {show(model.mean_)} for every job, with a standard deviation of "
            f"{show(model.std_)}; 95% need at most {show(model.predict_quantile(None, 0.95)[0])}."
        )
    elif page.full:
        with suppress(NothingToShow):
            if "loo_rmse" not in summary or subject.pairs.origin == "on the rows given":
                page.conclude(_errors(f"RMSE, {subject.pairs.origin}", *subject.pairs.rmse(), show))
        sections.predictions(page, subject)
    if grouped:
        _groups(page, subject, summary["groups"])
    else:
        _learnt(page, subject, "What it has learnt")
    if page.full:
        with page.section(f"How {name(subject.quantity.name)} is spread"):
            sections.distribution(page, subject)


def _errors(kind: str, error: float, naive: float, show: Any) -> str:
    return f"{kind}: {show(error)}, {compared(error, naive, 'for the plain mean')} ({show(naive)})."


def _learnt(page: Page, subject: Subject, heading: str) -> None:
    """What one ungrouped model found."""
    summary, quantity = subject.result.summary(), subject.quantity
    with page.section(heading):
        if "theta" in summary:
            rows = models.theta_of(subject)
            page.say(f"The estimate depends on {sections.kept_features(rows)}.")
            page.figure(models.plot_theta, subject, caption=sections.THETA_NOTE)
            slopes = {feature: f"{slope:.4g}" for feature, slope in summary["coefficients"].items()}
            sections.theta_table(page, rows, quantity, {"Coefficient": slopes})
            page.note(
                f"The estimate, in {quantity.scale(0)[0]}, is {summary['intercept']:.6g} plus each "
                "feature times its coefficient."
            )
        elif "weights" in summary:
            page.say(_settings(summary))
            sections.weights(page, subject, Scale=dict.fromkeys(summary["log_features"], "log"))
            sections.search(page, subject)
        else:
            for key, value in summary.items():
                if isinstance(value, float) and key not in _AMOUNTS:
                    page.say(f"{key}: {value:.4g}")


def _settings(summary: dict[str, Any]) -> str:
    smoothed = "the logarithm of the target" if summary["log_target"] else "the target"
    trend = "around a trend, which may use any feature" if summary["trend"] else "with no trend"
    together = " Identical rows were left out together." * (summary["leave_out"] == "duplicates")
    return (
        f"Kernel {summary['kernel']} with bandwidth {number(summary['bandwidth'])}, smoothing "
        f"{smoothed} {trend}.{together}"
    )


def _groups(page: Page, subject: Subject, summaries: dict[str, dict[str, Any]]) -> None:
    model, show = subject.result, subject.quantity.show
    groups = sorted(summaries.items(), key=lambda item: -item[1]["rows"])
    keys = [key for key in _AMOUNTS if key in groups[0][1]]
    if "loo_rmse" in keys:
        better = sum(each["loo_rmse"] < each["mean_rmse"] for _, each in groups)
        page.conclude(f"It beats the group's own mean in {better:,} of {len(groups):,} groups.")
    with page.section(f"Groups by {name(model.by)}"):
        page.say("Each group has a model of its own; a fallback serves groups that are new.")
        page.table(
            [model.by, "Rows", *(_AMOUNTS[key] for key in keys)],
            [(g or "(none)", f"{s['rows']:,}", *(show(s[key]) for key in keys)) for g, s in groups],
        )
        for group, _ in groups[: _DETAILED_GROUPS if page.full else 0]:
            part = replace(subject, result=model.models_[group], kind=model.fallback_.kind)
            _learnt(page, part, f"{name(model.by)} = {name(group or '(none)')}")
