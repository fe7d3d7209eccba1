"""What Slurm's servers keep, as rows with sacct's field names: the completion log and job table."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from kernreg.formats.cells.sheet import Sheet, Skipped
from kernreg.formats.containers.record_sheet import Record
from kernreg.formats.containers.source import Source
from kernreg.formats.logs.slurm.json_jobs import job_id, minutes, number, requested_memory

_COMPLETION = re.compile(r"^\s*JobId=\d+ UserId=\S* .*\bJobState=", re.MULTILINE)
_RENAMED = {
    "JobId": "JobIDRaw",
    "UserId": "User",
    "GroupId": "Group",
    "Name": "JobName",
    "JobState": "State",
    "TimeLimit": "TimelimitRaw",
    "StartTime": "Start",
    "EndTime": "End",
    "SubmitTime": "Submit",
    "NodeCnt": "NNodes",
    "ProcCnt": "AllocCPUS",
    "Tres": "ReqTRES",
}
_OTHER_KEYS = (
    "Partition|NodeList|WorkDir|ReservationName|Gres|Account|QOS|WcKey|Cluster|EligibleTime|"
    "ArrayJobId|ArrayTaskId|HetJobId|HetJobOffset|PackJobId|PackJobOffset|DerivedExitCode|ExitCode"
)
# Names and folders have blanks, and nothing is quoted, so only a known key ends a value.
_KEY = re.compile(rf"(?:^| )({'|'.join(_RENAMED)}|{_OTHER_KEYS})=")
_WHOLE = re.compile(r"(:\d\d:\d\d|ExitCode=\S*|WorkDir=\S*| )$")
# From slurm.h: the states in their order, and the flags for an attempt and a part.
_STATES = (
    *("PENDING", "RUNNING", "SUSPENDED", "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT"),
    *("NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"),
)
_STATE_OF = dict(enumerate(_STATES)) | {0x400: "REQUEUED", 0x2000: "RESIZING"}
_TRES = {"1": "cpu", "2": "mem", "4": "node"}  # each site numbers the others itself


def is_completion_log(head: str) -> bool:
    """Whether these are the lines of `JobCompType=jobcomp/filetxt`."""
    return _COMPLETION.search(head[:5000]) is not None


def completions(source: Source) -> Iterator[Record]:
    """A row for each line, which is the end of a job or of one attempt."""
    skipped = Skipped(source.name)
    for line, text in source.lines():
        before, *parts = _KEY.split(text.strip())
        row = {_RENAMED.get(key, key): v for key, v in zip(parts[::2], parts[1::2], strict=True)}
        # The last line may stop within its last value.
        is_cut = text == source.unterminated and not _WHOLE.search(text)
        if before or is_cut or 2 * len(row) < len(parts) or not {"JobIDRaw", "State"} <= {*row}:
            if text.strip():
                skipped.add(line, "not a completion record with one reading")
            continue
        skipped.kept += 1
        row = {
            key: v for key, v in row.items() if v not in ("unknown", "(null)") or key == "JobName"
        }
        for key in {"User", "Group"} & {*row}:  # ann(1001)
            row[key] = re.sub(r"(?<=.)\(\d+\)$", "", row[key])
        array = number(row, "ArrayJobId"), number(row, "ArrayTaskId")
        het = number(row, "HetJobId"), number(row, "HetJobOffset")
        row["State"] = row["State"].replace("PENDING", "REQUEUED")
        yield line, {"JobID": job_id({"job_id": row["JobIDRaw"]}, array, het), **row}
    skipped.report()


def is_job_table(header: Sequence[str]) -> bool:
    """Whether these are columns of slurmdbd's `CLUSTER_job_table`."""
    return {"id_job", "time_start", "time_end"} <= set(header)


def database_rows(sheet: Sheet) -> Iterator[Record]:
    """Its times are seconds since 1970, its limits minutes, and its states numbers."""
    for batch in sheet.batches(sheet.header):
        for line, written in zip(batch.lines, batch.table.to_pylist(), strict=True):
            yield (
                int(line),
                _from_database({k: None if v == "NULL" else v for k, v in written.items()}),
            )


def _from_database(row: dict[str, Any]) -> dict[str, Any]:
    submit, start, end = (number(row, f"time_{n}") or None for n in ("submit", "start", "end"))
    array = number(row, "id_array_job"), number(row, "id_array_task")
    het = number(row, "het_job_id"), number(row, "het_job_offset")
    given = re.findall(r"\b([124])=(\d+)", str(row.get("tres_alloc")))
    fields = {
        "JobID": job_id({"job_id": row["id_job"]}, array, het),
        "User": row.get("user") or row.get("id_user"),
        "State": _STATE_OF.get(number(row, "state"), row.get("state")),  # type: ignore[arg-type]
        "Submit": submit,
        "Start": start,
        "End": end,
        "ElapsedRaw": start and end and max(end - start - (number(row, "time_suspended") or 0), 0),
        "TimelimitRaw": minutes(row, "timelimit"),
        "ReqMem": requested_memory({"memory": row.get("mem_req")}),
        "AllocTRES": ",".join(f"{_TRES[kind]}={count}" for kind, count in given),
        "AllocCPUS": dict(given).get("1") or row.get("cpus_req"),
        "NNodes": row.get("nodes_alloc"),
    }
    return fields | {k: v for k, v in row.items() if k not in ("user", "state", "timelimit")}
