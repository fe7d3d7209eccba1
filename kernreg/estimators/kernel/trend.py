"""The trend that is taken out before smoothing, so that estimates keep rising at an edge.

It is linear in each numeric feature, bent at quantiles only as far as the rows bear that out, plus
an offset for each category.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from kernreg.common.lazy import cached_property
from kernreg.common.model_file import State
from kernreg.common.units import ceil_div
from kernreg.compute.jit import read_only
from kernreg.compute.kernel.additive import Terms, evaluate, normal_equations
from kernreg.compute.kernel.rows import Rows, column_ranges
from kernreg.compute.kernel.solve import eliminate
from kernreg.compute.threads import run_chunks, spans

_MAX_KNOTS, _MAX_CATEGORIES = 300, 400  # in all; the solve is cubic in their number
_CHUNK = 1 << 13
_SAMPLE = 20_000
_ROWS_PER_TERM = 1500  # more would lower the squared error by less than 0.1%
# Penalties on bends and on the size of terms, in rows' worth of evidence; straightest first.
_PENALTIES = ((1e7, 1e-7), (1e7, 0.3), (30.0, 0.1), (1.0, 0.1), (0.02, 0.01))

Jumps = dict[int, tuple[float, float]]  # by column: the two neighbouring values that a jump parts


@dataclass(frozen=True)
class Trend:
    terms: Terms
    coefficients: np.ndarray
    optimism: float  # how much larger errors are on new rows than on those that it was fitted to
    columns: np.ndarray | None = None  # the features that it uses, if not all

    def __call__(self, points: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        points, out = read_only(points), np.empty(len(points))

        def fill(span: tuple[int, int]) -> None:
            part = points[slice(*span)]
            used = part if self.columns is None else read_only(part[:, self.columns])
            evaluate(used, *self._fixed, out[slice(*span)])

        run_chunks(fill, spans(len(points), _CHUNK), n_jobs)
        return out

    @cached_property
    def _fixed(self) -> tuple[Terms, np.ndarray]:
        return Terms(*(read_only(a, a.dtype) for a in self.terms)), read_only(self.coefficients)

    def __getstate__(self) -> State:
        return {name: value for name, value in vars(self).items() if name != "_fixed"}

    def to_state(self) -> State:
        return self.terms._asdict() | {k: v for k, v in self.__getstate__().items() if k != "terms"}

    @classmethod
    def from_state(cls, state: State, nominal: np.ndarray) -> Self:
        if (columns := state["columns"]) is not None:
            columns = np.asarray(columns, np.int64)
            if columns.ndim != 1 or not np.isin(columns, np.arange(len(nominal))).all():
                raise ValueError("the trend does not match the features")
            nominal = nominal[columns]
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
            columns,
        )


class TrendFitter:
    """Penalised least squares on distinct rows; the terms are chosen once for several targets."""

    def __init__(
        self, rows: Rows, nominal: np.ndarray, n_jobs: int | None = None, jumps: Jumps | None = None
    ) -> None:
        self._rows, self._n_jobs, self._jumps = rows, n_jobs, jumps or {}
        self._terms = Terms(
            *(read_only(a, a.dtype) for a in _choose_terms(rows, nominal, self._jumps, n_jobs))
        )
        self._systems: list[_System] = []
        self._step = ceil_div(len(rows.heads), _ROWS_PER_TERM * max(self._terms.starts[-1], 128))
        self._heads, counts = rows.heads[:: self._step].copy(), rows.counts[:: self._step]
        # A row that is repeated more than others is surer, but remains one point of the design.
        usual = counts.mean()
        self._weights = 2 * counts / (counts + usual) * max(2 * usual / (usual + 1), 1)

    def fit(self, values: np.ndarray) -> tuple[Trend, float, float]:
        """The trend, the logarithm of its expected squared error, and that of a constant."""
        values = values[:: self._step]
        n, middle = len(values), float(values.mean())
        unit = float(np.abs(values - middle).max()) or 1.0
        gram = self._gram((values - middle) / unit)
        inner, right, whole = gram[:-1, :-1], gram[:-1, -1], gram[-1, -1]
        if not self._systems:  # they depend on the rows alone
            bends = _bends(self._terms, self._jumps)
            self._systems = [_System(inner, bends, *penalties) for penalties in _PENALTIES]

        def expected_error(squares: float, freedom: float) -> float:
            # Generalised cross-validation; counting each term twice errs on the straight side.
            left = 1 - 2 * (freedom - 1) / n
            error = max(squares, 1e-13 * whole, 1e-300) / n
            return math.log(error / left**2) + 2 * math.log(unit) if left > 0.1 else math.inf

        fits = []
        for system in self._systems:
            solution = system.solve(right)
            squares = whole + (solution * (_times(inner, solution) - 2 * right)).sum()
            fits.append((expected_error(squares, system.freedom), solution, system.freedom))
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
            heads, weights = self._heads[part], self._weights[part]
            return normal_equations(self._rows.points, heads, weights, values[part], self._terms)

        upper = np.sum(run_chunks(sum_up, spans(len(values), _CHUNK), self._n_jobs), axis=0)
        return upper + np.triu(upper, 1).T


def _choose_terms(rows: Rows, nominal: np.ndarray, jumps: Jumps, n_jobs: int | None) -> Terms:
    n = len(rows.heads)
    sample = rows.points[rows.heads[:: ceil_div(n, _SAMPLE)]]
    pieces = max(1, min(round(n**0.27), 24, _MAX_KNOTS // max(1, int((~nominal).sum()))))
    ranges = column_ranges(rows.points, n_jobs)[:2]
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
                own_knots[[0, -1]] = ranges[:, p]
            own_knots = np.sort(np.append(own_knots, jumps.get(p, ())))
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


def _bends(terms: Terms, jumps: Jumps) -> tuple[np.ndarray, np.ndarray]:
    """How far each inner knot lies off its neighbours' line: terms and factors, both (k, 3)."""
    starts, numeric = terms.starts, np.flatnonzero(~terms.nominal).tolist()
    inner = [
        knot
        for p in numeric
        for knot in range(starts[p] + 1, starts[p + 1] - 2)
        if terms.knots[knot] not in jumps.get(p, ())
    ]
    which = np.array(inner, np.int64)[:, None] + np.arange(-1, 2)
    left, middle, right = terms.knots[which].T
    along = (middle - left) / (right - left)
    return which, 2 * np.column_stack([along - 1, np.ones(len(along)), -along])


