"""Listening on a socket or a port, until a signal says to stop."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from kernreg.common.errors import InputError
from kernreg.service.state import Service

# A request hands the interpreter to the learning thread at every system call and kernel, and by
# default would wait 5 ms each time to get it back.
_SWITCH_INTERVAL = 0.0001
_IDLE_SECONDS = 60.0

_log = logging.getLogger(__name__)


class Port(NamedTuple):
    """A TCP address. The number 0 takes any free port."""

    host: str
    number: int


def serve(
    service: Service, app: web.Application, address: Path | Port, sacct_every: float | None = None
) -> None:
    """Serve until SIGTERM or SIGINT, then save. This takes over the process's main thread."""
    sys.setswitchinterval(_SWITCH_INTERVAL)
    gc.freeze()  # a full collection would stop requests to walk through all the libraries
    try:
        asyncio.run(_serve(service, app, address, sacct_every))
    finally:
        service.close()


async def _serve(
    service: Service, app: web.Application, address: Path | Port, sacct_every: float | None
) -> None:
    runner = web.AppRunner(
        app,
        access_log=None,
        shutdown_timeout=10,
        keepalive_timeout=_IDLE_SECONDS,
        auto_decompress=False,
    )
    await runner.setup()
    if isinstance(address, Port):
        await web.TCPSite(runner, *address).start()
        _log.info("listening on %s port %d", *runner.addresses[0][:2])
    else:
        _require_unused(address)
        await web.UnixSite(runner, address, backlog=1024).start()
        address.chmod(0o666)  # anyone may connect, and is then told apart by `Access`
        _log.info("listening on %s", address)
    maintaining = asyncio.create_task(service.maintain(sacct_every))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, maintaining.cancel)
    try:
        with suppress(asyncio.CancelledError):
            await maintaining
    finally:
        if isinstance(address, Path):
            address.unlink(missing_ok=True)
        await runner.cleanup()


def _require_unused(path: Path) -> None:
    """asyncio replaces any socket, a live one too."""
    if path.exists() and not path.is_socket():
        raise InputError(f"{path} is not a socket, and would be lost: choose another name")
    if not path.parent.is_dir():
        raise InputError(f"cannot listen on {path}: there is no folder {path.parent}")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        if probe.connect_ex(str(path)) == 0:
            raise InputError(f"another program listens on {path}")
