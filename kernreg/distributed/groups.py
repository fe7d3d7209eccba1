"""Kernel models by group: a group's rows meet on one worker, in table order, and are fitted."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed
from distributed import Client
from sklearn.base import clone

from kernreg.common.errors import collected_warnings
from kernreg.distributed.cluster import thread_count
from kernreg.distributed.messages import about_group
from kernreg.distributed.partitions import Part, Partitions
from kernreg.distributed.plans import Examples, PartitionPlan, joined
from kernreg.distributed.tasks import task, unpack, upload
from kernreg.estimators.grouped import Table, group_rows, learn_group
from kernreg.formats.model_columns import Columns

# Groups are fitted in bundles: enough to keep all threads busy, few enough to be cheap to send.
_BUNDLES_PER_THREAD = 16
_BUNDLE_ROWS = 1_000_000
_FALLBACK = -1


def group_tasks(
    client: Client,
    partitions: Partitions,
    plans: Sequence[PartitionPlan],
    sizes: Mapping[str, int],
    blank: Any,
    known: Mapping[str, Any],
) -> tuple[list[Delayed], list[Delayed]]:
    """Tasks for the models, refitting those `known`, and tasks for the fallback's examples."""
    bundles = _bundles(sizes, thread_count(client))
    bundle_of = {key: number for number, keys in enumerate(bundles) for key in keys}
    routes = [{key: bundle_of[key] for key in plan.groups_above} for plan in plans]
    split = partitions.map(_split_by_bundle, name="split", each=[*zip(plans, routes, strict=True)])
    fit = partial(_fit_bundle, blank, plans[0].columns)
    inputs: list[list[Delayed]] = [[] for _ in bundles]
    for shards, route in zip(split, routes, strict=True):
        for number in set(route.values()):
            inputs[number].append(shards[number])
    tasks = []
    for keys, shards in zip(bundles, inputs, strict=True):
        earlier = {key: known[key] for key in keys if key in known}
        tasks.append(task(fit, shards, upload(client, earlier) if earlier else [], name="fit"))
    return tasks, [shards[_FALLBACK] for shards in split]


def fit_fallback(blank: Any, columns: Columns, shards: list[Examples]) -> Any:
    """The model for groups that training did not have."""
    (X, y), by = joined(shards, columns.nominal), str(columns.by)
    order = np.concatenate(list(group_rows(X[by]).values()))
    return learn_group(clone(blank), Table(X.drop(columns=by), y).take(order), 1)


def _bundles(sizes: Mapping[str, int], threads: int) -> list[list[str]]:
    """The groups of each bundle, assigned in turn from the largest down."""
    keys = sorted(sizes, key=lambda key: (-sizes[key], key))
    count = min(len(keys), max(_BUNDLES_PER_THREAD * threads, sum(sizes.values()) // _BUNDLE_ROWS))
    return [keys[first::count] for first in range(count)]


def _split_by_bundle(own: tuple[PartitionPlan, dict[str, int]], part: Part) -> dict[int, Examples]:
    plan, bundle_of = own
    (X, y), groups = plan.take(part)
    shards = {_FALLBACK: [plan.fallback_rows(groups)]}
    for key, rows in groups.items():
        shards.setdefault(bundle_of[key], []).append(rows)
    chosen = {number: np.concatenate(rows) for number, rows in shards.items()}
    return {number: (X.take(rows), y[rows]) for number, rows in chosen.items()}


def _fit_bundle(blank: Any, columns: Columns, shards: list[Examples], chunks: list[bytes]) -> Any:
    """The models by group, and the warnings."""
    (X, y), by = joined(shards, columns.nominal), str(columns.by)
    features, models = X.drop(columns=by), unpack(chunks) if chunks else {}
    with collected_warnings() as warnings:
        for key, rows in group_rows(X[by]).items():
            model = models[key] if key in models else clone(blank)
            with about_group(by, key):
                models[key] = learn_group(model, Table(features, y).take(rows), 1, refit=True)
    return models, warnings
