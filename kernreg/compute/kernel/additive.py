"""An additive model: a broken line for each numeric feature, an offset for each category.

A row touches at most two terms a feature, so sums over rows are sparse.
"""

from typing import NamedTuple

import numpy as np

from kernreg.compute.jit import compiled, inner

BEYOND = 1.0  # a line goes on for so many ranges past the data, then stays level
_SECANT = 0.15  # with the slope of this much of the range, as a short last piece may be steep


class Terms(NamedTuple):
    """Term 0 is the constant; feature p has the terms starts[p] to starts[p + 1].

    A numeric feature has one for each knot, a nominal one for each category that `places` lists.
    The last term of either is for missing values. For `evaluate`, `places` may also name terms
    after those of the last feature.
    """

    starts: np.ndarray
    knots: np.ndarray  # by term
    place_starts: np.ndarray  # feature p owns places[place_starts[p]:place_starts[p + 1]]
    places: np.ndarray  # for each category code, its term or -1
    nominal: np.ndarray


@inner
def _touch(points: np.ndarray, i: int, terms: Terms, which: np.ndarray, share: np.ndarray) -> int:
    which[0], share[0] = 0, 1.0
    count = 1
    for p in range(points.shape[1]):
        x, first, missing = points[i, p], terms.starts[p], terms.starts[p + 1] - 1
        if x != x:
            which[count], share[count] = missing, 1.0
            count += 1
        elif terms.nominal[p]:
            known = 0 <= x < terms.place_starts[p + 1] - terms.place_starts[p]
            if known and terms.places[terms.place_starts[p] + int(x)] >= 0:
                which[count], share[count] = terms.places[terms.place_starts[p] + int(x)], 1.0
                count += 1
        elif missing - first >= 2:
            low, high = terms.knots[first], terms.knots[missing - 1]
            x = min(max(x, low - BEYOND * (high - low)), high + BEYOND * (high - low))
            left = first
            for knot in range(np.uint64(first + 1), np.uint64(missing - 1)):
                left += terms.knots[knot] <= x
            right = left + 1
            while (
                x < low
                and right < missing - 1
                and terms.knots[right] < low + _SECANT * (high - low)
            ):
                right += 1
            while x > high and left > first and terms.knots[left] > high - _SECANT * (high - low):
                left -= 1
            along = (x - terms.knots[left]) / (terms.knots[right] - terms.knots[left])
            which[count], share[count] = left, 1 - along
            which[count + 1], share[count + 1] = right, along
            count += 2
    return count


@compiled
def normal_equations(
    points: np.ndarray, heads: np.ndarray, weights: np.ndarray, values: np.ndarray, terms: Terms
) -> np.ndarray:
    """The upper triangle of Σ w z zᵀ, where z is a row's terms followed by its value."""
    size = terms.starts[-1]
    gram = np.zeros((size + 1, size + 1))
    which, share = np.empty(2 * points.shape[1] + 2, np.uint64), np.empty(2 * points.shape[1] + 2)
    for i in range(len(heads)):
        count = _touch(points, heads[i], terms, which, share)
        which[count], share[count] = size, values[i]
        for a in range(np.uint64(count + 1)):
            row, scaled = which[a], share[a] * weights[i]
            for b in range(a, np.uint64(count + 1)):
                gram[row, which[b]] += scaled * share[b]
    return gram


@compiled
def evaluate(points: np.ndarray, terms: Terms, coefficients: np.ndarray, out: np.ndarray) -> None:
    which, share = np.empty(2 * points.shape[1] + 2, np.uint64), np.empty(2 * points.shape[1] + 2)
    for i in range(len(points)):
        value = 0.0
        for a in range(_touch(points, i, terms, which, share)):
            value += coefficients[which[a]] * share[a]
        out[i] = value
