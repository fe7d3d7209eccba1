"""`sacct --json` and `squeue --json` from Slurm 21.08 on, as rows with sacct's field names."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kernreg.common.errors import Count, warn
from kernreg.formats.containers.record_sheet import Record

_NO_VALUE = 0xFFFFFFFE  # Slurm's marks for "not set" and "infinite" start here
_PER_CPU_FLAG = 2**63
_COPIED = {
    "Group": "group",
    "Account": "account",
    "JobName": "name",
    "Partition": "partition",
    "Cluster": "cluster",
    "QOS": "qos",
    "NodeList": "nodes",
    "Constraints": "constraints",
    "WorkDir": "working_directory",
}
_COPIED_FROM_QUEUE = {
    **_COPIED,
    "User": "user_name",
    "Group": "group_name",
    "Constraints": "features",
    "WorkDir": "current_working_directory",
    "ReqTRES": "tres_req_str",
    "AllocTRES": "tres_alloc_str",
    "AdminComment": "admin_comment",
    "Comment": "comment",
}


def is_slurm_job(record: Mapping[str, Any]) -> bool:
    """Whether a JSON object is one of sacct's or squeue's jobs."""
    in_queue = "job_state" in record and ("time_limit" in record or "user_id" in record)
    return "job_id" in record and (isinstance(record.get("time"), dict) or in_queue)


def sacct_rows(name: str, jobs: Iterable[Record]) -> Iterator[Record]:
    """A row for each job, followed by one for each of its steps."""
    nameless = 0
    for line, job in jobs:
        if "job_state" in job:
            yield line, _queued_job(job)
            continue
        fields = _job(job)
        nameless += "user" in job and not job["user"]
        yield line, fields
        for place, step in enumerate(_items(job, "steps")):
            yield line, {"JobID": f"{fields['JobID']}.{_step_id(step, place)}", **_step(step)}
    if nameless:
        warn(
            f"{name}: sacct gave no user for ",
            Count(nameless, "job"),
            "; the association's stands in where there is one. --parsable2 has the names",
            kind="no_user",
            place=name,
        )


def _job(job: Mapping[str, Any]) -> dict[str, Any]:
    array = _number(job, "array", "job_id"), _number(job, "array", "task_id")
    het = _number(job, "het", "job_id"), _number(job, "het", "job_offset")
    required = job.get("required")
    return {
        "JobID": _job_id(job, array, het),
        "User": _get(job, "user") or _get(job, "association", "user"),
        **{field: _get(job, key) for field, key in _COPIED.items()},
        "JobIDRaw": _number(job, "job_id"),
        "State": _state(_get(job, "state", "current")),
        "Submit": _number(job, "time", "submission") or None,
        **_times(job),
        "TimelimitRaw": _minutes(job, "time", "limit"),
        # Some versions leave the job's own total at 0.
        "TotalCPU": _cpu_seconds(job) or sum(map(_cpu_seconds, _items(job, "steps"))),
        "ReqMem": f"{total}M"
        if (total := _resource(job, "mem", "tres", "requested"))
        else _requested_memory(required),
        "AllocCPUS": _resource(job, "cpu", "tres", "allocated") or _number(required, "CPUs"),
        "NNodes": _number(job, "allocation_nodes") or _resource(job, "node", "tres", "requested"),
        "AllocTRES": _listed(job, "allocated") or _listed(job, "requested"),
        "AdminComment": _get(job, "comment", "administrator"),
        "Comment": _get(job, "comment", "job"),
        "MaxRSS": None,
    }


def _step(step: Any) -> dict[str, Any]:
    # Despite their name, these are what the step used, in bytes.
    largest, total = (_resource(step, "mem", "tres", "requested", of) for of in ("max", "total"))
    return {
        "State": _state(_get(step, "state")),
        **_times(step),
        "MaxRSS": largest,
        "TRESUsageInTot": total and f"mem={total}",
        "NTasks": _number(step, "tasks", "count"),
        "NNodes": _number(step, "nodes", "count"),
        "NodeList": _get(step, "nodes", "range"),
        "AllocCPUS": _resource(step, "cpu", "tres", "allocated"),
    }


def _queued_job(job: Mapping[str, Any]) -> dict[str, Any]:
    array = _number(job, "array_job_id"), _number(job, "array_task_id")
    het = _number(job, "het_job_id"), _number(job, "het_job_offset")
    state, waiting_tasks = _state(job["job_state"]), job.get("array_task_string")
    # Until a job starts or ends, these hold the scheduler's guess.
    started = state not in ("PENDING", "REQUEUED")
    ended = started and state not in ("RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING")
    return {
        "JobID": f"{array[0]}_[{waiting_tasks}]" if waiting_tasks else _job_id(job, array, het),
        **{field: _get(job, key) for field, key in _COPIED_FROM_QUEUE.items()},
        "UID": _number(job, "user_id"),
        "State": "PENDING" if "PENDING" in _items(job, "job_state") else state,
        "Submit": _number(job, "submit_time") or None,
        "Start": (started and _number(job, "start_time")) or None,
        "End": (ended and _number(job, "end_time")) or None,
        "TimelimitRaw": _minutes(job, "time_limit"),
        "ReqMem": _requested_memory(job),
        "AllocCPUS": _number(job, "cpus"),
        "NNodes": _number(job, "node_count"),
        "NTasks": _number(job, "tasks"),
        "Restarts": _number(job, "restart_cnt"),
    }


def _job_id(job: Mapping[str, Any], array: tuple[Any, Any], het: tuple[Any, Any]) -> str | None:
    """The id as sacct prints it, so that every kind of export names a job alike."""
    for (leader, member), mark in ((array, "_"), (het, "+")):
        if leader and member is not None and member < _NO_VALUE:
            return f"{leader}{mark}{member}"
    return None if (own := _number(job, "job_id")) is None else str(own)


def _step_id(step: Any, place: int) -> object:
    """The id is `batch`, `7.batch` or an object that holds one, by Slurm's version."""
    named = _get(step, "step", "id", "step_id") or _get(step, "step", "id")
    kind = str(_get(step, "step", "name") if named is None else named).rpartition(".")[2]
    return kind if kind in ("batch", "extern", "interactive") else place


