"""`kernreg slurm` and its commands."""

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
        str, Option(help="advise changes nothing; apply lowers requests; time-min sets --time-min.")
    ] = "advise",
    keep_memory: Annotated[
        bool, Option("--keep-memory", help="With apply, only advise on memory.")
    ] = False,
    policy: Annotated[Path | None, Option(metavar="FILE", help="The service's policy.")] = None,
    socket: Socket = DEFAULT_SOCKET,
    user: Annotated[str, Option(help="Slurm's SlurmUser, as whom the units run.")] = "slurm",
    wait: Annotated[
        int, Option(min=1, max=2000, metavar="MS", help="How long the hook waits for an answer.")
    ] = 50,
) -> None:
    """Write job_submit.lua and systemd's units."""
    from kernreg.jobs.requests.policy import as_policy
    from kernreg.loading import load
    from kernreg.schedulers.slurm.install import hook, units, write_files

    if load(model).kind != "jobs":
        raise InputError(f"{model} is not a job model: fit one without --target")
    as_policy(policy)
    files = {"job_submit.lua": hook(mode, socket, lower_memory=not keep_memory, wait=wait / 1000)}
    for path in write_files(output, files | units(model, socket, user, policy)):
        note(f"Wrote {path}")
    follower = " kernreg-follower" if mode == "apply" else ""
    say(
        f"Let {user} write to the model and its folder. Copy the units to /etc/systemd/system.\n"
        f"Then: systemctl daemon-reload; systemctl enable --now kernreg{follower}\n"
        "The hook belongs beside slurm.conf, which needs JobSubmitPlugins=lua."
    )


@slurm.command()
def follow(
    socket: Socket = DEFAULT_SOCKET,
    every: Annotated[
        float, Option(min=1, max=15, metavar="SECONDS", help="How often to look at the queue.")
    ] = 10,
) -> None:
    """Raise lowered limits before they kill, and make up for memory kills."""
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
