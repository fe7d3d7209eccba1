"""The files that put kernreg into a Slurm: the submit hook, the epilog and systemd's units."""

import os
import pwd
import re
import shlex
import sys
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from kernreg.common.errors import InputError
from kernreg.common.files import replacing
from kernreg.common.text import CONTROL
from kernreg.common.validation import check_choice

MODES = ("advise", "apply", "time-min")
_MAX_SOCKET_BYTES = 107
_KERNREG = [sys.executable, "-m", "kernreg"]
_OURS = "Written by `kernreg slurm install`"

_UNIT = f"""# {_OURS}, which replaces it.
[Unit]
Description={{description}}
After=munge.service slurmctld.service
StartLimitIntervalSec=0

[Service]
User={{user}}
Environment={{environment}}
CacheDirectory=kernreg
{{lines}}
Restart=always
RestartSec=2
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
"""


def hook(mode: str, socket: Path, *, lower_memory: bool = False, wait: float = 0.05) -> str:
    """The text of job_submit.lua, which gives the service `wait` seconds to answer."""
    path = os.fsencode(socket.absolute())
    if len(path) > _MAX_SOCKET_BYTES:
        raise InputError(f"a socket's path can have at most {_MAX_SOCKET_BYTES} bytes: {socket}")
    quoted = re.sub(rb"[^\w/.-]", lambda byte: b"\\%03d" % ord(byte[0]), path).decode()
    values = {
        "MODE": f'"{check_choice(mode, "the mode", MODES)}"',
        "SOCKET": f'"{quoted}"',
        "LOWER_MEMORY": str(lower_memory).lower(),
        "WAIT": f"{wait:g}",
    }
    return _filled("job_submit.lua", values)


def epilog() -> str:
    """The text of the script with which slurmctld runs a job again that failed under our memory."""
    values = {"ENVIRONMENT": _inherited(), "KERNREG": _KERNREG}
    return _filled("epilog.sh", {name: shlex.join(words) for name, words in values.items()})


def units(model: Path, socket: Path, user: str, policy: Path | None = None) -> dict[str, str]:
    """The text of the service's unit and of the follower's, by file name."""
    if not re.fullmatch(r"\w[\w.@-]*", user):
        raise InputError(f"{user!r} is not a user's name")
    socket = socket.absolute()
    serve = ["serve", model.absolute(), "--socket", socket, "--sacct"]
    service = [
        f"ExecStart={_command([*serve, *(['--policy', policy.absolute()] if policy else [])])}"
    ]
    if socket.parent == Path("/run/kernreg"):
        service.append("RuntimeDirectory=kernreg")
    follower = [
        f"ExecStart={_command(['slurm', 'follow', '--socket', socket])}",
        # Also after a crash or a kill, when the follower could not do it.
        f"ExecStopPost=-{_command(['slurm', 'restore'])}",
    ]
    environment = " ".join(map(_word, ["XDG_CACHE_HOME=/var/cache", *_inherited()]))
    return {
        name: _UNIT.format(
            description=text, user=user, environment=environment, lines="\n".join(lines)
        )
        for name, text, lines in (
            ("kernreg.service", "kernreg: requests for new Slurm jobs", service),
            ("kernreg-follower.service", "kernreg: raises the limits that it lowered", follower),
        )
    }


def first_model(path: Path, days: int, user: str) -> int:
    """Fit a new model, which is `user`'s, on the last days of sacct. Returns how many jobs."""
    from kernreg.jobs.predictor import JobPredictor
    from kernreg.schedulers.slurm.accounting import jobs_to_learn

    if path.exists():
        raise InputError(f"{path} exists: leave out --learn to use it")
    try:
        owner = pwd.getpwnam(user)
    except KeyError:
        raise InputError(f"there is no user {user!r}: give Slurm's SlurmUser with --user") from None
    jobs = jobs_to_learn(f"--starttime=now-{days}days")
    predictor = JobPredictor("history").observe(jobs) if len(jobs) else JobPredictor("history")
    made = [path] if path.parent.exists() else [path, path.parent]
    path.parent.mkdir(0o750, parents=True, exist_ok=True)
    predictor.save(path)
    for each in made:
        os.chown(each, owner.pw_uid, owner.pw_gid)
    return len(jobs)


def write_files(folder: Path, files: dict[str, str]) -> list[Path]:
    """Write all of the files, or none if one would replace a file that is not ours."""
    paths = [folder / name for name in files]
    for path in paths:
        if path.exists() and _OURS.encode() not in path.read_bytes()[: len(_OURS) + 12]:
            raise InputError(
                f"{path} is the site's own, and was left alone: write to another folder. A site's "
                'job_submit.lua can end with dofile("FOLDER/job_submit.lua")'
            )
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in zip(paths, files.values(), strict=True):
        with replacing(path) as file:
            file.write(text.encode())
        # slurmctld will not start if it cannot read its hook
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    return paths


def _filled(template: str, values: dict[str, str]) -> str:
    text = (resources.files(__package__) / template).read_text(encoding="utf-8")
    return re.sub("@([A-Z_]+)@", lambda name: values[name[1]], text)


def _inherited() -> list[str]:
    """Slurm's commands and kernreg are found as they are found now."""
    names = ("PATH", "SLURM_CONF", "PYTHONPATH")
    return [f"{name}={os.environ[name]}" for name in names if name in os.environ]


def _command(arguments: Sequence[object]) -> str:
    words = [*_KERNREG, *arguments]
    return " ".join(_word(str(word)).replace("$", "$$") for word in words)


def _word(text: str) -> str:
    """One word in a unit, where % begins a specifier."""
    if CONTROL.search(text):
        raise InputError(f"a unit cannot hold {text!r}")
    quoted = '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("%", "%%") + '"'
    return text if re.fullmatch(r"[\w/.:=-]+", text) else quoted
