"""Streaming estimators: each partition is learnt alone, and the fits are merged in table order."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from dask.delayed import Delayed
from sklearn.base import clone

from kernreg.common.model_file import State
from kernreg.compute.threads import spans
from kernreg.distributed.messages import about_group, rows_counted_from
from kernreg.distributed.partitions import Part, Partitions
from kernreg.distributed.plans import Examples, PartitionPlan
from kernreg.distributed.tasks import task

_MERGED_PER_BATCH = 8

# By group. States travel instead of models, which hold room for a full sample however few the rows.
States = dict[str, State]


def streaming_tasks(
    partitions: Partitions, plans: Sequence[PartitionPlan], blank: Any
) -> tuple[list[Delayed], list[Delayed]]:
    """A task for the models by group with their warnings, and tasks for the fallback's examples."""
    learnt = partitions.map(partial(_learn, blank), name="learn", each=plans)
    level = [outcome[0] for outcome in learnt]
    while len(level) > 1:
        level = [
            task(partial(_merge, type(blank)), level[start:stop], name="merge")
            for start, stop in spans(len(level), _MERGED_PER_BATCH)
        ]
    models = task(partial(_models, type(blank)), level[0], name="models")
    return [models], [outcome[1] for outcome in learnt]


def _learn(blank: Any, plan: PartitionPlan, part: Part) -> tuple[States, Examples | None]:
    (X, y), groups = plan.take(part)
    by, states = plan.columns.by, {}
    features = X[plan.columns.features]
    for key, above in plan.groups_above.items():
        rows = groups[key]
        share = (features.take(rows), y[rows]) if by else (features, y)
        with about_group(by, key), rows_counted_from(above):
            states[key] = clone(blank).partial_fit(*share).to_state()
    if by is None:
        return states, None
    sample = plan.fallback_rows(groups)
    return states, (X.take(sample), y[sample])


def _merge(kind: Any, parts: list[States]) -> States:
    by_group: dict[str, list[State]] = {}
    for states in parts:
        for key, state in states.items():
            by_group.setdefault(key, []).append(state)
    for key, some in by_group.items():
        if len(some) > 1:
            by_group[key] = [reduce(kind.merge, map(kind.from_state, some)).to_state()]
    return {key: state for key, (state,) in by_group.items()}


def _models(kind: Any, states: States) -> tuple[dict[str, Any], list[str]]:
    return {key: kind.from_state(state) for key, state in states.items()}, []
