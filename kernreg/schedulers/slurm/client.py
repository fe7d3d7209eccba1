"""Calling `kernreg serve` on its Unix socket."""

import http.client
import json
import socket
from typing import Any

from kernreg.common.files import PathLike


def post(service: PathLike, path: str, body: Any, timeout: float) -> Any:
    """The answer to a value in JSON. A refusal is an `OSError`, as is no answer in time."""
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.settimeout(timeout)
        try:
            connection.sock.connect(str(service))
        except OSError as error:
            raise OSError(f"no service answers on {service}: {error.strerror}") from None
        connection.request("POST", path, json.dumps(body).encode())
        with connection.getresponse() as response:
            answer = json.load(response)
    if response.status != 200:
        raise OSError(answer["error"])
    return answer