def _times(node: Any) -> dict[str, Any]:
    return {
        "Start": _number(node, "time", "start") or None,
        "End": _number(node, "time", "end") or None,
        "ElapsedRaw": _number(node, "time", "elapsed"),
    }


def _minutes(node: Any, *path: str) -> int | None:
    limit = _number(node, *path)
    return limit if limit and limit < _NO_VALUE else None


def _cpu_seconds(node: Any) -> float:
    seconds, fraction = (_number(node, "time", "total", n) for n in ("seconds", "microseconds"))
    return (seconds or 0) + (fraction or 0) / 1e6


def _listed(job: Any, kind: str) -> str:
    """Its memory and generic resources, as sacct prints them."""
    return ",".join(
        f"gres/{item.get('name')}={count}" if item["type"] == "gres" else f"mem={count}M"
        for item in _items(job, "tres", kind)
        if _get(item, "type") in ("mem", "gres") and (count := _number(item, "count"))
    )


def _requested_memory(node: Any) -> str | None:
    if per_cpu := _number(node, "memory_per_cpu"):
        return f"{per_cpu}Mc"
    amount = _number(node, "memory_per_node") or _number(node, "memory")
    if amount and amount >= _PER_CPU_FLAG:
        return f"{amount - _PER_CPU_FLAG}Mc"
    return f"{amount}Mn" if amount else None


def _state(current: Any) -> Any:
    """Later versions give a list: the state, then flags."""
    if isinstance(current, list):
        return "REQUEUED" if "REQUEUED" in current else next(iter(current), None)
    return current


def _get(node: Any, *path: str) -> Any:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _items(node: Any, *path: str) -> list[Any]:
    items = _get(node, *path)
    return items if isinstance(items, list) else []


def _number(node: Any, *path: str) -> int | None:
    """A whole number, plain or wrapped as `{set, infinite, number}`."""
    value = _get(node, *path)
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    try:
        whole = int(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return whole if 0 <= whole < 2**64 - 2 else None


def _resource(node: Any, kind: str, *path: str) -> int | None:
    counts = (_number(item, "count") for item in _items(node, *path) if _get(item, "type") == kind)
    return next(counts, None)
