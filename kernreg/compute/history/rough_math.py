"""Rough logarithms and powers for kernel weights: the library's versions do not vectorise."""

import numpy as np

from kernreg.compute.jit import compiled

F = np.float32


@compiled(fastmath=True, inline=True)
def padded(count: int) -> int:
    """`count` rounded up to whole vectors of 16, which run faster than a remainder."""
    return (count + 15) // 16 * 16


@compiled(fastmath=True, inline=True)
def rough_log2(x: np.float32) -> np.float32:
    """Within 0.008 of log2(x), for a positive x."""
    bits = F(x).view(np.int32)
    fraction = F(np.int32(bits & 0x7FFFFF)) * F(2.0**-23)
    return F(np.int32((bits >> 23) - 127)) + fraction + F(0.3466) * fraction * (F(1) - fraction)


@compiled(fastmath=True, inline=True)
def rough_exp2(x: np.float32) -> np.float32:
    """Within 0.02% of 2^x. It is never 0, so that the nearest of far neighbours still decides."""
    x = min(max(F(x), F(-60)), F(60))
    whole = np.floor(x)
    rest = x - whole
    power = np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return power * (F(1) + rest * (F(0.6951786) + rest * (F(0.2261243) + rest * F(0.0786971))))
