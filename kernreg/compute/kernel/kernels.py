"""The four kernel functions, on vectors of squared distances, and where float32 can be trusted."""

import math

import numpy as np

from kernreg.compute.jit import inlined, inner
from kernreg.compute.simd import (
    Vector,
    as_exponent,
    bits,
    filled,
    fma,
    is_single,
    maximum,
    minimum,
    select,
    sqrt,
)

KERNELS = ("exponential_quadratic", "hyperbola_quadratic", "uniform", "linear_fraction")
GAUSSIAN, HYPERBOLA, UNIFORM, LINEAR_FRACTION = range(4)
PRUNABLE = (GAUSSIAN, UNIFORM)  # the others have heavy tails, in which far rows still count

TIE = 1 + 2e-12  # distances equal within a relative 1e-12, squared
LOG2_E = math.log2(math.e)

# Float32 Gaussian weights are lifted by 2^50 and stop falling at 2^-110 of their peak, so that
# they and their squares stay normal numbers: subnormal arithmetic is slow on many processors.
_LIFT, _SINGLE_DEPTH, _DOUBLE_DEPTH = 50, 110.0, 500.0
_NEGLIGIBLE_DEPTH = 150.0  # 1e-45 of the nearest row's weight
_SINGLE_ROUNDER = 1.5 * 2.0**23 + 127
_DOUBLE_ROUNDER = 1.5 * 2.0**52 + 1023
_TAYLOR = tuple(math.log(2) ** k / math.factorial(k) for k in range(13, 0, -1))

_ROUNDING = 2.0**-24
_FIXED_ERROR = 1e-5  # of the polynomial and of float32 sums, as a share of the target's range


@inlined
def _exp2_neg_rough(x: Vector) -> Vector:
    """2^(50 − x) to a relative 3e-6. Adding the rounder leaves the whole part in the low bits."""
    x, rounder = minimum(x, _SINGLE_DEPTH), _SINGLE_ROUNDER if is_single(x) else _DOUBLE_ROUNDER
    rounded = (rounder + _LIFT) - x
    f = ((rounder + _LIFT) - rounded) - x
    power = fma(fma(f, 0.009570102, 0.05591786), f, 0.24024745)
    return fma(fma(power, f, 0.6931218), f, 0.99999926) * as_exponent(rounded)


@inlined
def _exp2_neg_f64(x: Vector) -> tuple[Vector, Vector]:
    """2^−x and 2^−x − 1, both to full precision."""
    rounded = _DOUBLE_ROUNDER - minimum(x, _DOUBLE_DEPTH)
    f = (_DOUBLE_ROUNDER - rounded) - minimum(x, _DOUBLE_DEPTH)
    series = filled(x, _TAYLOR[0])
    for k in range(1, len(_TAYLOR)):
        series = fma(series, f, _TAYLOR[k])
    whole = select(x < _DOUBLE_DEPTH, as_exponent(rounded), 0.0)
    rest = series * f
    return fma(rest, whole, whole), fma(rest, whole, whole - 1.0)


@inlined
def exp2_neg(x: Vector) -> Vector:
    """2^−x in either precision, and 0 where that is negligible beside 1."""
    power = _exp2_neg_rough(x) * 2.0**-_LIFT if is_single(x) else _exp2_neg_f64(x)[0]
    return select(x < 40.0, power, 0.0)


@inlined
def plain_weights(kernel: int, squared: Vector, margin: float) -> Vector:
    """K × `lift` of squared distances that are in units of `unit_length`.

    A pair that rounding could change too much (within `margin` of the uniform kernel's edge or of
    the hyperbola's pole) gives NaN, which sends its rows to `relative_weights`.
    """
    if kernel == GAUSSIAN:
        return _exp2_neg_rough(squared) if is_single(squared) else _exp2_neg_f64(squared)[0]
    if kernel == HYPERBOLA:
        return select(squared > margin, 1.0 / squared, np.nan)
    if kernel == UNIFORM:
        outside = select(squared > 1.0 + margin, filled(squared, 0.0), np.nan)
        return select(squared < 1.0 - margin, 1.0, outside)
    return 1.0 / (1.0 + sqrt(squared))


@inner
def lift(kernel: int, single: bool) -> float:
    return 2.0**_LIFT if single and kernel == GAUSSIAN else 1.0


