"""Running Slurm's commands, and reading what they print without trusting users' text."""

import os
import re
import secrets
import subprocess
from collections.abc import Iterable, Sequence

from kernreg.common.text import escaped

TIMEOUT = 20.0  # seconds
_IDS_PER_CALL = 500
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


def squeue(fields: Sequence[str]) -> list[list[str]]:
    """Those fields of every job that the controller still holds, ended ones too."""
    mark = _new_mark()
    layout = ",".join(f"{field}:0{mark}" for field in fields)
    options = "--all", "--local", "--states=all", "--noheader", "--noconvert"
    return _rows(run("squeue", *options, f"--Format={layout}"), mark, len(fields))


def sacct(fields: Sequence[str], *options: str, timeout: float | None = TIMEOUT) -> list[list[str]]:
    """Those fields of the jobs and steps that `options` select."""
    mark = _new_mark()
    layout = "--noheader", "--parsable", f"--delimiter={mark}", f"--format={','.join(fields)}"
    return _rows(run("sacct", *layout, *options, timeout=timeout), mark, len(fields))


def update_jobs(ids: Sequence[str], settings: Iterable[str]) -> None:
    """Give the jobs the same settings. Each is tried, and the first failure is raised."""
    failures = []
    for start in range(0, len(ids), _IDS_PER_CALL):
        # scontrol does not take an array's throttle, as in 7_[1-9%2].
        listed = re.sub(r"%\d+", "", ",".join(ids[start : start + _IDS_PER_CALL]))
        try:
            run("scontrol", "update", f"JobId={listed}", *settings)
        except SlurmError as error:
            failures.append(error)
    if failures:
        raise failures[0]


def seconds(text: str) -> int | None:
    """Of [days-][hours:]minutes:seconds; None for words such as UNLIMITED."""
    found = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
    units = (86400, 3600, 60, 1)
    return found and sum(int(n or 0) * unit for n, unit in zip(found.groups(), units, strict=True))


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
