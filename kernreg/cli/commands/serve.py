"""`kernreg serve`."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kernreg.cli.output import log_to_stderr
from kernreg.common.errors import InputError

_MIN_TOKEN = 16  # characters


def serve(
    model: Annotated[Path, Argument(help="A job model; it is replaced as the service learns.")],
    socket: Annotated[
        Path | None, Option(metavar="PATH", help="Listen on this Unix socket.")
    ] = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="Or on this port, with a token.")
    ] = None,
    host: Annotated[str | None, Option(help="The port's address. Default: 127.0.0.1.")] = None,
    token_file: Annotated[
        Path | None, Option(metavar="FILE", help="Holds the port's token. Or set KERNREG_TOKEN.")
    ] = None,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="A policy to take the place of the model's.")
    ] = None,
    sacct: Annotated[bool, Option("--sacct", help="Learn from Slurm's accounting.")] = False,
    every: Annotated[float, Option(min=1, metavar="SECONDS", help="How often to run sacct.")] = 60,
) -> None:
    """Answer requests over HTTP, and keep learning."""
    if (socket is None) == (port is None):
        raise InputError("give either --socket PATH or --port N")
    if socket is not None and (host or token_file):
        raise InputError("--host and --token-file apply only to --port")
    token = None if port is None else _token(token_file)
    if not all(map(find_spec, ("aiohttp", "orjson", "prometheus_client"))):
        raise InputError("the service needs its extra: pip install 'kernreg-jobs[serve]'")

    from kernreg.jobs.requests.policy import as_policy
    from kernreg.service import server
    from kernreg.service.routes import build_app
    from kernreg.service.state import Service

    log_to_stderr()
    service = Service(model, as_policy(policy))
    address = socket or server.Port(host or "127.0.0.1", port or 0)
    server.serve(service, build_app(service, token), address, every if sacct else None)


def _token(path: Path | None) -> str:
    """Never an argument, which every user of the machine could read."""
    token = (path.read_text("utf-8-sig") if path else os.environ.get("KERNREG_TOKEN", "")).strip()
    if len(token) < _MIN_TOKEN or not (token.isascii() and token.isprintable()):
        raise InputError(
            f"a port needs a token of at least {_MIN_TOKEN} ASCII characters, in --token-file or "
            "KERNREG_TOKEN; `openssl rand -hex 16` makes one"
        )
    return token
