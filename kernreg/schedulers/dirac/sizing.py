"""From a production's tasks to their CPUTime and MinRAM. Nothing here imports DIRAC."""

import logging
import math
from collections.abc import Callable, Mapping, MutableMapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from kernreg.common.errors import InputError, collected_warnings
from kernreg.common.files import PathLike
from kernreg.common.units import GIB, MIB
from kernreg.jobs.resources import MEMORY, TIME_PER_EVENT
from kernreg.loading import ModelWatcher

if TYPE_CHECKING:
    from kernreg.jobs.predictor import JobPredictor

Task = MutableMapping[str, Any]
Job = dict[str, Any]
Files = Callable[[list[str]], Mapping[str, Mapping[str, Any]]]

_LOG = logging.getLogger(__name__)
# DIRAC makes a task queue for each distinct MinRAM.
_RAM_STEP = 256 * MIB
# A job that fits itself to its slot needs a slot for this many events, by LHCbDIRAC's rule.
_MIN_ELASTIC_EVENTS = 25
# Our columns, from what Bookkeeping knows of each input file.
_FILE_TOTALS = {"events": "EventStat", "file_size": "FileSize", "luminosity": "Luminosity"}


class TaskSizer:
    """Sets `CPUTime` and `MinRAM` on tasks from a model file, which it reloads when it changes.

    Args:
        model: The path of a `JobPredictor`'s file.
        memory: Whether to set `MinRAM`.
        log: Receives one line for each thing that went wrong.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        memory: bool = True,
        log: Callable[[str], object] = _LOG.warning,
    ) -> None:
        self._model, self._memory, self._log = ModelWatcher(model), memory, log

    def size(
        self,
        production: Mapping[str, Any],
        tasks: Mapping[Any, Task],
        *,
        files: Files | None = None,
        bulk: bool = False,
        max_ram: bool = False,
    ) -> None:
        """Change the tasks in place. A failure is logged, and leaves its tasks as they were.

        Args:
            production: The parameters of the production's workflow and of its first step.
            tasks: As DIRAC passes them to `prepareTransformationTasks`.
            files: Gives Bookkeeping's metadata for each of a list of LFNs.
            bulk: Whether the tasks are submitted as one, so that all need the same keys.
            max_ram: Whether memory is `MaxRAM` in GiB, as before DIRAC 9.0.16.
        """
        problems: dict[str, list[Any]] = {}
        try:
            from kernreg.formats.requests.dirac8 import with_max_ram

            if max_ram:
                own = (_positive(production.get("MaxRAM")) or 0) * GIB / MIB
                production = {**production, "MinRAM": own, "MaxRAM": None}
            with collected_warnings() as warnings:
                settings = self._settings(production, tasks, files, problems)
            for task_id, values in (_uniform(settings, production) if bulk else settings).items():
                tasks[task_id].update(with_max_ram(values) if max_ram else values)
            for message in dict.fromkeys(map(str, warnings)):
                self._log(f"kernreg: {message}")
        except Exception as error:  # our failure must never stop a production
            self._log(f"kernreg left all tasks as they were: {_reason(error)}")
        for problem, task_ids in problems.items():
            self._log(f"kernreg, {len(task_ids)} of the tasks, such as {task_ids[0]}: {problem}")

    def _settings(
        self,
        production: Mapping[str, Any],
        tasks: Mapping[Any, Task],
        files: Files | None,
        problems: dict[str, list[Any]],
    ) -> dict[Any, dict[str, int]]:
        predictor = self._model.current()
        shared = _production_job(production, _job_types(predictor))
        lfns = [lfn for task in tasks.values() for lfn in _inputs(task)]
        metadata = files(lfns) if files and lfns else {}
        settings: dict[Any, dict[str, int]] = {task_id: {} for task_id in tasks}
        for task_id, task in tasks.items():
            try:
                job = shared | _task_job(task, metadata)
                settings[task_id], remarks = self._for_job(predictor, job, production)
            except Exception as error:
                remarks = [f"left as it was: {_reason(error)}"]
            for remark in remarks:
                problems.setdefault(remark, []).append(task_id)
        return settings

    def _for_job(
        self, predictor: "JobPredictor", job: Job, production: Mapping[str, Any]
    ) -> tuple[dict[str, int], list[str]]:
        """The settings, and what an operator should know about them."""
        from kernreg.formats.requests.dirac import cpu_work_bounds

        values, remarks = {}, []
        elastic = job.pop("elastic", False)
        whole = predictor.predict(job)
        least = predictor.predict(job | {"events": _MIN_ELASTIC_EVENTS}) if elastic else whole
        events = _MIN_ELASTIC_EVENTS if elastic else job.get("events")
        if work := _positive((least.get("time_per_event_request") or 0) * (events or 0)):
            low, high = cpu_work_bounds(predictor.policy_)
            if work > high:
                remarks.append(f"CPUTime is cut to its bound of {high}, so a slot may be too short")
            own = _positive(production.get("CPUTime")) or math.nan
            work = predictor.bounds(job, TIME_PER_EVENT.name, own).first(work)
            values["CPUTime"] = min(max(math.ceil(work), low), high)
        else:
            cause = "the model has no time per event for it" if events else "its events are unknown"
            remarks.append(f"CPUTime is left as it was, because {cause}")
        if self._memory and (memory := _positive(whole.get("memory_request"))):
            exact = math.ceil(memory / MIB)
            # Rounding must not pass the job's own figure or a limit at which the policy stopped.
            rounded = predictor.bounds(job, MEMORY.name).first(
                math.ceil(memory / _RAM_STEP) * _RAM_STEP
            )
            most = _positive(production.get("MaxRAM")) or math.inf
            values["MinRAM"] = int(min(max(rounded / MIB, exact), most))
            if values["MinRAM"] < exact:
                remarks.append("MinRAM is cut to the production's MaxRAM, which seems too low")
        return values, remarks


@lru_cache(maxsize=1)
def _job_types(predictor: "JobPredictor") -> frozenset[str]:
    return frozenset(predictor.recurring(["job_type"], min_jobs=1)["job_type"].dropna())


def _production_job(production: Mapping[str, Any], job_types: frozenset[str]) -> Job:
    """What the production's tasks have in common, under our names."""
    # Reports name the job's type, and tables from Bookkeeping only its application.
    names = [production.get(key) for key in ("JobType", "applicationName")]
    job_type = next((name for name in names if name in job_types), None)
    if job_types and job_type is None:
        raise InputError(f"the model has seen no {names[0]} jobs")
    processors = (production.get(f"{prefix}NumberOfProcessors") for prefix in ("", "Min"))
    events = _positive(production.get("numberOfEvents"))
    return {
        "job_type": job_type,
        "version": production.get("applicationVersion"),
        "event_type": production.get("eventType") or None,
        "cpus": next(filter(None, map(_positive, processors)), 1),
        "requested_memory": MIB * (_positive(production.get("MinRAM")) or 0) or None,
        "events": events or _positive(production.get("maxNumberOfEvents")),
        "elastic": not events and "maxNumberOfEvents" in production,
    }


