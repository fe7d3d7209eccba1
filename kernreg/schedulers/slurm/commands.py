"""Running Slurm's commands, and reading what they print without trusting users' text."""

import os
import re
import secrets
import subprocess
from collections.abc import Iterator, Sequence
from itertools import groupby

from kernreg.common.text import escaped

TIMEOUT = 20.0  # seconds
IDS_PER_UPDATE, _RANGES_PER_ID = 25, 500  # an argument can have at most 128 KiB
# These would change which jobs are listed, or how.
_SETTINGS = ("SQUEUE_", "SACCT_", "SCONTROL_", "SLURM_TIME_FORMAT", "SLURM_CLUSTERS")


class SlurmError(OSError):
    """One of Slurm's commands is missing, failed or did not answer."""


def run(*command: str, timeout: float | None = TIMEOUT, **settings: str) -> str:
    """What the command prints; `settings` are further environment variables."""
    inherited = {name: v for name, v in os.environ.items() if not name.startswith(_SETTINGS)}
    environment = inherited | {"SLURM_BITSTR_LEN": "0"} | settings  # lists of tasks uncut
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=timeout
        )
    except FileNotFoundError:
        raise SlurmError(f"Slurm's {command[0]} is not on the PATH") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} gave no answer within {timeout:g} s") from None
    if done.returncode:
        reason = escaped(done.stderr.decode(errors="replace").strip()[:300])
        raise SlurmError(f"{command[0]} failed: {reason}")
    return done.stdout.decode(errors="replace")


def squeue(fields: Sequence[str], *options: str) -> list[list[str]]:
    """Those fields of the jobs that the controller still holds, ended ones too."""
    mark = _new_mark()
    layout = ",".join(f"{field}:0{mark}" for field in fields)
    options += "--all", "--local", "--states=all", "--noheader", "--noconvert"
    return _rows(run("squeue", *options, f"--Format={layout}"), mark, len(fields))


def sacct(fields: Sequence[str], *options: str, timeout: float | None = TIMEOUT) -> list[list[str]]:
    """Those fields of the jobs and steps that `options` select."""
    mark = _new_mark()
    layout = "--noheader", "--parsable", f"--delimiter={mark}", f"--format={','.join(fields)}"
    return _rows(run("sacct", *layout, *options, timeout=timeout), mark, len(fields))


def update_jobs(ids: Sequence[str], settings: Sequence[str]) -> None:
    """Give the jobs the same settings. scontrol goes on after a job that Slurm refuses."""
    run("scontrol", "update", f"JobId={','.join(ids)}", *settings)


def seconds(text: str) -> int | None:
    """Of [days-][hours:]minutes:seconds; None for words such as UNLIMITED."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
    units = (86400, 3600, 60, 1)
    return found and sum(int(n or 0) * unit for n, unit in zip(found.groups(), units, strict=True))


def recorded_name(name: str) -> str:
    """A job's name as the accounting stores it."""
    return name.replace('"', "`")


def as_ranges(ids: Sequence[str]) -> Iterator[str]:
    """A job's id, or those of one array's tasks, in few words such as 7_[1-9,20] for scontrol.

    It would refuse a whole list for one step or throttle as squeue prints them, 7_[1-9:2%4].
    """
    if len(ids) == 1:
        yield ids[0]
        return
    tasks = sorted(int(job_id.partition("_")[2]) for job_id in ids)
    runs = (
        [task for _, task in run] for _, run in groupby(enumerate(tasks), lambda p: p[1] - p[0])
    )
    ranges = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    for start in range(0, len(ranges), _RANGES_PER_ID):
        yield f"{ids[0].partition('_')[0]}_[{','.join(ranges[start : start + _RANGES_PER_ID])}]"


def _new_mark() -> str:
    """A separator that no job's name can hold, so that no name can pass for another row."""
    return f"~{secrets.token_hex(8)}~"


def _rows(text: str, mark: str, width: int) -> list[list[str]]:
    """By counting marks, since a cell may begin with a line break too."""
    *cells, _ = text.split(mark)
    if len(cells) % width:
        raise SlurmError(f"Slurm printed {len(cells)} cells, which make no rows of {width}")
    rows = [cells[start : start + width] for start in range(0, len(cells), width)]
    return [[row[0].lstrip("\n"), *row[1:]] for row in rows]
