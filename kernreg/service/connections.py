"""A deadline for each connection and a bound on all, so that slow clients hang nothing."""

import asyncio
import resource
import time
from typing import Any

from aiohttp import web

DEADLINE = 30.0  # seconds for a request's headers, for its body, and for reading the answer
MAX_CONNECTIONS = 1024
_FILES_FOR_EACH = 8  # those of several rounds of accepting are open before any can be closed
_OPTIONS: dict[str, Any] = {"access_log": None, "auto_decompress": False}


class Connections:
    """Makes the protocol for each of a server's connections."""

    def __init__(self, server: web.Server) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = max(soft, min(hard, _FILES_FOR_EACH * MAX_CONNECTIONS))
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
        self.bound = min(MAX_CONNECTIONS, files // _FILES_FOR_EACH)
        self.open: set[_Connection] = set()
        self.server, self._handle = server, server.request_handler
        server.request_handler = self._timed

    def __call__(self) -> web.RequestHandler:
        return _Connection(self)

    async def _timed(self, request: Any) -> web.StreamResponse:
        connection = request.protocol
        connection.request, connection.since = request, time.monotonic()
        try:
            return await self._handle(request)
        finally:
            connection.request, connection.since = None, time.monotonic()


class _Connection(web.RequestHandler):
    def __init__(self, others: Connections) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(others.server, loop=loop, **_OPTIONS)
        self.request: web.BaseRequest | None = None
        self.since, self._others = time.monotonic(), others

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._abort = transport.abort
        # The one that has kept us waiting longest makes room, so a new caller is always heard.
        if len(self._others.open) >= self._others.bound:
            min(self._others.open, key=_Connection._waiting_since)._drop()
        self._others.open.add(self)
        self._check()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._others.open.discard(self)
        self._timer.cancel()
        super().connection_lost(exc)

    def _waiting_since(self) -> float:
        """Once a request has come whole, it is the client that waits."""
        return time.monotonic() if self.request and self.request.content.is_eof() else self.since

    def _check(self) -> None:
        left = self._waiting_since() + DEADLINE - time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(left, self._check)
        if left <= 0:
            self._drop()

    def _drop(self) -> None:
        self._others.open.discard(self)
        self._abort()