def _task_job(task: Task, metadata: Mapping[str, Mapping[str, Any]]) -> Job:
    job = {"production": task["TransformationID"], "run": _positive(task.get("RunNumber"))}
    if lfns := _inputs(task):
        job["elastic"] = False
        for ours, theirs in _FILE_TOTALS.items():
            amounts = [_positive(metadata.get(lfn, {}).get(theirs)) or math.nan for lfn in lfns]
            job[ours] = _positive(sum(amounts))
    return job


def _inputs(task: Task) -> list[str]:
    lfns = task.get("InputData") or ()
    lfns = lfns.split(";") if isinstance(lfns, str) else lfns
    return [lfn.strip().removeprefix("LFN:") for lfn in lfns if lfn.strip()]


def _uniform(
    settings: Mapping[Any, Mapping[str, int]], production: Mapping[str, Any]
) -> dict[Any, dict[str, int]]:
    """The same keys for all: a task without a value gets the production's, or none has that key."""
    keys = {key for values in settings.values() for key in values}
    own = {key: int(n) for key in keys if (n := _positive(production.get(key)))}
    filled = {task_id: own | dict(values) for task_id, values in settings.items()}
    common = [key for key in keys if all(key in values for values in filled.values())]
    return {task_id: {key: values[key] for key in common} for task_id, values in filled.items()}


def _positive(value: Any) -> float | None:
    """A number above 0, or None; DIRAC holds numbers as text, and -1 or nothing for unknown."""
    try:
        return float(value) if 0 < float(value) < math.inf else None
    except (TypeError, ValueError):
        return None


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
