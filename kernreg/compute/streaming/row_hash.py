"""A 64-bit hash of each row's numbers, for sampling that does not depend on the order of rows."""

import numpy as np

from kernreg.compute.jit import compiled

_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_HALF = np.uint64(32)
_MAGNITUDE = np.uint64(0x7FFFFFFFFFFFFFFF)
_INFINITY = np.uint64(0x7FF0000000000000)


@compiled(fastmath=True, inline=True)
def _stir(state: np.uint64, bits: np.uint64) -> np.uint64:
    if bits & _MAGNITUDE > _INFINITY:
        bits = _MAGNITUDE  # NaN has many spellings
    state = (state ^ bits ^ (bits >> _HALF)) * _ODD
    return state ^ (state >> _HALF)


@compiled(fastmath=True)
def _hash_bits(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(y), np.uint64)
    for row in range(len(y)):
        state = _stir(_ODD, y[row])
        for j in range(X.shape[1]):
            state = _stir(state, X[row, j])
        hashes[row] = _stir(_stir(state, _ODD), _HALF)
    return hashes


def hash_rows(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Equal rows of float64 get equal hashes, and the others look uniformly random."""
    with np.errstate(over="ignore"):  # wrapping is meant; NumPy warns when Numba is switched off
        return _hash_bits(X.view(np.uint64), y.view(np.uint64))
