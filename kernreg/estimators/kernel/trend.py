"""The trend that is taken out before smoothing, so that estimates keep rising at an edge.

It is linear in each numeric feature, bent at quantiles only as far as the rows bear that out, plus
an offset for each category.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from kernreg.common.model_file import State
from kernreg.common.units import ceil_div
from kernreg.compute.jit import read_only
from kernreg.compute.kernel.additive import Terms, evaluate, normal_equations
from kernreg.compute.kernel.inverse import inverted
from kernreg.compute.kernel.rows import Rows
from kernreg.compute.threads import run_chunks, spans

_MAX_KNOTS, _MAX_CATEGORIES = 300, 400  # in all; the solve is cubic in their number
_CHUNK = 1 << 17
_SAMPLE = 20_000
# Penalties on bends and on the size of terms, in rows' worth of evidence; straightest first.
_PENALTIES = ((1e7, 1e-7), (1e7, 0.3), (30.0, 0.1), (1.0, 0.1), (0.02, 0.01))


@dataclass(frozen=True)
class Trend:
    terms: Terms
    coefficients: np.ndarray
    optimism: float  # how much larger errors are on new rows than on those that it was fitted to

    def __call__(self, points: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        points, out = read_only(points), np.empty(len(points))
        fixed = Terms(*(read_only(a, a.dtype) for a in self.terms)), read_only(self.coefficients)
        run_chunks(
            lambda span: evaluate(points[slice(*span)], *fixed, out[slice(*span)]),
            spans(len(points), _CHUNK),
            n_jobs,
        )
        return out

    def to_state(self) -> State:
        return {
            "starts": self.terms.starts,
            "knots": self.terms.knots,
            "place_starts": self.terms.place_starts,
            "places": self.terms.places,
            "nominal": self.terms.nominal,
            "coefficients": self.coefficients,
            "optimism": self.optimism,
        }

    @classmethod
    def from_state(cls, state: State, nominal: np.ndarray) -> Self:
        starts, place_starts, places = (
            np.asarray(state[name], np.int64) for name in ("starts", "place_starts", "places")
        )
        knots, coefficients = (np.asarray(state[n], np.float64) for n in ("knots", "coefficients"))
        if not (
            starts.shape == place_starts.shape == (len(nominal) + 1,)
            and (starts[0], place_starts[0]) == (1, 0)
            and (np.diff(starts) > 0).all()
            and (np.diff(place_starts) >= 0).all()
            and knots.shape == coefficients[: starts[-1]].shape == (starts[-1],)
            and coefficients.ndim == 1
            and places.shape == (place_starts[-1],)
            and (places < len(coefficients)).all()
            and np.isfinite(knots).all()
            and (np.abs(coefficients) < 1e305).all()
            and all(
                (np.diff(knots[starts[p] : starts[p + 1] - 1]) > 0).all()
                for p in np.flatnonzero(~nominal)
            )
        ):
            raise ValueError("the trend does not match the features")
        return cls(
            Terms(starts, knots, place_starts, places, nominal),
            coefficients,
            float(state["optimism"]),
        )


class TrendFitter:
    """Penalised least squares on distinct rows; the terms are chosen once for several targets."""

    def __init__(self, rows: Rows, nominal: np.ndarray, n_jobs: int | None = None) -> None:
        self._rows, self._n_jobs = rows, n_jobs
        self._terms = Terms(*(read_only(a, a.dtype) for a in _choose_terms(rows, nominal)))
        self._bends = _bend_penalty(self._terms)
        # A repeated row is surer than a single one, but remains one point of the design.
        self._weights = 2 * rows.counts / (rows.counts + 1)

    def fit(self, values: np.ndarray) -> tuple[Trend, float, float]:
        """The trend, the logarithm of its expected squared error, and that of a constant."""
        n, middle = len(values), float(values.mean())
        unit = float(np.abs(values - middle).max()) or 1.0
        gram = self._gram((values - middle) / unit)
        inner, right, whole = gram[:-1, :-1], gram[:-1, -1], gram[-1, -1]
        sizes = np.diag(np.arange(len(right)) > 0)

        def expected_error(squares: float, freedom: float) -> float:
            # Generalised cross-validation; counting each term twice errs on the straight side.
            left = 1 - 2 * (freedom - 1) / n
            error = max(squares, 1e-13 * whole, 1e-300) / n
            return math.log(error / left**2) + 2 * math.log(unit) if left > 0.1 else math.inf

        fits = []
        for bend, size in _PENALTIES:
            penalised = inner + bend * self._bends + size * sizes
            inverse = inverted(penalised)
            solution = _times(inverse, right)
            solution += _times(inverse, right - _times(penalised, solution))
            squares = whole + (solution * (_times(inner, solution) - 2 * right)).sum()
            freedom = float((inverse * inner).sum())
            fits.append((expected_error(squares, freedom), solution, freedom))
        error, solution, freedom = min(fits, key=lambda fit: fit[0])
        coefficients = solution * unit
        coefficients[0] += middle
        constant = expected_error(whole - right[0] ** 2 / inner[0, 0], 1)
        optimism = 1 / max(1 - (freedom - 1) / n, 0.2)
        return Trend(self._terms, coefficients, optimism), error, constant

    def with_rare_categories(self, trend: Trend, values: np.ndarray) -> Trend:
        """Give offsets to the categories that the solve had no room for: shrunken mean errors."""
        rows = self._rows
        for p in np.flatnonzero(trend.terms.nominal):
            terms = trend.terms
            first, last = terms.place_starts[p : p + 2]
            if last - first <= _MAX_CATEGORIES // terms.nominal.sum():
                continue
            codes = np.nan_to_num(rows.points[rows.heads, p], nan=last - first).astype(np.int64)
            errors = values - trend(rows.points, self._n_jobs)[rows.heads]
            counts, sums = (
                np.bincount(codes, w, last - first)[: last - first] for w in (None, errors)
            )
            rare = np.flatnonzero((terms.places[first:last] < 0) & (counts >= 4))
            if not len(rare):
                continue
            counts, means = counts[rare], sums[rare] / counts[rare]
            squares = np.bincount(codes, errors**2)[rare] - counts * means**2
            noise = max(squares.sum(), 0) / (counts - 1).sum() / counts
            signal = max(float((means**2 - noise).mean()), 1e-300)
            places = terms.places.copy()
            places[first + rare] = len(trend.coefficients) + np.arange(len(rare))
            offsets = means * signal / (signal + noise)
            freedom = float((signal / (signal + noise)).sum())
            trend = Trend(
                terms._replace(places=places),
                np.append(trend.coefficients, offsets),
                trend.optimism / (1 - freedom / len(values)),
            )
        return trend

    def _gram(self, values: np.ndarray) -> np.ndarray:
        def sum_up(span: tuple[int, int]) -> np.ndarray:
            part = slice(*span)
            heads, weights = self._rows.heads[part], self._weights[part]
            return normal_equations(self._rows.points, heads, weights, values[part], self._terms)

        upper = np.sum(run_chunks(sum_up, spans(len(values), _CHUNK), self._n_jobs), axis=0)
        return upper + np.triu(upper, 1).T


def _choose_terms(rows: Rows, nominal: np.ndarray) -> Terms:
    n = len(rows.heads)
    sample = rows.points[rows.heads[:: ceil_div(n, _SAMPLE)]]
    pieces = max(1, min(round(n**0.27), 24, _MAX_KNOTS // max(1, int((~nominal).sum()))))
    most = _MAX_CATEGORIES // max(1, int(nominal.sum()))
    starts, place_starts, knots, places = [1], [0], [np.zeros(1)], [np.empty(0, np.int64)]
    for p, column in enumerate(sample.T):
        present = np.sort(column[~np.isnan(column)])
        own_places = places[0]
        if nominal[p]:
            counts = np.bincount(present.astype(np.int64))
            common = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts > 1))]
            own_places = np.full(len(counts), -1)
            own_places[common] = starts[-1] + np.arange(len(common))
            own_knots = np.zeros(len(common))
        elif len(present):
            own_knots = present[np.linspace(0, len(present) - 1, pieces + 1).round().astype(int)]
            if len(sample) < n:
                whole_column = rows.points[:, p]
                own_knots[[0, -1]] = np.fmin.reduce(whole_column), np.fmax.reduce(whole_column)
            apart = np.diff(own_knots, prepend=-np.inf) > 1e-9 * (own_knots[-1] - own_knots[0])
            own_knots = own_knots[apart]
        else:
            own_knots = present
        knots += [own_knots, knots[0]]
        places.append(own_places)
        starts.append(starts[-1] + len(own_knots) + 1)
        place_starts.append(place_starts[-1] + len(own_places))
    arrays = np.concatenate(knots), np.array(place_starts), np.concatenate(places)
    return Terms(np.array(starts), *arrays, nominal)


def _bend_penalty(terms: Terms) -> np.ndarray:
    """The quadratic form that adds up how far each inner knot lies off its neighbours' line."""
    bends = np.zeros((terms.starts[-1], terms.starts[-1]))
    for p in np.flatnonzero(~terms.nominal):
        knot = np.arange(terms.starts[p] + 1, terms.starts[p + 1] - 2)
        left, middle, right = (terms.knots[knot + step] for step in (-1, 0, 1))
        along = (middle - left) / (right - left)
        bends[knot, knot - 1], bends[knot, knot], bends[knot, knot + 1] = along - 1, 1, -along
    bent = bends[bends.any(axis=1)]
    return 4 * np.einsum("ki,kj->ij", bent, bent)


def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Not `@`: the search would magnify the rounding by which BLAS's thread counts differ."""
    return np.einsum("ij,j->i", matrix, vector)
