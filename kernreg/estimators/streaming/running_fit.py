"""The numerical core of the streaming estimators, free of scikit-learn."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.model_file import State
from kernreg.common.validation import is_number
from kernreg.compute.jit import read_only
from kernreg.compute.streaming import least_squares, moments
from kernreg.compute.streaming.moments import COMOMENT, MEAN, ORIGIN, WEIGHT

# The share of the largest |θ| that makes the same choices as both of the paper's tables.
DEFAULT_THRESHOLD = 0.2


class LinearFit(NamedTuple):
    """θ is on z-scored features; `model` is what the kernels predict with."""

    model: np.ndarray
    full_theta: np.ndarray
    theta: np.ndarray
    selected: np.ndarray
    coef: np.ndarray
    intercept: float


@dataclass(frozen=True)
class RunningFit:
    """The moments of all rows so far. Every update returns a new one, so none can fail halfway."""

    moments: np.ndarray
    rows: int = 0
    span: float = 0.0  # the sum of their sample weights, by which earlier rows have aged

    @classmethod
    def empty(cls, n_features: int) -> Self:
        return cls(moments.empty_moments(n_features))

    @property
    def n_features(self) -> int:
        return int(self.moments.shape[1]) - 1

    @property
    def weight(self) -> float:
        return float(self.moments[WEIGHT, -1, -1])

    @property
    def means(self) -> np.ndarray:
        """Of each feature (NaN if never present), and last of the target."""
        return np.asarray(self.moments[ORIGIN, 0] + self.moments[MEAN].diagonal())

    @property
    def stds(self) -> np.ndarray:
        return np.asarray(np.sqrt(self.moments[COMOMENT].diagonal() / self.weight))

    @property
    def mean_count(self) -> float:
        """The mean sample weight."""
        return self.span / self.rows

    def updated(
        self, X: np.ndarray, y: np.ndarray, decay: float = 1.0, counts: np.ndarray | None = None
    ) -> Self:
        if counts is not None:
            state = _weighted_moments(np.column_stack([X, y]), aged(len(y), counts, decay)[1])
            return self.merged(type(self)(state, len(y), float(counts.sum())), decay)
        state = self.moments.copy()
        moments.add_rows(state, read_only(X), read_only(y), decay)
        return type(self)(check_finite(state), self.rows + len(y), self.span + len(y))

    def merged(self, later: Self, decay: float = 1.0) -> Self:
        state = self.moments.copy()
        state[[WEIGHT, COMOMENT]] *= decay**later.span
        moments.merge(state, check_finite(later.moments.copy()))
        return type(self)(check_finite(state), self.rows + later.rows, self.span + later.span)

    def reordered(self, columns: list[int]) -> Self:
        """With these columns in this order; the last stays the target."""
        state = np.ascontiguousarray(self.moments[:, columns][:, :, columns])
        state[ORIGIN] = 0
        state[ORIGIN, 0] = self.moments[ORIGIN, 0, columns]
        return type(self)(state, self.rows, self.span)

    def linear(self, threshold: float) -> LinearFit:
        p = self.n_features
        model = np.zeros((3, p))
        least_squares.fit_model(self.moments.copy(), threshold, model, least_squares.workspace(p))
        coef = model[least_squares.SLOPE].copy()
        size = np.abs(model[least_squares.FULL_THETA])
        return LinearFit(
            model,
            full_theta=model[least_squares.FULL_THETA] / np.sqrt(self.weight),
            theta=model[least_squares.THETA] / np.sqrt(self.weight),
            selected=size >= threshold * size.max(initial=0),
            coef=coef,
            intercept=float(self.means[-1] - np.nansum(coef * self.means[:-1])),
        )

    def predict(self, model: np.ndarray, X: np.ndarray) -> np.ndarray:
        return least_squares.predict_rows(self.moments.copy(), model.copy(), read_only(X))

    def to_state(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State, n_features: int) -> Self:
        shape = (4, n_features + 1, n_features + 1)
        counts = int(state["rows"]), float(state["span"])
        fit = cls(check_finite(stored_array(state, "moments", shape)), *counts)
        if not (
            fit.rows > 0 and 0 < fit.span < np.inf and fit.weight > 0 and np.isfinite(fit.means[-1])
        ):
            raise ValueError("the moments hold no rows")
        return fit


def aged(n: int, counts: np.ndarray | None, decay: float) -> tuple[np.ndarray, np.ndarray]:
    """For `n` rows with these sample weights: how much came after each, and its weight now."""
    if counts is None:
        ages = np.arange(n - 1.0, -1, -1)
        return ages, np.ones(n) if decay == 1 else decay**ages
    ages = np.append(np.cumsum(counts[:0:-1])[::-1], 0.0)
    copies = counts if decay == 1 else (1 - decay**counts) / (1 - decay)
    return ages, copies * decay**ages


def _weighted_moments(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The state, as in `moments`, of these rows (n_rows, n_features + 1) alone."""
    state, present = moments.empty_moments(values.shape[1] - 1), ~np.isnan(values)
    # About a heavy row, which lies near the mean, so that the co-moments do not cancel.
    heaviest = np.where(present, weights[:, None], -1).argmax(axis=0)
    state[ORIGIN, 0] = values[heaviest, range(len(heaviest))]
    values = np.where(present, values - state[ORIGIN, 0], 0)
    with np.errstate(all="ignore"):  # an overflow is refused
        state[WEIGHT] = np.einsum("r,ri,rj->ij", weights, present, present)
        sums = np.einsum("r,ri,rj->ij", weights, values, present)
        state[MEAN] = np.where(state[WEIGHT] > 0, sums / state[WEIGHT], 0)
        state[COMOMENT] = np.einsum("r,ri,rj->ij", weights, values, values) - sums * state[MEAN].T
    return state


def check_finite(state: np.ndarray) -> np.ndarray:
    if not np.isfinite(state[:ORIGIN]).all() or np.isinf(state[ORIGIN]).any():
        raise InputError("the values are too large: their squares overflow; use a larger unit")
    return state


def stored_array(state: State, name: str, shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
    """A copy of an array from a model file, whose shape the kernels can trust."""
    array = np.array(state[name], dtype=dtype, order="C")
    if array.shape != shape:
        raise ValueError(f"{name} has the shape {array.shape}, not {shape}")
    return array


def decay_of(half_life: float | None) -> float:
    """The factor by which each new row multiplies the weight of all before it."""
    if half_life is None:
        return 1.0
    if not is_number(half_life) or not half_life > 0:
        raise InputError(f"half_life must be a positive number of rows or None, not {half_life!r}")
    return float(0.5 ** (1 / half_life))
