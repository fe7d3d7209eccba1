"""What Slurm's servers keep, and sacct prints: the completion log and slurmdbd's job table."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from kernreg.common.text import column_key
from kernreg.common.units import MIB, MINUTE
from kernreg.formats.cells.arrays import first_known
from kernreg.formats.cells.numbers import numbers
from kernreg.formats.cells.quantities import durations
from kernreg.formats.cells.sheet import Cells, Sheet, Skipped
from kernreg.formats.cells.text import relabel, words
from kernreg.formats.containers.record_sheet import Record
from kernreg.formats.containers.source import Source
from kernreg.formats.logs.job_columns import job_columns, log_frame
from kernreg.formats.logs.slurm.amounts import or_resource
from kernreg.formats.logs.slurm.attempts import ENDING, endings
from kernreg.jobs.schema import TIME_COLUMNS

_COMPLETION = re.compile(r"^\s*JobId=\d+ UserId=\S* .*\bJobState=", re.MULTILINE)
_RENAMED = {"JobId": "JobIDRaw", "UserId": "User", "GroupId": "Group", "Name": "JobName"}
_RENAMED |= {"JobState": "State", "TimeLimit": "TimelimitRaw", "Tres": "ReqTRES"}
_RENAMED |= {"NodeCnt": "NNodes", "ProcCnt": "AllocCPUS"}
_RENAMED |= {f"{moment}Time": moment for moment in ("Submit", "Start", "End")}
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
_STATE_OF = {str(n): s for n, s in (*enumerate(_STATES), (1024, "REQUEUED"), (8192, "RESIZING"))}
_COLUMNS = {"job_id": "id_job", "user": "id_user", "group": "account", "name": "job_name"}
_COLUMNS |= {"queue": "partition", "cpus": "cpus_req", "nodes": "nodes_alloc"}
_COLUMNS |= {moment: f"time_{moment}" for moment in TIME_COLUMNS}


def is_completion_log(head: str) -> bool:
    """Whether these are the lines of `JobCompType=jobcomp/filetxt`."""
    return _COMPLETION.search(head[:5000]) is not None


def completions(source: Source) -> Iterator[Record]:
    """A row with sacct's field names for each line, which is the end of a job or of one attempt."""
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
        row["State"] = row["State"].replace("PENDING", "REQUEUED")
        task = "ArrayTaskId" in row and f"{row.get('ArrayJobId')}_{row['ArrayTaskId']}"
        part = "HetJobOffset" in row and f"{row.get('HetJobId')}+{row['HetJobOffset']}"
        yield line, {"JobID": task or part or row["JobIDRaw"], **row}
    skipped.report()


def is_job_table(header: Sequence[str]) -> bool:
    """Whether these are columns of slurmdbd's `CLUSTER_job_table`."""
    return {"idjob", "timestart", "timeend"} <= set(map(column_key, header))


def read_job_table(sheet: Sheet) -> pd.DataFrame:
    """Its states are numbers, as are its resources: 1 is the CPUs, and 2 the memory in MiB."""
    cells = Cells.of(sheet)
    state = cells.use("state")
    state = state.holding(relabel(words(state), lambda code: _STATE_OF.get(code, code)))
    found = {ours: cells.use(ours, theirs) for ours, theirs in _COLUMNS.items()}
    jobs = job_columns(
        {ours: column for ours, column in found.items() if column} | {"state": state}
    )
    unknown, suspended = np.full(cells.rows, np.nan), numbers(cells.use("time_suspended"))
    jobs["runtime"] = (jobs["end"] - jobs["start"]) / np.timedelta64(1, "s") - np.fmax(suspended, 0)
    jobs["requested_time"] = durations(cells.use("timelimit"), unit=MINUTE)
    cpus, memory = (or_resource(unknown, cells, ("tres_alloc", "tres_req"), n) for n in "12")
    jobs["cpus"] = first_known(cpus, jobs.get("cpus", unknown))
    asked = numbers(cells.use("mem_req"))  # one for each CPU is marked, and too large to be exact
    jobs["requested_memory"] = first_known(memory, np.where(asked < 2**31, asked, np.nan)) * MIB
    return log_frame(cells, jobs).assign(**{ENDING: endings(state)})
