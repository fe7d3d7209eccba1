"""`kernreg serve` with one more endpoint that does nothing, and a client that costs little."""

import json
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from kernreg import JobPredictor, Policy

HISTORY = 100_000
SAVE_EVERY = 3.0  # seconds; more often than in use, so that a short measurement meets it


def batch_log(first: int, count: int) -> pd.DataFrame:
    """Synthetic jobs of 500 users and 10 programs, one a minute."""
    generator, numbers = np.random.default_rng(first), first + np.arange(count)
    user, program = generator.integers(0, 500, count), generator.integers(0, 10, count)
    submit, runtime = 1.7e9 + 60.0 * numbers, generator.lognormal(5 + 0.3 * program, 0.5)
    labels = {"user": [f"user{n}" for n in user], "name": [f"program{n}" for n in program]}
    times = {"submit": submit, "start": submit, "end": submit + runtime, "runtime": runtime}
    sizes = {"cpus": 4, "nodes": 1, "requested_time": 43_200, "requested_memory": 2**34}
    used = {"state": "completed", "memory": generator.lognormal(21, 0.3, count)}
    return pd.DataFrame({"job_id": numbers, **labels, **times, **sizes, **used})


def post(path: str, value: object) -> bytes:
    body = json.dumps(value).encode()
    return f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def question(number: int, name: str | None = None) -> dict[str, object]:
    labels = {"user": f"user{number % 500}", "name": name or f"program{number % 7}"}
    return labels | {"cpus": 4, "nodes": 1, "requested_time": 43_200, "requested_memory": 2**34}


class Client:
    """One connection that stays open. A library's client would take longer than the service."""

    def __init__(self, path: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(path))

    def exchange(self, *requests: bytes) -> bytes:
        """Send the requests at once, and wait for all the answers, which must be successes."""
        self._socket.sendall(b"".join(requests))
        reply = b""
        while reply.count(b"}") < len(requests):
            more = self._socket.recv(65536)
            assert more, "the service hung up"
            reply += more
        assert reply.count(b"HTTP/1.1 200") == len(requests), reply
        return reply


@contextmanager
def hosted() -> Iterator[tuple[Path, int]]:
    """The socket and the process id of a service with a model of `HISTORY` jobs."""
    with tempfile.TemporaryDirectory() as folder:
        model, path = Path(folder, "site.model"), Path(folder, "socket")
        JobPredictor(policy=Policy(min_history=3)).observe(batch_log(0, HISTORY)).save(model)
        command = [sys.executable, "-m", "benchmarks.commands.service_host", model, path]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            try:
                assert process.stderr and b"listening" in process.stderr.readline()
                yield path, process.pid
            finally:
                process.terminate()


if __name__ == "__main__":
    from aiohttp import web

    from kernreg.cli.output import log_to_stderr
    from kernreg.service import routes, server, state

    async def empty(_: web.Request) -> web.Response:
        return web.Response(body=b"{}")

    log_to_stderr()
    state.SAVE_EVERY = SAVE_EVERY
    service = state.Service(Path(sys.argv[1]))
    app = routes.build_app(service)
    app.router.add_post("/empty", empty)
    server.serve(service, app, Path(sys.argv[2]))
