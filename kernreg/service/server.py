"""Listening on a socket or a port, until a signal says to stop."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from kernreg.common.errors import InputError
from kernreg.service.connections import Connections
from kernreg.service.state import Service

# A request hands the interpreter to the learning thread at every system call and kernel, and by
# default would wait 5 ms each time to get it back.
_SWITCH_INTERVAL = 0.0001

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
    async with listening(app, address):
        maintaining = asyncio.create_task(service.maintain(sacct_every))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, maintaining.cancel)
        with suppress(asyncio.CancelledError):
            await maintaining


@asynccontextmanager
async def listening(app: web.Application, address: Path | Port) -> AsyncIterator[Path | Port]:
    """Serve the application during the block, which is told the address that it got."""
    runner, loop = web.AppRunner(app, shutdown_timeout=10), asyncio.get_running_loop()
    await runner.setup()
    assert runner.server is not None
    connections = Connections(runner.server)
    if isinstance(address, Port):
        server = await loop.create_server(connections, *address, backlog=connections.bound)
        address = Port(*server.sockets[0].getsockname()[:2])
        _log.info("listening on %s port %d", *address)
    else:
        _require_unused(address)
        server = await loop.create_unix_server(connections, address, backlog=connections.bound)
        address.chmod(0o666)  # anyone may connect, and is then told apart by `Access`
        _log.info("listening on %s", address)
    try:
        yield address
    finally:
        server.close()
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
