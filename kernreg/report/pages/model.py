"""The page of a regressor that was fitted to a table."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernreg.common.display import Quantity, compared, number, percent
from kernreg.common.text import counted
from kernreg.estimators.encoding import read_target
from kernreg.report.estimates import Pairs, pairs_of
from kernreg.report.page import Page, name
from kernreg.report.pages import sections
from kernreg.report.plots import models, workloads
from kernreg.report.results import NothingToShow, Subject

_DETAILED_GROUPS = 4
_METHODS = {"kernel": "Kernel regression", "linear": "A linear model", "mle": "The plain mean"}


def model_page(subject: Subject, X: Any, y: Any, title: str | None) -> Page:
    """How close the model comes, on `X` and `y` if given, and what it has learnt."""
    page, model = Page("Fitted model", title, subject.synthetic), subject.result
    quantity = subject.quantity._replace(name=name(subject.quantity.name))
    subject = replace(subject, quantity=quantity)
    try:
        pairs = None if model.kind == "mle" else pairs_of(model, X, y)
    except NothingToShow:
        pairs = None
    _conclude(page, model, pairs, quantity)
    if pairs is not None:
        with page.section("How close the estimates come"):
            sections.predictions(page, subject, pairs)
    if model.kind == "grouped":
        _groups(page, subject)
    else:
        _learnt(page, subject)
    with page.section(f"How {quantity.name} is spread"):
        spread = (
            workloads.learnt_spread(subject) if y is None else workloads.spread_of(read_target(y))
        )
        sections.distribution(page, subject, *spread)
    return page


def _conclude(page: Page, model: Any, pairs: Pairs | None, quantity: Quantity) -> None:
    grouped = model.kind == "grouped"
    method = _METHODS[model.fallback_.kind if grouped else model.kind]
    groups = f" in {counted(len(model.models_), 'group')} by {name(model.by)}" if grouped else ""
    learnt = f"{method} was fitted to {quantity.name} on {counted(model.n_, 'row')}{groups}."
    if model.kind == "mle":
        high = float(model.predict_quantile(None, 0.95)[0])
        page.conclude(
            f"The model predicts {quantity.show(model.mean_)} for every job, with a standard "
            f"deviation of {quantity.show(model.std_)}; 95% need at most {quantity.show(high)}."
        )
    elif pairs is not None:
        rows = (
            "With each row left out in turn" if pairs.origin == "left out" else "On the rows given"
        )
        page.conclude(f"{rows}, {sections.closeness(pairs)}.")
        page.conclude(_errors(model, pairs, quantity))
    page.conclude(learnt)


def _errors(model: Any, pairs: Pairs, quantity: Quantity) -> str:
    if model.kind == "kernel" and pairs.origin == "left out":
        kind, error, naive = "leave-one-out RMSE", model.loo_rmse_, model.mean_rmse_
    else:
        mean = np.average(pairs.actual, weights=pairs.weight)
        flat = pairs._replace(estimate=np.full(len(pairs.actual), mean))
        kind, error, naive = "RMSE", pairs.rmse(), flat.rmse()
    return (
        f"The error ({kind}) is {quantity.show(error)}, "
        f"{compared(error, naive, 'that of always guessing the mean')} ({quantity.show(naive)})."
    )


def _learnt(page: Page, subject: Subject, prefix: str = "") -> None:
    """What one ungrouped model found. Only a page's own model adds to its conclusion."""
    model, quantity, level = subject.result, subject.quantity, 3 if prefix else 2
    if model.kind == "linear":
        with page.section(prefix or "What drives the estimate", level):
            rows = models.theta_of(model)
            if not prefix:
                page.conclude(f"The estimate depends on {sections.kept_features(rows)}.")
                page.figure(models.draw_theta(subject, rows, "θ by feature"), sections.THETA_NOTE)
            slopes = [f"{slope:.4g}" for slope in model.coef_]
            sections.theta_table(page, rows, quantity, {"Coefficient": slopes})
            unit = quantity.scale(0)[0]
            page.note(
                f"The estimate, in {unit}, is {model.intercept_:.6g} plus each feature times its "
                "coefficient."
            )
    elif model.kind == "kernel":
        with page.section(prefix or "Which features matter", level):
            finding = sections.weights(page, subject, explain=not prefix)
            page.note(_settings(model))
            if not prefix:
                page.conclude(finding)
        if not prefix:
            with page.section("How the search went", level):
                sections.search(page, subject)


def _settings(model: Any) -> str:
    smoothed = "the logarithm of the target" if model.log_target_ else "the target"
    together = " Identical rows were left out together." if model.leave_out_ == "duplicates" else ""
    trend = (
        "around a trend, which may use features of any weight" if model.trend_ else "with no trend"
    )
    return (
        f"Kernel {model.kernel} with bandwidth {number(model.bandwidth_)}, smoothing {smoothed} "
        f"{trend}.{together}"
    )


def _groups(page: Page, subject: Subject) -> None:
    model, kind = subject.result, subject.result.fallback_.kind
    groups = sorted(model.models_.items(), key=lambda item: -item[1].n_)
    groups = [(key or "(none)", each) for key, each in groups]
    with page.section(f"Groups by {name(model.by)}"):
        page.say("Each group has a model of its own; a fallback serves groups that are new.")
        described = [_describe(each, subject.quantity) for _, each in groups]
        page.table(
            [model.by, "Rows", *described[0]],
            [
                (key, f"{each.n_:,}", *columns.values())
                for (key, each), columns in zip(groups, described, strict=True)
            ],
        )
        if kind == "kernel":
            better = sum(each.loo_rmse_ < each.mean_rmse_ for _, each in groups)
            page.conclude(f"It beats the group's own mean in {better:,} of {len(groups):,} groups.")
        if kind != "mle" and len(groups) > _DETAILED_GROUPS:
            page.note(f"The {_DETAILED_GROUPS} largest groups follow in detail.")
        for key, each in groups[:_DETAILED_GROUPS]:
            _learnt(
                page, replace(subject, result=each, kind=kind), f"{name(model.by)} = {name(key)}"
            )
    if kind == "kernel":
        with page.section("How the search went in the largest group"):
            sections.search(page, replace(subject, result=groups[0][1], kind=kind))


def _describe(model: Any, quantity: Quantity) -> dict[str, str]:
    if model.kind == "mle":
        return {"Mean": quantity.show(model.mean_), "σ": quantity.show(model.std_)}
    if model.kind == "linear":
        return {"Features kept": f"{model.selected_.sum()} of {len(model.selected_)}"}
    gain = 1 - model.loo_rmse_ / model.mean_rmse_ if model.mean_rmse_ > 0 else None
    return {
        "Leave-one-out RMSE": quantity.show(model.loo_rmse_),
        "RMSE of the group's mean": quantity.show(model.mean_rmse_),
        "Gain": percent(gain),
    }
