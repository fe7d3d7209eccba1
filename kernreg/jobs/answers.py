"""Forecasts in the shapes that `JobPredictor` hands out."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypedDict, cast

import numpy as np

from kernreg.common.optional import pd, text_dtype
from kernreg.common.validation import check_risk
from kernreg.compute.requests.codes import BASIS, ESTIMATE, PLAN, REQUEST, SUPPORT
from kernreg.jobs.arrays import find_extra
from kernreg.jobs.fitted import FittedState
from kernreg.jobs.methods.protocol import BASES
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.requests.applying import planned, rules_in_words
from kernreg.jobs.resources import LIMITED, RESOURCES
from kernreg.jobs.schema import our_names
from kernreg.jobs.values import is_missing

Risks = Mapping[str, float | None]

_USUAL_RISKS: Risks = dict.fromkeys(RESOURCES)
_KEYS = {target: (f"{target}_estimate", f"{target}_request") for target in RESOURCES}


class _Row(Protocol):
    def to_frame(self) -> Any: ...


class _Frame(Protocol):
    @property
    def columns(self) -> Any: ...


class _Cursor(Protocol):
    def fetchmany(self, size: int, /) -> Any: ...


# By their members, since to a type checker without its stubs a class of pandas fits anything.
OneJob = Mapping[Any, Any] | _Row
Jobs = Sequence[Any] | _Frame | _Cursor


class Options(TypedDict, total=False):
    risk: float | None
    memory_risk: float | None
    plan: bool


class Prediction(TypedDict, total=False):
    """The answer for one job. It has the keys of the model's targets."""

    runtime_estimate: float | None
    runtime_request: float | None
    runtime_plan: float | None
    time_per_event_estimate: float | None
    time_per_event_request: float | None
    memory_estimate: float | None
    memory_request: float | None
    support: float
    basis: str


def risks_by_target(risk: Any = None, memory_risk: Any = None) -> Risks:
    """None stands for the model's own."""
    if risk is None and memory_risk is None:
        return _USUAL_RISKS
    given = {"risk": risk, "memory_risk": memory_risk}
    given = {name: check_risk(value, name) for name, value in given.items() if value is not None}
    return {name: given.get(resource.risk_argument) for name, resource in RESOURCES.items()}


def for_job(known: FittedState, job: NewJobs, risks: Risks, plan: bool) -> Prediction:
    answer: dict[str, Any] = {}
    support, basis = 0.0, BASES[0]
    for target in known.setup.risks:
        time = math.nan
        if target in known.models:
            row = known.forecast_job(job, target, risks[target])[0]
            estimate, request, time = row[ESTIMATE], row[REQUEST], row[PLAN]
            if basis == BASES[0] or (target == known.leading and row[BASIS]):
                support, basis = row[SUPPORT], BASES[int(row[BASIS])]
        else:
            estimate = request = _without_history(known, target, job)
        estimate_key, request_key = _KEYS[target]
        answer[estimate_key] = estimate if estimate == estimate else None
        answer[request_key] = request if request == request else None
        if plan and RESOURCES[target].grows_while_running:
            time = float(planned(known.setup.policy, time, estimate, request))
            answer["runtime_plan"] = time if time == time else None
    answer["support"], answer["basis"] = support, basis
    return cast(Prediction, answer)


def for_table(known: FittedState, jobs: NewJobs, risks: Risks, plan: bool) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    first = np.zeros((len(jobs), BASIS + 1))
    for target in known.setup.risks:
        if target in known.models:
            forecasts = known.forecast_table(jobs, target, risks[target])
            estimate, request, time = (forecasts[:, i] for i in (ESTIMATE, REQUEST, PLAN))
            leads = (first[:, BASIS] == 0) | (target == known.leading) & (forecasts[:, BASIS] > 0)
            first[leads] = forecasts[leads, : BASIS + 1]
        else:
            estimate = request = time = np.full(len(jobs), _without_history(known, target, jobs))
        columns |= dict(zip(_KEYS[target], (estimate, request), strict=True))
        if plan and RESOURCES[target].grows_while_running:
            columns["runtime_plan"] = planned(known.setup.policy, time, estimate, request)
    basis = pd.array(BASES, dtype=text_dtype()).take(first[:, BASIS].astype(int))
    return {**columns, "support": first[:, SUPPORT], "basis": basis}


def explanation(known: FittedState, job: NewJobs, given: Any, risks: Risks) -> dict[str, Any]:
    targets, inputs = {}, {"submit", *(name for r in LIMITED for name in (r.limit, r.asked))}
    for target, model in known.models.items():
        row, rules = known.forecast_job(job, target, risks[target])
        details = dict(model.explain(job, risks[target]))
        inputs |= {*details.pop("inputs", ())}
        numbers = {
            "estimate": row[ESTIMATE],
            "request": row[REQUEST],
            "margin": row[REQUEST] / row[ESTIMATE] if row[ESTIMATE] > 0 else math.nan,
        }
        targets[target] = details | {
            **{name: value if value == value else None for name, value in numbers.items()},
            "risk": risks[target] or model.options.risk,
            "support": row[SUPPORT],
            "basis": BASES[int(row[BASIS])],
            "rules": [*details.get("rules", ()), *rules_in_words(rules)],
        }
    policy = known.setup.policy
    by_policy = {
        "queue": policy.queues,
        "user": policy.exempt_users,
        "group": policy.exempt_accounts,
    }
    inputs |= {name for name, rule in by_policy.items() if rule}
    keys = tuple(key for key, value in given.items() if not is_missing(value))
    inputs |= {*find_extra(inputs, keys).values()}
    used = [key for key, name in zip(keys, our_names(keys), strict=True) if name in inputs]
    ignored = [key for key in keys if key not in used]
    return {"method": known.method, "used": used, "ignored": ignored, "targets": targets}


def _without_history(known: FittedState, target: str, jobs: NewJobs) -> Any:
    """Until any job has ended, jobs keep their own request; then a target never seen is null."""
    return math.nan if known.models else jobs.fields[RESOURCES[target].limit]
