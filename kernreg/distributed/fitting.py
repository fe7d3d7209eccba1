"""`fit` and `update`: which way of sharing out the work suits which estimator."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from distributed import Client

from kernreg.common.errors import InputError, reissue
from kernreg.distributed.cluster import running_on
from kernreg.distributed.groups import fit_fallback, group_tasks
from kernreg.distributed.partitions import File, as_source, gathered, name_of, narrowed, partition
from kernreg.distributed.plans import count_rows, plan_partitions
from kernreg.distributed.streaming import streaming_tasks
from kernreg.distributed.survey import Survey, survey
from kernreg.distributed.tasks import results, task
from kernreg.estimators.base import Regressor
from kernreg.estimators.encoding import Encoding
from kernreg.formats.model_columns import Columns, Skips, origin_of, require_examples
from kernreg.jobs.column_names import match_columns
from kernreg.table_models import Wanted, fit_table, update_table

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

    Rows without a target are skipped, and counted in a `DataWarning`.

    Args:
        estimator: Any regressor of this package.
        data: A Dask frame, a frame in memory, or a path, which is read as `kernreg fit` reads it.
        target, features, ignore: Column names. By default all other columns are features.
        client: By default Dask's current one.
    """
    model, source = check_regressor(estimator, fitted=False), as_source(data)
    wanted, by = Wanted(target, _names(features), _names(ignore)), getattr(model, "by", None)
    if not (wanted.features or isinstance(source, File)):
        others = match_columns([target, by] if by else [target], source.columns)
        wanted = wanted._replace(features=[c for c in source.columns if c not in others])
    with running_on(client) as client:
        fit_source(client, model, source, wanted)
    return estimator


def fit_source(client: Client, model: Any, source: Any, wanted: Wanted) -> tuple[Any, ...]:
    """Fit `model`, and return its examples if they came into this process."""
    name, by = name_of(source), getattr(model, "by", None)
    if not (by or _merges(model)):
        return fit_table(model, partial(gathered, client, source), name, wanted)
    partitions = partition(client, narrowed(source, **wanted.to_read(model)))
    seen = survey(client, partitions, partial(count_rows, name, wanted.target, by))
    columns = wanted.choose(model, seen.outline, name)
    require_examples(_report_skips(seen, columns), name)
    _learn(client, seen, columns, model, afresh=True)
    model.notes = {"target": columns.target} | origin_of(seen.outline)
    return ()


def update(
    model: Model, data: Any, target: str | None = None, *, client: Client | None = None
) -> Model:
    """Add rows to a fitted model as `kernreg update` does, and return it.

    A kernel model, or each group that gets rows, is refitted from its last optimum. `target` is
    needed only if the model does not know its name. See `fit` for the other arguments.
    """
    fitted = check_regressor(model, fitted=True)
    columns, source = Columns.of(fitted).to_update(target), as_source(data)
    name, target = name_of(source), str(columns.target)
    with running_on(client) as client:
        if not (columns.by or _merges(fitted)):
            update_table(fitted, partial(gathered, client, source), name, columns)
            return model
        partitions = partition(client, narrowed(source, **columns.with_target()))
        seen = survey(client, partitions, partial(count_rows, name, target, columns.by))
        if _report_skips(seen, columns):
            _learn(client, seen, columns, fitted, afresh=False)
    fitted.notes = {**fitted.notes, "target": fitted.notes.get("target") or target}
    return model


def check_regressor(model: Any, *, fitted: bool) -> Any:
    """`model`, if it is a regressor, and has been fitted where it must be."""
    if not isinstance(model, Regressor):
        raise InputError(f"only a regressor runs on Dask, not a {type(model).__name__}")
    if fitted and not hasattr(model, "n_"):
        raise InputError(f"this {type(model).__name__} is not fitted yet: call fit first")
    return model


def _merges(model: Regressor) -> bool:
    """Whether partitions can be learnt apart. Any other model needs all its rows in one place."""
    return hasattr(model, "merge")


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)


def _report_skips(seen: Survey, columns: Columns) -> int:
    """The number of rows that are left."""
    (target,) = match_columns([str(columns.target)], seen.outline.columns)
    totals = np.sum([found.skips for found in seen.findings], axis=0)
    Skips(*totals.tolist()).report(seen.partitions.name, target)
    return sum(sum(found.groups.values()) for found in seen.findings)


def _learn(client: Client, seen: Survey, columns: Columns, model: Any, *, afresh: bool) -> None:
    """Fit a streaming or grouped `model` to the partitions, alone or on top of what it knows."""
    blank = model.new_estimator() if columns.by else model
    known = model.models_ if columns.by and not afresh else {}
    name, whole = seen.partitions.name, not _merges(blank)
    outline = columns.select(seen.outline, name)[columns.features]
    nominal = outline.columns[Encoding.learn(outline).nominal] if whole else []
    columns = columns._replace(nominal=list(nominal))
    partitions = seen.partitions.only([*columns.inputs, str(columns.target)])
    plans, sizes = plan_partitions(name, columns, seen.findings)
    if whole:
        tasks, samples = group_tasks(client, partitions, plans, sizes, blank, known)
    else:
        tasks, samples = streaming_tasks(partitions, plans, blank)
    if columns.by and afresh:
        tasks.insert(0, task(partial(fit_fallback, blank, columns), samples, name="fallback"))
    learnt = results(client, tasks, "Fitting")
    fallback = learnt.pop(0) if columns.by and afresh else getattr(model, "fallback_", None)
    for warning in {str(one): one for _, warnings in learnt for one in warnings}.values():
        reissue(warning)
    models = {key: one for some, _ in learnt for key, one in some.items()}
    if not columns.by:
        (model.reset() if afresh else model).merge(models[""])
        return
    for key in () if whole else models.keys() & known.keys():
        models[key] = copy.deepcopy(known[key]).merge(models[key])
    model.set_models(known | models, fallback).by = columns.by
