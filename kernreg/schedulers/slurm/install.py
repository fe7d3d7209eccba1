"""The files that put kernreg into a Slurm: the submit hook and systemd's units."""

import os
import re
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


def hook(mode: str, socket: Path, *, lower_memory: bool = True, wait: float = 0.05) -> str:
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
    template = (resources.files(__package__) / "job_submit.lua").read_text(encoding="utf-8")
    return re.sub("@([A-Z_]+)@", lambda name: values[name[1]], template)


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
    # Slurm's commands are found as they are found now.
    inherited = [
        f"{name}={os.environ[name]}" for name in ("PATH", "SLURM_CONF") if name in os.environ
    ]
    environment = " ".join(map(_word, ["XDG_CACHE_HOME=/var/cache", *inherited]))
    return {
        name: _UNIT.format(
            description=text, user=user, environment=environment, lines="\n".join(lines)
        )
        for name, text, lines in (
            ("kernreg.service", "kernreg: requests for new Slurm jobs", service),
            ("kernreg-follower.service", "kernreg: raises the limits that it lowered", follower),
        )
    }


def write_files(folder: Path, files: dict[str, str]) -> list[Path]:
    """Write all of the files, or none if one would replace a file that is not ours."""
    paths = [folder / name for name in files]
    for path in paths:
        if path.exists() and _OURS.encode() not in path.read_bytes().partition(b"\n")[0]:
            raise InputError(
                f"{path} is the site's own, and was left alone: write to another folder. A site's "
                'job_submit.lua can end with dofile("FOLDER/job_submit.lua")'
            )
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in zip(paths, files.values(), strict=True):
        with replacing(path) as file:
            file.write(text.encode())
        path.chmod(0o644)  # slurmctld will not start if it cannot read its hook
    return paths


def _command(arguments: Sequence[object]) -> str:
    words = [sys.executable, "-m", "kernreg", *arguments]
    return " ".join(_word(str(word)).replace("$", "$$") for word in words)


def _word(text: str) -> str:
    """One word in a unit, where % begins a specifier."""
    if CONTROL.search(text):
        raise InputError(f"a unit cannot hold {text!r}")
    quoted = '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("%", "%%") + '"'
    return text if re.fullmatch(r"[\w/.:=-]+", text) else quoted
