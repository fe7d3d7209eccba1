import json
import shutil
import tempfile
from pathlib import Path

import pytest
from job_logs import GIB, HOUR, around, series

from kernreg import JobPredictor

pytest.importorskip("aiohttp")
pytest.importorskip("orjson")
pytest.importorskip("prometheus_client")


def _history(n, first=0, **columns):
    asked = {"requested_time": 12 * HOUR, "requested_memory": 8 * GIB, "nodes": 1}
    return series(around(600, n), first, memory=around(GIB, n), **asked | columns)


@pytest.fixture(scope="session")
def first_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "site.model"
    JobPredictor().observe(_history(200)).save(path)
    return path


@pytest.fixture
def model(first_model):
    """A model of 200 ten-minute jobs, in a folder whose path is short enough for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(shutil.copy(first_model, folder))


@pytest.fixture
def records():
    """`n` later jobs, from number `first` on, as a client would post them."""
    return lambda n, first, **columns: json.loads(
        _history(n, first, **columns).to_json(orient="records")
    )
