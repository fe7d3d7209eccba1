"""The --scheduler option of `fit`, `update` and `predict`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kernreg.cli.inputs import Reading
from kernreg.common.errors import InputError

Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="Work on the Dask cluster at this address; `local` starts one on this machine.",
    ),
]


@contextmanager
def cluster(address: str | None) -> Iterator[Any]:
    """A Dask client, or None without an address."""
    if address is None:
        yield None
        return
    try:
        from kernreg.distributed.cluster import connected, running_on
    except ImportError as error:
        raise InputError(f"--scheduler: {error}") from error
    with connected(address) as client, running_on(client):
        yield client


def file_of(reading: Reading, path: Path, *more: Path) -> Any:
    """The table as workers are to read it."""
    from kernreg.distributed.partitions import File

    if more:
        raise InputError("--scheduler reads one file or one folder of Parquet parts, not several")
    return File(path, vars(reading))


def job_batches(reading: Reading, paths: list[Path], client: Any) -> Iterator[Any]:
    """The log's job tables, which workers read if there is a `client`."""
    if client is None:
        return reading.job_batches(paths)
    from kernreg.distributed import job_logs

    return job_logs.job_batches(client, paths, **vars(reading))
