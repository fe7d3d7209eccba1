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
from kernreg.distributed.lessons import Examples, Lesson, joined
from kernreg.distributed.messages import about_group
from kernreg.distributed.partitions import Part, Partitions
from kernreg.distributed.tasks import post, task, unpack
from kernreg.estimators.grouped import group_rows, learn_group

# Groups are fitted in bundles: enough to keep all threads busy, few enough to be cheap to send.
_BUNDLES_A_THREAD = 16
_BUNDLE_ROWS = 1_000_000
_FALLBACK = -1

Learnt = tuple[dict[str, Any], list[str]]  # models by group, and warnings


def group_tasks(
    client: Client,
    partitions: Partitions,
    lessons: Sequence[Lesson],
    sizes: Mapping[str, int],
    blank: Any,
    known: Mapping[str, Any],
) -> tuple[list[Delayed], list[Delayed]]:
    """Tasks for the models, refitting those `known`, and tasks for the fallback's examples."""
    bundles = _bundles(sizes, thread_count(client))
    bundle_of = {key: number for number, keys in enumerate(bundles) for key in keys}
    routes = [{key: bundle_of[key] for key in lesson.groups_above} for lesson in lessons]
    dealt = partitions.map(_deal, name="deal", each=list(zip(lessons, routes, strict=True)))
    shares: list[list[Delayed]] = [[] for _ in bundles]
    for hands, route in zip(dealt, routes, strict=True):
        for number in set(route.values()):
            shares[number].append(hands[number])
    fit = partial(_fit_bundle, blank, lessons[0].columns.by, lessons[0].columns.nominal)
    tasks = []
    for keys, some in zip(bundles, shares, strict=True):
        earlier = {key: known[key] for key in keys if key in known}
        tasks.append(task(fit, some, post(client, earlier) if earlier else [], name="fit"))
    return tasks, [hands[_FALLBACK] for hands in dealt]


def fit_fallback(blank: Any, by: Any, nominal: Sequence[str], shares: list[Examples]) -> Any:
    X, y = joined(shares, nominal)
    order = np.concatenate(list(group_rows(X[by]).values()))
    return learn_group(clone(blank), X.drop(columns=by).take(order), y[order], 1)


def _bundles(sizes: Mapping[str, int], threads: int) -> list[list[str]]:
    """The groups dealt out, largest first."""
    keys = sorted(sizes, key=lambda key: (-sizes[key], key))
    count = min(len(keys), max(_BUNDLES_A_THREAD * threads, sum(sizes.values()) // _BUNDLE_ROWS))
    return [keys[first::count] for first in range(count)]


def _deal(plan: tuple[Lesson, dict[str, int]], part: Part) -> dict[int, Examples]:
    lesson, route = plan
    (X, y), groups = lesson.take(part)
    hands = {_FALLBACK: [lesson.fallback_rows(groups)]}
    for key, rows in groups.items():
        hands.setdefault(route[key], []).append(rows)
    chosen = {number: np.concatenate(rows) for number, rows in hands.items()}
    return {number: (X.take(rows), y[rows]) for number, rows in chosen.items()}


def _fit_bundle(
    blank: Any, by: Any, nominal: Sequence[str], shares: list[Examples], parcels: list[bytes]
) -> Learnt:
    X, y = joined(shares, nominal)
    features, models = X.drop(columns=by), unpack(parcels) if parcels else {}
    with collected_warnings() as warnings:
        for key, rows in group_rows(X[by]).items():
            model = models[key] if key in models else clone(blank)
            with about_group(by, key):
                models[key] = learn_group(model, features.take(rows), y[rows], 1, refit=True)
    return models, warnings