class _System:
    """The normal equations under one pair of penalties, and the fit's degrees of freedom."""

    def __init__(
        self, inner: np.ndarray, bends: tuple[np.ndarray, np.ndarray], bend: float, size: float
    ) -> None:
        (which, factors), sizes = bends, size * (np.arange(len(inner)) > 0)
        self._matrix = inner + np.diag(sizes)
        pairs = which[:, :, None], which[:, None, :]
        np.add.at(self._matrix, pairs, bend * factors[:, :, None] * factors[:, None, :])
        self._order = order = np.argsort(np.count_nonzero(inner, axis=1), kind="stable")
        self._lower, self._pivots = self._matrix[order].take(order, axis=1), np.empty(len(order))
        eliminate(self._lower, self._pivots, np.empty(len(order)))
        bent = np.einsum("ikj,kj->ik", self._lower[:, order.argsort()[which]], factors)
        penalties = _times(self._lower**2, sizes[order]) + bend * np.einsum("ik,ik->i", bent, bent)
        self.freedom = max(len(order) - float((penalties / self._pivots).sum()), 1.0)

    def solve(self, right: np.ndarray) -> np.ndarray:
        solution = np.zeros(len(right))
        for _ in range(2):  # the second round takes out the rounding of the first
            rest = (right - _times(self._matrix, solution))[self._order]
            solution[self._order] += _times(self._lower.T, _times(self._lower, rest) / self._pivots)
        return solution


def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Not `@`: the search would magnify the rounding by which BLAS's thread counts differ."""
    return np.einsum("ij,j->i", matrix, vector)
