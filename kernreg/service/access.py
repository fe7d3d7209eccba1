"""Who is calling: the kernel says so on a Unix socket, and a token does on a port."""

import hmac
import os
import pwd
import socket
import struct
from functools import lru_cache

from aiohttp import web

from kernreg.common.text import quoted
from kernreg.jobs.schema import our_name
from kernreg.service.bodies import Job

_CREDENTIALS = struct.Struct("iII")  # process, user, group


class Refusal(Exception):
    """A request that is not served, with its HTTP status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Access:
    """With a `token`, whoever shows it is trusted; without, root and the service's own user."""

    def __init__(self, token: str | None) -> None:
        self._header = None if token is None else f"Bearer {token}".encode()
        self._trusted = (0, os.geteuid())

    def ordinary_user(self, request: web.Request) -> str | None:
        """The name of a caller who may ask only about their own jobs; None for a trusted one."""
        if self._header is not None:
            shown = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(shown, self._header):
                raise Refusal(401, "send the service's token, as Authorization: Bearer TOKEN")
            return None
        uid = _caller(request)
        return None if uid in self._trusted else _name_of(uid)


def as_own(job: Job, user: str | None) -> Job:
    """The job as one of `user`'s, unless it names another in any spelling of that column."""
    if user is None:
        return job
    if any(our_name(key) == "user" and value not in (user, None) for key, value in job.items()):
        raise Refusal(403, f"you may ask only about the jobs of {quoted(user)}")
    return job | {"user": user}


def _caller(request: web.Request) -> int:
    if (peer := request.get_extra_info("socket")) is None:
        raise Refusal(400, "the connection is closed")
    found = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(found)[1])


@lru_cache(maxsize=4096)
def _name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        raise Refusal(403, f"the user {uid} has no name on this machine") from None
