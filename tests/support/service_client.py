"""Calling a service that a test has started."""

import http.client
import json
import socket
from pathlib import Path


def connect(address):
    """To a Unix socket's path, or to a port on loopback."""
    if not isinstance(address, Path):
        return http.client.HTTPConnection("127.0.0.1", address, timeout=120)
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.settimeout(120)
    try:
        connection.sock.connect(str(address))
    except OSError:
        connection.close()
        raise
    return connection


def call(address, path, body=None, **headers):
    """The status and the answer. `body` is bytes, chunks of them, or a value for JSON."""
    connection = address if isinstance(address, http.client.HTTPConnection) else connect(address)
    data = json.dumps(body).encode() if isinstance(body, dict | list) else body
    try:
        connection.request("GET" if body is None else "POST", path, data, headers)
        response = connection.getresponse()
        text = response.read().decode()
    finally:
        connection.close()
    is_json = "json" in response.getheader("Content-Type", "")
    return response.status, json.loads(text) if is_json else text


def metric(address, name):
    """The value of one sample, by its name and labels as they are printed."""
    lines = call(address, "/metrics")[1].splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))
