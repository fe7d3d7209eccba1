"""Fitting and predicting on a Dask cluster, with the same results as on one machine."""

try:
    import dask.dataframe  # noqa: F401
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError(
        "running on a cluster needs Dask: pip install 'kernreg-jobs[dask]'"
    ) from error

from kernreg.distributed.fitting import fit, update
from kernreg.distributed.predicting import predict

__all__ = ["fit", "predict", "update"]
