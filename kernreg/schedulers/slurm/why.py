"""What was changed in a job and why, in words for its owner."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

import pandas as pd

from kernreg.common.errors import InputError
from kernreg.common.text import counted, quoted
from kernreg.common.units import readable_duration, readable_size
from kernreg.schedulers.slurm.commands import SlurmError, recorded_name, sacct, squeue
from kernreg.schedulers.slurm.queue import as_option, read_note

_KEPT = {
    "off": "the job opted out, or was changed after its submission",
    "restored": "an operator gave it back, or kernreg was stopped",
    "changed": "it was set anew after the submission",
    "signal": "Slurm times --signal by the limit",
    "deadline": "Slurm checks --deadline against the limit",
    "stepmgr": "a step manager would not hear of a raise",
    "grace": "a lower limit would cut the GraceTime of a preemption",
    "limit": "it is above that of a partition, a QOS or an account",
    "reservation": "Slurm must see that the job could reach into a reservation",
    "user_defaults": "kernreg cannot see the options in ~/.slurm/defaults",
    "unseen": "kernreg sees all options only of a job from sbatch",
}


def why(job_id: object, user: str | None, records: pd.DataFrame) -> list[str]:
    """Sentences about a job of `user`'s (None: anyone's), from its owner's records alone."""
    if not isinstance(job_id, str) or not re.fullmatch(r"\d{1,10}(_\d{1,10})?", job_id, re.A):
        raise InputError(f"a job's id is such as 1234 or 1234_5, not {quoted(job_id)}")
    rows: list[list[str]] = []
    with suppress(SlurmError):  # the controller forgets a job some minutes after its end
        rows = squeue(("UserName", "Name", "admin_comment"), "--array", f"--jobs={job_id}")
    rows = rows or sacct(("User", "JobName", "AdminComment"), "-X", "-a", f"--jobs={job_id}")
    if not rows or user not in (None, rows[-1][0]):
        raise InputError(f"Slurm knows no job {job_id}{' of yours' * (user is not None)}")
    owner, name, comment = rows[-1]
    note = read_note(comment)
    alike = records[(records["user"] == owner) & (records["name"] == recorded_name(name))]
    changes = [*_time(note), *_memory(note)] or ["kernreg has changed nothing in this job."]
    return [*changes, *_evidence(alike[alike["state"] == "completed"], note.get("script"))]


def _time(note: Mapping[str, str]) -> Iterator[str]:
    seconds = {key: readable_duration(int(n)) for key, n in note.items() if "time" in key}
    if "kept" in note:
        yield f"The time limit is yours: {_KEPT.get(note['kept'], note['kept'])}."
    elif "set_time" in note:
        yield (
            f"You asked for {seconds['asked_time']}, and the limit is {seconds['set_time']}, so "
            "that Slurm can plan better. It is raised as needed, up to your own."
        )
    elif "plan_time" in note:
        yield "The time limit has not been lowered so far."
    elif "time_min" in note:
        yield f"--time-min is {seconds['time_min']}: to start sooner, the job may get only that."


def _memory(note: Mapping[str, str]) -> Iterator[str]:
    own = as_option(note.get("asked_memory", ""))
    if "killed_memory" in note:
        yield (
            f"The first attempt failed with our {as_option(note['killed_memory'])}, and the job "
            f"was run again with your {own}. This script keeps its own request from now on."
        )
    elif "set_memory" in note:
        then = "runs again with yours" if "rerun" in note else "must be submitted again"
        yield (
            f"You asked for {own}, and the job has {as_option(note['set_memory'])}. If it fails "
            f"it {then}, and this script keeps its own request from then on."
        )


def _evidence(alike: pd.DataFrame, script: str | None) -> Iterator[str]:
    if len(times := alike["runtime"].dropna()):
        yield (
            f"Your {counted(len(times), 'completed job')} of this name typically ran "
            f"{readable_duration(times.median())}, and at most {readable_duration(times.max())}."
        )
    if script and "script" in alike:
        peaks = alike["memory"][alike["script"] == script].dropna()
        most = f", with at most {readable_size(peaks.max())}" if len(peaks) else ""
        yield f"Memory was measured in {counted(len(peaks), 'run')} of this very script{most}."
