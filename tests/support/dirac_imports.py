"""Importing DIRAC without a grid: M2Crypto and MySQLdb have no wheels, so they are stand-ins."""

import sys
from importlib import metadata
from unittest.mock import MagicMock

import pytest


def require(major):
    """Skip the calling module unless this version of DIRAC is installed."""
    found = next(metadata.distributions(name="DIRAC"), None)
    if found is None or not found.version.startswith(f"{major}."):
        pytest.skip(f"needs DIRAC {major}: make test-dirac", allow_module_level=True)
    sys.addaudithook(_no_network)
    for name in ("", ".X509", ".m2", ".ASN1", ".SSL", ".SSL.Checker"):
        sys.modules["M2Crypto" + name] = MagicMock()
    sys.modules["MySQLdb"] = MagicMock()


def _no_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError("these tests contact no service")
