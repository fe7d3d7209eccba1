"""SipHash-2-4 (Aumasson and Bernstein) of many texts, straight from Arrow's buffers.

The keys of jobs in saved models are made of it, with pandas' default key. pandas' own needs a
Python object for each text, and is free to change.
"""

import numpy as np

from kernreg.compute.jit import compiled, inner

U = np.uint64
_KEY = np.frombuffer(b"0123456789123456", "<u8")
_V0, _V1, _V2, _V3 = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8") ^ np.tile(_KEY, 2)


@inner
def _rotated(x: np.uint64, bits: np.uint64) -> np.uint64:
    return (x << bits) | (x >> (U(64) - bits))


@compiled
def hash_texts(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """A uint64 for each text; text i is the bytes `data[offsets[i] : offsets[i + 1]]`."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        start, stop = offsets[i], offsets[i + 1]
        n_words = (stop - start) // 8 + 1
        v0, v1, v2, v3 = _V0, _V1, _V2, _V3
        for w in range(n_words + 1):  # the last is the finalisation
            word = U(stop - start) << U(56) if w == n_words - 1 else U(0)
            for k in range(min(8, stop - start - 8 * w)):
                word |= U(data[start + 8 * w + k]) << U(8 * k)
            v3 ^= word
            v2 ^= U(0xFF) if w == n_words else U(0)
            for _ in range(4 if w == n_words else 2):
                v0, v2 = v0 + v1, v2 + v3
                v1, v3 = _rotated(v1, U(13)) ^ v0, _rotated(v3, U(16)) ^ v2
                v0, v2 = _rotated(v0, U(32)) + v3, v2 + v1
                v1, v3 = _rotated(v1, U(17)) ^ v2, _rotated(v3, U(21)) ^ v0
                v2 = _rotated(v2, U(32))
            v0 ^= word
        hashes[i] = v0 ^ v1 ^ v2 ^ v3
    return hashes


@compiled
def mixed(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64 on each uint64."""
    out = np.empty(len(values), np.uint64)
    for i in range(len(out)):
        x = (values[i] ^ (values[i] >> U(30))) * U(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> U(27))) * U(0x94D049BB133111EB)
        out[i] = x ^ (x >> U(31))
    return out
