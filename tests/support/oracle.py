"""Kernel regression as the formulas read: slow, and sharing no code with the package.

Coefficients are worked out in 60 digits, so that nearly equal ones do not cancel.
"""

import math
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext

KERNELS = ("exponential_quadratic", "hyperbola_quadratic", "uniform", "linear_fraction")
PRECISE = Context(prec=60, Emin=MIN_EMIN, Emax=MAX_EMAX)
TIE = Decimal("1e-12")


def ranges_of(X):
    present = [[x for x in column if x == x] for column in zip(*X, strict=True)]
    return [max(column) - min(column) if column else 0.0 for column in present]


def distance(a, b, ranges, weights, nominal):
    total = 0.0
    for p, (x, q) in enumerate(zip(a, b, strict=True)):
        if x != x or q != q:
            d = 0.0 if x != x and q != q else 1.0
        elif p in nominal:
            d = float(x != q)
        else:
            d = abs(x - q) / ranges[p] if ranges[p] else 0.0
        total += weights[p] * d * d
    return math.sqrt(total)


def kernel_values(distances, kernel, h):
    """K as written, and K after the edge rules."""
    distances, h = [Decimal(d) for d in distances], Decimal(h)
    nearest = [Decimal(d <= min(distances) * (1 + TIE)) for d in distances]
    if kernel == "exponential_quadratic":
        values = [(-((d / h) ** 2)).exp() for d in distances]
    elif kernel == "hyperbola_quadratic":
        values = nearest if min(distances) == 0 else [(h / d) ** 2 for d in distances]
    elif kernel == "uniform":
        values = [Decimal(d <= h * (1 + TIE)) for d in distances]
    else:
        values = [1 / (1 + d / h) for d in distances]
    return values, values if any(values) else nearest


def coefficients(X, query, h, kernel, weights=None, nominal=(), ranges=None, counts=None):
    """Each row's b, which includes its sample weight in `counts`, and Σ K."""
    weights = [1.0] * len(query) if weights is None else weights
    ranges = ranges or ranges_of(X)
    counts = [Decimal(1)] * len(X) if counts is None else [Decimal(float(c)) for c in counts]
    with localcontext(PRECISE):
        distances = [distance(row, query, ranges, weights, nominal) for row in X]
        plain, ruled = (
            [value * count for value, count in zip(values, counts, strict=True)]
            for values in kernel_values(distances, kernel, h)
        )
        whole = sum(ruled)
        return [value / whole for value in ruled], sum(plain)


def estimate(X, y, query, h, kernel, weights=None, nominal=(), ranges=None, counts=None):
    b, _ = coefficients(X, query, h, kernel, weights, nominal, ranges, counts)
    return float(sum(b_j * Decimal(float(y_j)) for b_j, y_j in zip(b, y, strict=True)))


def scores(X, y, h, kernel, weights=None, nominal=(), leave_out="row", counts=None):
    """PRESS, PRESS* and STEPSS, by really deleting each row (a weight of 1) and predicting it."""
    ranges, keys = ranges_of(X), [repr([float(x) + 0.0 for x in row]) for row in X]
    counts = [Decimal(1)] * len(X) if counts is None else [Decimal(float(c)) for c in counts]
    with localcontext(PRECISE):
        press, freedom, pairs = Decimal(0), Decimal(0), []  # how many pairs have which coefficient
        for i, count in enumerate(counts):
            left = {j: c - (j == i) for j, c in enumerate(counts)}
            gone = keys[i] if leave_out == "duplicates" else None
            left = {j: c for j, c in left.items() if c > 0 and keys[j] != gone}
            others = [X[j] for j in left]
            b, S = coefficients(others, X[i], h, kernel, weights, nominal, ranges, left.values())
            guess = sum(b_j * Decimal(float(y[j])) for b_j, j in zip(b, left, strict=True))
            press += count * (Decimal(float(y[i])) - guess) ** 2
            freedom += count * S / (1 + S)
            pairs += [(count * c, b_j / c) for b_j, c in zip(b, left.values(), strict=True)]
        number = sum(many for many, _ in pairs)
        mean = sum(many * b_ij for many, b_ij in pairs) / number
        s = (sum(many * (b_ij - mean) ** 2 for many, b_ij in pairs) / number).sqrt()
        return {
            "press": float(press),
            "press_star": float(press / freedom) if freedom else math.inf,
            "stepss": float(press / (sum(counts) * s)) if s > 1e-50 else math.inf,
        }
