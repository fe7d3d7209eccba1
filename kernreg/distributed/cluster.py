"""Reaching a cluster, and saying plainly what is wrong with it."""

import logging
import pkgutil
import signal
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

import dask
from distributed import Client, KilledWorker, LocalCluster, default_client

from kernreg import __version__
from kernreg.common.errors import InputError, warn
from kernreg.compute.threads import usable_cores

# Dask's own default is a long wait for a mistyped address; any other setting is the user's.
_DASK_TIMEOUT, _TIMEOUT = "30s", "10s"
_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"
# By Dask's own setting glibc returns every array to the system, to be faulted in again each time.
_MALLOC = {"MALLOC_TRIM_THRESHOLD_": 64 * 2**20, "MALLOC_MMAP_THRESHOLD_": 32 * 2**20}


def local_cluster(workers: int, **options: object) -> LocalCluster:
    """One-thread processes that only this machine can reach, with no dashboard."""
    settings = {
        _ENVIRONMENT: dask.config.get(_ENVIRONMENT) | _MALLOC,
        "distributed.worker.profile.enabled": False,  # only the dashboard shows it
    }
    with dask.config.set(settings):
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",  # None would still serve metrics, on a fixed port
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            **options,
        )


@contextmanager
def connected(address: str) -> Iterator[Client]:
    """A client of the scheduler at `address`; "local" starts a cluster for as long."""
    if address != "local":
        with _reach(address) as client:
            yield client
        return
    with local_cluster(usable_cores()) as cluster, Client(cluster, set_as_default=False) as client:
        # A terminal's Ctrl-C reaches them too; they end with us, and need no traceback each.
        client.run(_ignore_interrupts)
        yield client


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _reach(address: str) -> Client:
    timeout = dask.config.get("distributed.comm.timeouts.connect")
    timeout = _TIMEOUT if timeout == _DASK_TIMEOUT else timeout
    if ":" not in address:
        raise InputError(f"a scheduler is 'local' or an address like tcp://HOST:8786: {address!r}")
    try:
        return Client(address, timeout=timeout, set_as_default=False)
    except OSError as error:
        raise ConnectionError(
            f"no Dask scheduler answered at {address} within {timeout}; check the address and "
            "that it is running, or use --scheduler local"
        ) from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cannot connect to the scheduler {address!r}: {error}") from error


@contextmanager
def running_on(client: Client | None) -> Iterator[Client]:
    """`client`, or Dask's current one, with Dask's failures as errors that say what to do."""
    try:
        yield _checked(client)
    except KilledWorker as error:
        raise ChildProcessError(
            "several workers died on the same task, probably for lack of memory. A worker must "
            "hold a partition, or a whole group of a kernel fit; a file that is neither Parquet "
            "nor plain CSV is one partition"
        ) from error
    except CancelledError as error:
        raise ConnectionError("the Dask scheduler was lost, or cancelled the work") from error


def _checked(client: Client | None) -> Client:
    """The client, if its cluster runs the same kernreg as we do."""
    if client is None:
        try:
            client = default_client()
        except ValueError:
            raise InputError("there is no Dask client: start a distributed.Client first") from None
    if not isinstance(client, Client):
        raise InputError(f"client must be a distributed.Client, not {client!r}")
    versions = client.run(pkgutil.resolve_name, "kernreg:__version__", on_error="return")
    if not versions:
        warn(f"the scheduler at {client.scheduler.address} has no worker yet; waiting for one")
    try:
        versions["scheduler"] = client.run_on_scheduler(pkgutil.resolve_name, "kernreg:__version__")
    except ImportError as error:
        versions["scheduler"] = error
    for process, version in versions.items():
        if isinstance(version, ImportError) or (
            isinstance(version, str) and version != __version__
        ):
            found = f"kernreg {version}" if isinstance(version, str) else "no kernreg"
            who = "the scheduler" if process == "scheduler" else f"the worker {process}"
            raise InputError(f"{who} has {found}; install kernreg-jobs {__version__} there too")
    return client


def thread_count(client: Client) -> int:
    """The threads of all workers, and at least one."""
    return max(1, sum(client.nthreads().values()))
