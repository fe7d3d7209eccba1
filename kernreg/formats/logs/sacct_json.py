"""`sacct --json` from Slurm 21.08 on, turned into the rows that `sacct --parsable2` would print."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kernreg.formats.containers.record_sheet import Record

_NO_VALUE = 0xFFFFFFFE  # Slurm's marks for "not set" and "infinite" start here
_PER_CPU_FLAG = 2**63
_COPIED = {
    "User": "user",
    "Group": "group",
    "Account": "account",
    "JobName": "name",
    "Partition": "partition",
    "Cluster": "cluster",
    "QOS": "qos",
    "NodeList": "nodes",
    "Constraints": "constraints",
    "WorkDir": "working_directory",
    "JobIDRaw": "job_id",
}


def is_sacct_job(record: Mapping[str, Any]) -> bool:
    """Whether a JSON object is one of sacct's jobs."""
    return "job_id" in record and isinstance(record.get("time"), dict)


def sacct_rows(jobs: Iterable[Record]) -> Iterator[Record]:
    """A row for each job, followed by one for each of its steps."""
    for line, job in jobs:
        job_id = _job_id(job)
        yield line, {"JobID": job_id, **_job_fields(job)}
        for number, step in enumerate(_items(job, "steps")):
            yield line, {"JobID": f"{job_id}.{number}", **_step_fields(step)}


def _job_fields(job: Mapping[str, Any]) -> dict[str, Any]:
    seconds, fraction = (
        _number(job, "time", "total", part) for part in ("seconds", "microseconds")
    )
    limit = _number(job, "time", "limit")
    return {
        **{field: _get(job, key) for field, key in _COPIED.items()},
        "JobIDRaw": _number(job, "job_id"),
        "State": _state(_get(job, "state", "current")),
        "Submit": _number(job, "time", "submission") or None,
        "Start": _number(job, "time", "start") or None,
        "End": _number(job, "time", "end") or None,
        "ElapsedRaw": _number(job, "time", "elapsed"),
        "TimelimitRaw": limit if limit and limit < _NO_VALUE else None,
        "TotalCPU": (seconds or 0) + (fraction or 0) / 1e6,
        "ReqMem": _requested_memory(job),
        "AllocCPUS": _resource(job, "cpu", "tres", "allocated") or _number(job, "required", "CPUs"),
        "NNodes": _number(job, "allocation_nodes") or _resource(job, "node", "tres", "requested"),
        "MaxRSS": None,
    }


def _step_fields(step: Any) -> dict[str, Any]:
    return {
        "State": _state(_get(step, "state")),
        # Despite its name, this is what the step used, in bytes.
        "MaxRSS": _resource(step, "mem", "tres", "requested", "max"),
        "NTasks": _number(step, "tasks", "count"),
    }


def _job_id(job: Mapping[str, Any]) -> str | None:
    """The id as sacct prints it, so that both kinds of export name a job alike."""
    for group, index, mark in (("array", "task_id", "_"), ("het", "job_offset", "+")):
        leader, member = _number(job, group, "job_id"), _number(job, group, index)
        if leader and member is not None and member < _NO_VALUE:
            return f"{leader}{mark}{member}"
    number = _number(job, "job_id")
    return None if number is None else str(number)


def _requested_memory(job: Mapping[str, Any]) -> str | None:
    if total := _resource(job, "mem", "tres", "requested"):
        return f"{total}M"
    if per_cpu := _number(job, "required", "memory_per_cpu"):
        return f"{per_cpu}Mc"
    amount = _number(job, "required", "memory_per_node") or _number(job, "required", "memory")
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
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number < 2**64 - 2 else None


def _resource(node: Any, kind: str, *path: str) -> int | None:
    counts = (_number(item, "count") for item in _items(node, *path) if _get(item, "type") == kind)
    return next(counts, None)
