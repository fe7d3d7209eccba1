"""`kernreg slurm` and its commands."""

import shlex
import signal
import threading
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from kernreg.cli.output import log_to_stderr, note, say
from kernreg.common.errors import InputError
from kernreg.common.text import counted

DEFAULT_SOCKET = Path("/run/kernreg/socket")

slurm = Typer(
    help="Advise or set the requests of a live Slurm's jobs.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
Socket = Annotated[Path, Option(metavar="PATH", help="The service's Unix socket.")]


@slurm.command()
def install(
    model: Annotated[Path, Argument(help="The job model that the service is to use.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Where to write.")],
    mode: Annotated[
        str, Option(help="advise changes nothing; apply lowers time; time-min sets --time-min.")
    ] = "advise",
    lower_memory: Annotated[
        bool, Option("--lower-memory/--keep-memory", help="Whether apply lowers memory too.")
    ] = False,
    learn: Annotated[
        int | None, Option(min=1, metavar="DAYS", help="First make the model from sacct.")
    ] = None,
    policy: Annotated[Path | None, Option(metavar="FILE", help="The service's policy.")] = None,
    socket: Socket = DEFAULT_SOCKET,
    user: Annotated[str, Option(help="Slurm's SlurmUser, as whom the units run.")] = "slurm",
    wait: Annotated[
        int, Option(min=1, max=2000, metavar="MS", help="How long the hook waits for an answer.")
    ] = 50,
) -> None:
    """Write job_submit.lua, the epilog and systemd's units."""
    from kernreg.jobs.requests.policy import as_policy
    from kernreg.loading import load_job_model
    from kernreg.schedulers.slurm.install import epilog, first_model, hook, units, write_files

    if lower_memory and mode != "apply":
        raise InputError("--lower-memory needs --mode apply")
    as_policy(policy)
    files = {"job_submit.lua": hook(mode, socket, lower_memory=lower_memory, wait=wait / 1000)}
    files |= {"kernreg-epilog.sh": epilog()} | units(model, socket, user, policy)
    if learn:
        note(f"Learnt {counted(first_model(model, learn, user), 'job')}, and wrote {model}")
    load_job_model(model)
    for path in write_files(output, files):
        note(f"Wrote {path}")
    wanted = ["kernreg.service", *["kernreg-follower.service"] * (mode == "apply")]
    start = ["systemctl", "enable", "--now", *(str(output.absolute() / name) for name in wanted)]
    say(
        f"{user} must be able to write to the model and its folder.\n"
        f"Run: {shlex.join(start)}\n"
        "The hook belongs beside slurm.conf, which needs JobSubmitPlugins=lua"
        + (f" and EpilogSlurmctld={output.absolute()}/kernreg-epilog.sh" if lower_memory else "")
    )


@slurm.command()
def follow(
    socket: Socket = DEFAULT_SOCKET,
    every: Annotated[
        float, Option(min=1, max=15, metavar="SECONDS", help="How often to look at the queue.")
    ] = 10,
) -> None:
    """Lower the limits that the hook proposes, and raise them before they kill."""
    from kernreg.schedulers.slurm.follower import Follower

    log_to_stderr()
    stop = threading.Event()
    signal.set_wakeup_fd(-1)  # giving the limits back takes longer than a command may to stop
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    Follower(socket, every).run(stop)


@slurm.command()
def restore(
    jobs: Annotated[list[str] | None, Argument(help="Job ids. Default: all.")] = None,
) -> None:
    """Give jobs their users' own limits back."""
    from kernreg.schedulers.slurm import queue

    say(f"Gave {counted(queue.restore(jobs or ()), 'job')} their own limits back.")


@slurm.command()
def rerun(job: Annotated[str, Argument(help="The job's SLURM_JOB_ID.")]) -> None:
    """For the epilog: run a job again that has failed under our memory request."""
    from kernreg.schedulers.slurm.queue import QueuedJob, make_up_for

    for found in QueuedJob.read(f"--jobs={job}"):
        if found.number == job:
            make_up_for(found)


@slurm.command()
def why(
    job: Annotated[str, Argument(help="The job's id.")], socket: Socket = DEFAULT_SOCKET
) -> None:
    """Say what was changed in one of your jobs, and why."""
    from kernreg.schedulers.slurm.client import post

    say("\n".join(post(socket, "/v1/slurm/why", {"job": job}, timeout=60)))
