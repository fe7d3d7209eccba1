"""What the models of one target have in common, whatever their method."""

from typing import NamedTuple

import numpy as np

from kernreg.compute.requests.calibration import CALIBRATION_SIZE

BASES = ("none", "similar", "own")  # by the kernels' code for them


class Options(NamedTuple):
    target: str
    risk: float
    cap: bool = False
    search: bool = True
    random_state: int | None = 0
    n_jobs: int | None = None


def stored_vector(array: np.ndarray, length: int = CALIBRATION_SIZE) -> np.ndarray:
    vector = np.array(array, np.float64)
    if vector.shape != (length,) or not (np.abs(vector) < 1e30).all():
        raise ValueError(f"expected {length} finite numbers in the state of a target")
    return vector
