import pytest

pytest.importorskip("distributed")

from distributed import Client

from kernreg.distributed import partitions
from kernreg.distributed.cluster import local_cluster
from kernreg.formats import pieces


@pytest.fixture(scope="session")
def shared_client():
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(shared_client, monkeypatch):
    """Two worker processes, and pieces so small that small tables have many."""
    monkeypatch.setattr(pieces, "PIECE_ROWS", 150)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 6000)
    monkeypatch.setattr(partitions, "_MIN_ROWS", 100)
    shared_client.wait_for_workers(2, timeout=120)  # an earlier test may have killed one
    return shared_client