@inner
def unit_length(kernel: int, bandwidth: float) -> float:
    """The distance that `plain_weights` takes as 1. The hyperbola's bandwidth cancels."""
    if kernel == GAUSSIAN:
        return bandwidth / math.sqrt(LOG2_E)
    return 1.0 if kernel == HYPERBOLA else bandwidth


@inlined
def relative_weights(
    kernel: int, squared: Vector, nearest: float, bandwidth: float
) -> tuple[Vector, Vector]:
    """K / K(nearest row), and that minus 1 without cancellation, under every edge rule."""
    if kernel == GAUSSIAN:
        sharpness = LOG2_E / (bandwidth * bandwidth)
        tied = nearest * TIE if nearest * sharpness > 1074 else nearest  # if all underflow
        exponent = select(squared > tied, (squared - nearest) * sharpness, 0.0)
        if bits(exponent < _NEGLIGIBLE_DEPTH):
            return _exp2_neg_f64(exponent)
        return filled(squared, 0.0), filled(squared, -1.0)
    if kernel == UNIFORM:
        edge = max(bandwidth * bandwidth, nearest) * TIE
        inside = select(squared <= edge, filled(squared, 1.0), 0.0)
        return inside, inside - 1.0
    if kernel == HYPERBOLA:
        ours, theirs, offset = filled(squared, nearest), squared, 0.0
    else:
        ours, theirs, offset = filled(squared, math.sqrt(nearest)), sqrt(squared), bandwidth
    farther = theirs > ours
    return (
        select(farther, (ours + offset) / (theirs + offset), 1.0),
        select(farther, (ours - theirs) / (theirs + offset), 0.0),
    )


@inlined
def rough_weights(squared: Vector, nearest: float, bandwidth: float) -> Vector:
    """The Gaussian's K / K(nearest row), in a third of the time, where `is_rough_enough`."""
    exponent = maximum(squared - nearest, 0.0) * (LOG2_E / (bandwidth * bandwidth))
    return _exp2_neg_rough(exponent) * 2.0**-_LIFT


@inner
def is_rough_enough(kernel: int, nearest: float, bandwidth: float, tol: float) -> bool:
    return kernel == GAUSSIAN and tol > _FIXED_ERROR and nearest < 500 * bandwidth * bandwidth


@inner
def weight_at(kernel: int, squared: float, bandwidth: float) -> float:
    """K itself, for PRESS*, which the hyperbola does not have."""
    ratio = squared / (bandwidth * bandwidth)
    if kernel == GAUSSIAN:
        return math.exp(-ratio)
    if kernel == UNIFORM:
        return 1.0 if ratio <= TIE else 0.0
    return 1 / (1 + math.sqrt(ratio))


@inner
def single_limits(kernel: int, size: float, features: int, tol: float) -> tuple[float, float]:
    """For float32: the `margin` of `plain_weights`, and the least mean weight that keeps `tol`.

    Coordinates of norm `size` make a squared distance D² wrong by at most
    2^-24 (4 D size + (features + 8) D²). Weights wrong by a share e move an estimate by at most
    e/2 of the target's range. The least mean weight is infinite where float32 is hopeless.
    """
    allowed = 2 * (tol - _FIXED_ERROR) / _ROUNDING
    own = features + 8.0
    if not (allowed > 4 * own and size < 1e5):
        return 0.0, np.inf
    if kernel == GAUSSIAN:
        # The coefficients' mean of D² is at most -log2 of the mean weight.
        distance = (math.sqrt(4 * size * size + own * allowed * LOG2_E) - 2 * size) / own
        depth = min(distance * distance, _SINGLE_DEPTH - 30)
        return 0.0, 2.0**-depth if depth > 5 else np.inf
    if kernel == HYPERBOLA:
        return max((4 * size / (allowed - own)) ** 2, 1e-12), 1e-15
    if kernel == UNIFORM:
        return 2 * _ROUNDING * (4 * size + own), 1e-15
    return 0.0, 1e-15 if 2 * size + own < allowed else np.inf


@inner
def double_limits(kernel: int) -> tuple[float, float]:
    """The same for float64."""
    return (2 * (TIE - 1) if kernel == UNIFORM else 1e-100), 2.0 ** (100 - _DOUBLE_DEPTH)
