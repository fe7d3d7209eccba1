"""From predictions to what each job should ask of a scheduler, before any scheduler's syntax."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kernreg.common.errors import InputError, warn
from kernreg.common.units import READABLE, ceil_div
from kernreg.jobs.requests.retries import Bounds
from kernreg.jobs.resources import LIMITED

if TYPE_CHECKING:
    import pandas as pd

    from kernreg.jobs.methods.workflows.formula import Formula
    from kernreg.jobs.predictor import JobPredictor

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    """What one job, or one group of recurring jobs, should ask for. Unknown amounts are None."""

    job_id: str
    name: str | None = None
    group: Row | None = None  # for a recurring job: what identifies it
    runtime: float | None = None  # seconds
    memory: float | None = None  # bytes, on each node
    cpu_work: float | None = None  # DB16 seconds, over all cores
    memory_is_virtual: bool = False
    high_memory: bool = False
    # Where the job asks for memory by the CPU or the GPU: which, and the bytes for each.
    memory_each: tuple[str, float] | None = None
    notes: Sequence[str] = ()  # for the reader, and free of users' text
    queue: str | None = None  # only to send a high-memory job elsewhere
    prediction: Row = field(default_factory=dict)
    # For a workflow engine: by target, the first request of any task.
    formulas: "Mapping[str, Formula]" = field(default_factory=dict)
    bounds: Mapping[str, Bounds] = field(default_factory=dict)  # by target, for the whole job


@dataclass(frozen=True)
class Scheduler:
    """What a scheduler means by a request."""

    spans_nodes: bool = False  # else a job runs on one machine, which needs all of its memory
    limits_cpu_work: bool = False  # else it limits wall time
    # A workflow engine evaluates formulas, in those features for which this is true.
    can_read: Callable[[str], bool] | None = None


def round_up(amount: float, unit: int) -> int:
    """How many whole `unit`s cover `amount`. Never 0, which schedulers read as "everything"."""
    if not math.isfinite(amount) or amount < 0:
        raise InputError(f"cannot request an amount of {amount}")
    return max(ceil_div(math.ceil(amount), unit), 1)


def make_requests(
    predictor: "JobPredictor",
    jobs: "pd.DataFrame",
    scheduler: Scheduler,
    *,
    by: Sequence[str] = (),
    predictions: "pd.DataFrame | None" = None,
    high_memory: float | None = None,
    queue: str | None = None,
) -> list[Request]:
    """A request for each row of the job table `jobs`.

    Args:
        by: The columns that identify recurring jobs.
        predictions: A row for each job, if not those of `predictor.predict`.
        high_memory, queue: A job that needs more bytes on a node is marked, and sent there.
    """
    _check_targets(predictor.targets_, scheduler, high_memory)
    if not by:
        _warn_of_nameless_jobs(predictor, jobs)
    requests = []
    without_layout = []
    predictions = predictor.predict(jobs) if predictions is None else predictions
    rows = zip(_rows(jobs), _rows(predictions), strict=True)
    for number, (job, prediction) in enumerate(rows, start=1):
        group = {column: job.get(column) for column in by} if by else None
        job_id = _describe(group) if group else str(job.get("job_id") or number)
        whole = memory = prediction.get("memory_request")
        each = _in_own_form(job, whole)
        if whole is not None and scheduler.spans_nodes:
            memory = predictor.node_memory(job, whole)
            if memory is None and each is None:
                without_layout.append(job_id)
        limit = math.inf if high_memory is None else high_memory
        is_high = (memory or whole or 0) > limit
        # A wide job of unknown layout may well fit ordinary nodes, so it keeps its queue.
        needs_large_node = (memory or (whole or 0) / (job.get("cpus") or 1)) > limit
        placed = {**job, "queue": queue} if needs_large_node and queue else job
        requests.append(
            Request(
                job_id=job_id,
                name=job.get("name"),
                group=group,
                runtime=prediction.get("runtime_request"),
                memory=memory,
                cpu_work=_cpu_work(job, prediction) if scheduler.limits_cpu_work else None,
                memory_is_virtual=whole is not None and predictor.virtual_memory_,
                high_memory=is_high,
                memory_each=each,
                notes=_notes(job, prediction),
                queue=queue if needs_large_node else None,
                prediction=prediction,
                bounds={r.name: predictor.bounds(placed, r.name) for r in LIMITED},
            )
        )
    if scheduler.limits_cpu_work:
        _check_events(jobs, requests)
    warn_about(
        without_layout,
        "memory is left out, because it is requested per node and the number of nodes is "
        "unknown; give the column `nodes`, as in --set nodes=1",
    )
    _warn_of_weak_ground(requests)
    return requests


def warn_about(job_ids: Sequence[str], problem: str) -> None:
    """One warning for all the jobs that share a problem."""
    if job_ids:
        others = f" and {len(job_ids) - 1:,} more" if len(job_ids) > 1 else ""
        warn(f"job {job_ids[0]!r}{others}: {problem}")


def _check_targets(targets: Sequence[str], scheduler: Scheduler, high_memory: float | None) -> None:
    if scheduler.limits_cpu_work and "time_per_event" not in targets:
        raise InputError(
            "DIRAC's CPUTime is time per event x events, and this model has not learnt "
            "time_per_event; fit it on jobs with the columns cpu_time, hs06 and events"
        )
    if not scheduler.limits_cpu_work and "runtime" not in targets:
        warn("the model has not learnt run times, so no time is requested")
    if high_memory is not None and "memory" not in targets:
        warn("the model has not learnt memory, so only a job's own request can mark it as high")


def _warn_of_nameless_jobs(predictor: "JobPredictor", jobs: "pd.DataFrame") -> None:
    """Misnamed columns would otherwise get the request of an average job without a word."""
    labels = ["user", "name"]
    if predictor.method_ != "history" or jobs.empty or jobs.filter(labels).notna().any(axis=None):
        return
    if predictor.recurring(labels, min_jobs=1)[labels].notna().any(axis=None):
        warn(
            "no job has a user or a name, by which the history tells jobs apart; "
            "give them with --set, or with --column name=THEIRS"
        )


def _warn_of_weak_ground(requests: Sequence[Request]) -> None:
    warn_about(
        [request.job_id for request in requests if request.prediction.get("basis") == "none"],
        "no history applies, so the request is the job's own, where it has one",
    )
    if any(request.memory_is_virtual and request.memory for request in requests):
        warn("the history holds virtual memory, which can be far above what a job keeps resident")


def _check_events(jobs: "pd.DataFrame", requests: Sequence[Request]) -> None:
    """Jobs without events do not stop the others."""
    counted = (jobs.reindex(columns=["events"])["events"] > 0).tolist()
    lacking = [r.job_id for r, has in zip(requests, counted, strict=True) if not has]
    problem = (
        "DIRAC's CPUTime needs the number of events that the job will process; give the column "
        "`events`, as in --set events=50000"
    )
    if lacking and not any(counted):
        raise InputError(f"job {lacking[0]!r}: {problem}")
    warn_about(lacking, problem)


def _cpu_work(job: Row, prediction: Row) -> float | None:
    work = (prediction.get("time_per_event_request") or 0) * (job.get("events") or 0)
    return float(work) if work > 0 else None


def _in_own_form(job: Row, whole: float | None) -> tuple[str, float] | None:
    for unit in ("cpu", "gpu"):
        if whole is not None and job.get(f"memory_per_{unit}"):
            return unit, whole / (job.get(f"{unit}s") or 1)
    return None


def _notes(job: Row, prediction: Row) -> list[str]:
    notes = []
    for resource in LIMITED:
        if used := prediction.get(f"{resource.name}_used"):
            verb, readable = "used" if resource.per_node else "ran", READABLE[resource.unit]
            of_own = f" of {readable(own)}" if (own := job.get(resource.limit)) else ""
            notes.append(f"{verb} up to {readable(used)}{of_own}")
    if events := prediction.get("events"):
        notes.append(f"{events:.0f} events fit")
    return notes


def _describe(group: Row) -> str:
    known = {column: value for column, value in group.items() if value is not None}
    return (
        " ".join(
            f"{column}={value:.15g}" if isinstance(value, float) else f"{column}={value}"
            for column, value in known.items()
        )
        or "any"
    )


def _rows(table: "pd.DataFrame") -> Iterator[dict[str, Any]]:
    """Rows of Python values, with None for every kind of null."""
    names = [str(name) for name in table.columns]
    for values in table.to_numpy(dtype=object, na_value=None).tolist():
        yield dict(zip(names, values, strict=True))
