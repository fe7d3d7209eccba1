"""`fit` and `update`: which way of sharing out the work suits which estimator."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from distributed import Client

from kernreg.common.errors import InputError, warn
from kernreg.distributed.cluster import plain_failures, ready_client
from kernreg.distributed.groups import fit_fallback, group_tasks
from kernreg.distributed.lessons import plan_lessons, tally
from kernreg.distributed.partitions import File, as_source, gathered, name_of, narrowed, partition
from kernreg.distributed.search import spread_over
from kernreg.distributed.streaming import streaming_tasks
from kernreg.distributed.survey import Survey, survey
from kernreg.distributed.tasks import results, task
from kernreg.estimators.encoding import Encoding
from kernreg.estimators.grouped import METHODS, GroupedRegressor
from kernreg.estimators.kernel.regressor import KernelRegressor
from kernreg.formats.cells.names import match_columns
from kernreg.formats.model_columns import (
    Columns,
    Skips,
    choose_columns,
    examples,
    origin_of,
    require_examples,
)

Model = TypeVar("Model")


def fit(
    estimator: Model,
    data: Any,
    target: str,
    *,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    client: Client | None = None,
) -> Model:
    """Fit `estimator` on the workers and return it.

    estimator: an MLEEstimator, LinearEstimator, KernelRegressor or GroupedRegressor.
    data: a Dask frame, a frame in memory, or a path, which is read as `kernreg fit` reads it.
    target, features, ignore: column names. By default all other columns are features.
    client: by default Dask's current one.

    Rows without a target are skipped, and counted in a `DataWarning`.
    """
    model: Any = check_kind(estimator)
    grouped, source = isinstance(model, GroupedRegressor), as_source(data)
    blank, by = (model._blank(), model.by) if grouped else (model, None)
    features, ignore = (_names(names) for names in (features, ignore))
    name, groups = name_of(source), [by] if by else []
    if not (features or isinstance(source, File)):
        others = match_columns([target, *groups], source.columns)
        features = [column for column in source.columns if column not in others]
    wanted = [*features, *groups, target, *ignore] if features else None
    source = narrowed(source, wanted, text=groups, numeric=[target])
    choose = partial(
        choose_columns,
        source=name,
        method=blank.kind,
        target=target,
        features=features,
        ignore=ignore,
        by=by,
    )
    with plain_failures():
        client = ready_client(client)
        if isinstance(model, KernelRegressor):
            table = gathered(client, source)
            columns, origin = choose(table), origin_of(table)
            X, y = examples(table, name, columns)
            del table
            require_examples(len(y), name)
            model._fit_rows(X, y, least=2, spread=spread_over(client))
        else:
            seen = survey(client, partition(client, source), partial(tally, name, target, by))
            columns, origin = choose(seen.outline), origin_of(seen.outline)
            require_examples(_report_skips(seen, columns), name)
            models, fallback = _learn(client, seen, columns, blank, None)
            if grouped:
                model.by = columns.by
                model._take(models, fallback)
            else:
                vars(model).clear()
                vars(model).update(vars(models[""]))
    model.notes = {"target": columns.target} | origin
    return estimator


def update(
    model: Model, data: Any, target: str | None = None, *, client: Client | None = None
) -> Model:
    """Add rows to a fitted model as `kernreg update` does, and return it.

    A kernel model, or each group that gets rows, is refitted from its last optimum. `target` is
    needed only if the model does not know its name. See `fit` for the other arguments.
    """
    fitted: Any = check_fitted(model)
    columns, source = Columns.of(fitted).to_update(target), as_source(data)
    name, target = name_of(source), str(columns.target)
    source = narrowed(source, **columns.with_target())
    with plain_failures():
        client = ready_client(client)
        if isinstance(fitted, KernelRegressor):
            X, y = examples(gathered(client, source), name, columns)
            if len(y):
                fitted._update(X, y, spread=spread_over(client))
        else:
            inspect = partial(tally, name, target, columns.by)
            seen = survey(client, partition(client, source), inspect)
            if _report_skips(seen, columns):
                _extend(client, seen, columns, fitted)
    fitted.notes = {**fitted.notes, "target": fitted.notes.get("target") or target}
    return model


def check_kind(model: Any) -> Any:
    if not isinstance(model, (*METHODS.values(), GroupedRegressor)):
        raise InputError(
            "only a KernelRegressor, MLEEstimator, LinearEstimator or GroupedRegressor runs on "
            f"Dask, not a {type(model).__name__}"
        )
    return model


def check_fitted(model: Any) -> Any:
    if not hasattr(check_kind(model), "n_"):
        raise InputError(f"this {type(model).__name__} is not fitted yet: call fit first")
    return model


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)


def _report_skips(seen: Survey, columns: Columns) -> int:
    """The number of rows that are left."""
    (target,) = match_columns([str(columns.target)], seen.outline.columns)
    totals = np.sum([found.skips for found in seen.findings], axis=0)
    Skips(*totals.tolist()).report(seen.partitions.name, target)
    return sum(sum(found.groups.values()) for found in seen.findings)


def _extend(client: Client, seen: Survey, columns: Columns, model: Any) -> None:
    if columns.by is None:
        model.merge(_learn(client, seen, columns, model, {})[0][""])
        return
    known, blank = model.models_, model._blank()
    changed, _ = _learn(client, seen, columns, blank, known)
    if not isinstance(blank, KernelRegressor):
        changed |= {
            key: copy.deepcopy(known[key]).merge(changed[key]) for key in changed if key in known
        }
    model._take(known | changed, model.fallback_)


def _learn(
    client: Client, seen: Survey, columns: Columns, blank: Any, known: dict[str, Any] | None
) -> tuple[dict[str, Any], Any]:
    """The models by group, and for a first grouped fit (`known` is None) the fallback."""
    name, kernel = seen.partitions.name, isinstance(blank, KernelRegressor)
    outline = columns.select(seen.outline, name)[columns.features]
    nominal = outline.columns[Encoding.learn(outline).nominal] if kernel else []
    columns = columns._replace(nominal=list(nominal))
    partitions = seen.partitions.only([*columns.inputs, str(columns.target)])
    lessons, sizes = plan_lessons(name, columns, seen.findings)
    if kernel:
        tasks, samples = group_tasks(client, partitions, lessons, sizes, blank, known or {})
    else:
        tasks, samples = streaming_tasks(partitions, lessons, blank)
    with_fallback = columns.by is not None and known is None
    if with_fallback:
        fitting = partial(fit_fallback, blank, columns.by, columns.nominal)
        tasks.insert(0, task(fitting, samples, name="fallback"))
    learnt = results(client, tasks, "Fitting")
    fallback = learnt.pop(0) if with_fallback else None
    for message in dict.fromkeys(message for _, warnings in learnt for message in warnings):
        warn(message)
    return {key: model for models, _ in learnt for key, model in models.items()}, fallback
