"""Streaming estimators: each partition is learnt alone, and the fits are merged in table order."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dask.delayed import Delayed
from sklearn.base import clone

from kernreg.compute.threads import spans
from kernreg.distributed.messages import about_group, rows_counted_from
from kernreg.distributed.partitions import Part, Partitions
from kernreg.distributed.plans import Examples, PartitionPlan
from kernreg.distributed.tasks import task

_MERGED_PER_BATCH = 8

Models = dict[str, Any]  # by group


def streaming_tasks(
    partitions: Partitions, plans: Sequence[PartitionPlan], blank: Any
) -> tuple[list[Delayed], list[Delayed]]:
    """A task for the models by group with their warnings, and tasks for the fallback's examples."""
    learnt = partitions.map(partial(_learn, blank), name="learn", each=plans)
    level = [outcome[0] for outcome in learnt]
    while len(level) > 1:
        batches = spans(len(level), _MERGED_PER_BATCH)
        level = [task(_merge, level[start:stop], name="merge") for start, stop in batches]
    models = task(lambda models: (models, []), level[0], name="models")
    return [models], [outcome[1] for outcome in learnt]


def _learn(blank: Any, plan: PartitionPlan, part: Part) -> tuple[Models, Examples | None]:
    (X, y), groups = plan.take(part)
    by, models = plan.columns.by, {}
    features = X[plan.columns.features]
    for key, above in plan.groups_above.items():
        rows = groups[key]
        share = (features.take(rows), y[rows]) if by else (features, y)
        with about_group(by, key), rows_counted_from(above):
            models[key] = clone(blank).partial_fit(*share)
    if by is None:
        return models, None
    sample = plan.fallback_rows(groups)
    return models, (X.take(sample), y[sample])


def _merge(parts: list[Models]) -> Models:
    """Into new models, as Dask may need a task's inputs again."""
    merged = {key: clone(model) for models in parts for key, model in models.items()}
    for models in parts:
        for key, model in models.items():
            merged[key].merge(model)
    return merged
