"""The `kernel` method: kernel regression on what the linear model leaves.

Its rows are the errors of past jobs, as shares of their group's level. Levels and shifts stay with
the groups, so old rows remain of use. It is refitted and searched at fixed numbers of results,
which makes it the same whether jobs arrive one by one or all at once.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kernreg.common import progress
from kernreg.common.model_file import State
from kernreg.compute.productions import tables as t
from kernreg.estimators.registry import regressor_class
from kernreg.estimators.streaming.running_fit import stored_array
from kernreg.jobs.methods.productions.layout import Layout
from kernreg.jobs.methods.protocol import Options

if TYPE_CHECKING:
    from kernreg.estimators.kernel.regressor import KernelRegressor

FIRST_WINDOW, MAX_WINDOW = 8192, 2**18
_FIRST_SEARCH, _LARGE, _MAX_UNSEARCHED = 32, 2**17, 2**20
_MIN_UNFITTED, _MAX_HELD_OUT = 8, 4000
_MIN_GAIN = 0.003  # in RMSE, for which the kernel is used, or a window four times as long
_TOLERANCE = 0.01  # of the errors' range: a bound, which the estimates stay far within
_SETTLING = 512
_MAX_ERROR = 5.0  # levels; a blow-up is no curve
_CHOICES = ("bandwidth", "weights", "leave_out", "trend", "log_features")


@dataclass(frozen=True)
class KernelCorrection:
    """What to add to the factor that the linear model puts on a job's level.

    Attributes:
        blocks: The latest results, a row each: the matrix's `inputs`, then the error.
        regressor: None while it does not beat the linear model on the latest jobs.
        used: The inputs that it takes.
        window: How many rows it learns from. That grows for as long as more rows help.
    """

    layout: Layout
    options: Options
    blocks: tuple[np.ndarray, ...] = ()
    regressor: "KernelRegressor | None" = None
    used: tuple[int, ...] = ()
    window: int = FIRST_WINDOW
    results: int = 0
    next_fit: int = _FIRST_SEARCH
    next_search: int = _FIRST_SEARCH

    @property
    def inputs(self) -> list[int]:
        """The rows of a matrix of jobs that may be used: the numbers, then the labels."""
        first = self.layout.first_feature
        numbers = [first + j for j, name in enumerate(self.layout.features) if name != "events"]
        return [t.EVENTS, *numbers, *range(t.JOB_TYPE, first)]

    @property
    def until_refit(self) -> int:
        """How many more results it takes in before it changes."""
        return self.next_fit - self.results

    def of(self, matrix: np.ndarray) -> Any:
        """The correction for each job of a matrix."""
        if self.regressor is None or matrix.shape[1] == 0:
            return 0.0
        inputs = self.inputs
        with progress.listening(None):
            return self.regressor.predict(matrix[[inputs[j] for j in self.used]].T)

    def weights(self) -> dict[str, float]:
        """The weight of each column in the distance, while the kernel is in use."""
        if self.regressor is None:
            return {}
        names = [self.layout.columns[self.inputs[j]] for j in self.used]
        return dict(zip(names, self.regressor.weights_.tolist(), strict=True))

    def including(self, matrix: np.ndarray, errors: np.ndarray) -> Self:
        """With further results; an error is NaN for the first job of a group."""
        rows = np.vstack([matrix[self.inputs], np.clip(errors, -_MAX_ERROR, _MAX_ERROR)]).T
        blocks = [*self.blocks, rows[~np.isnan(errors)]]
        while len(blocks) > 1 and len(blocks[-2]) <= min(2 * len(blocks[-1]), FIRST_WINDOW):
            blocks[-2:] = [np.concatenate(blocks[-2:])]
        while sum(map(len, blocks[1:])) >= self.window:
            del blocks[0]
        kernel = replace(self, blocks=tuple(blocks), results=self.results + len(errors))
        if kernel.until_refit > 0:
            return kernel
        with progress.listening(None):
            return kernel.refitted()

    def _rows(self) -> np.ndarray:
        return np.concatenate([np.empty((0, len(self.inputs) + 1)), *self.blocks])[-self.window :]

    def refitted(self) -> Self:
        """With a regressor on the latest rows, searched anew if that is due."""
        kernel, rows = self, self._rows()
        if self.results >= self.next_search:
            if self.results <= _SETTLING:  # the first errors are those of a line that still moved
                rows = rows[len(rows) // 4 :]
            later = 4 * self.results if self.results < _LARGE else self.results + _MAX_UNSEARCHED
            kernel = replace(self._searched(rows), next_search=later)
        if kernel.regressor is None:
            return replace(kernel, blocks=(rows,), next_fit=kernel.next_search)
        regressor = kernel._fit(rows, kernel.used, _choices(kernel.regressor))
        unfitted = len(rows) if len(rows) >= _LARGE else max(len(rows) // 2, _MIN_UNFITTED)
        next_fit = min(self.results + unfitted, kernel.next_search)
        return replace(kernel, blocks=(rows,), regressor=regressor, next_fit=next_fit)

    def _searched(self, rows: np.ndarray) -> Self:
        """Search on all but the latest rows, and let those judge the kernel and its window."""
        past, latest = np.split(rows, [len(rows) - min(len(rows) // 4, _MAX_HELD_OUT)])
        names = [self.layout.columns[j] for j in self.inputs]
        varying = [j for j in range(len(names)) if _varies(past[:, j])]
        # A run's conditions single out its jobs. The search would reward that, though the next
        # job belongs to a new run, so they act through the trend alone.
        conditions = [j for j in varying if names[j] in self.layout.run_conditions]
        searched = [j for j in varying if j not in conditions]
        if len(latest) < 2 or all(self._is_label(j) for j in varying):
            return replace(self, regressor=None)
        choices: dict[str, Any] = {"bandwidth": 1.0, "weights": []}
        if searched:
            choices = _choices(self._fit(past, searched, {}))
        if conditions:
            weights = [*choices["weights"], *[0.0 if searched else 1e-9] * len(conditions)]
            choices |= {"weights": weights, "trend": True}
        used = (*searched, *conditions)
        whole, quarter = (
            self._fit(part, used, choices) for part in (past, past[-len(past) // 4 :])
        )
        error, shorter = (
            _rms(latest[:, -1] - model.predict(latest[:, used])) for model in (whole, quarter)
        )
        if error >= (1 - _MIN_GAIN) * _rms(latest[:, -1]):
            return replace(self, regressor=None)
        grows = 2 * len(rows) > self.window and error < (1 - _MIN_GAIN) * shorter
        window = min(4 * self.window, MAX_WINDOW) if grows else self.window
        return replace(self, regressor=whole, used=used, window=window)

    def _is_label(self, j: int) -> bool:
        return t.JOB_TYPE <= self.inputs[j] < self.layout.first_feature

    def _fit(self, rows: np.ndarray, used: Any, choices: dict[str, Any]) -> "KernelRegressor":
        from kernreg.estimators.kernel.regressor import KernelRegressor

        if isinstance(logs := choices.get("log_features"), list):
            # A column may have gone empty since the search.
            choices = choices | {"log_features": [j for j in logs if (rows[:, used[j]] > 0).any()]}
        model = KernelRegressor(
            nominal=[i for i, j in enumerate(used) if self._is_label(j)],
            log_target=False,
            calibrate=False,
            tol=_TOLERANCE,
            random_state=self.options.random_state,
            n_jobs=self.options.n_jobs,
            **choices,
        )
        return model.fit(rows[:, used], rows[:, -1])

    def to_state(self) -> State:
        """What a model file holds of it."""
        return {
            "rows": self._rows(),
            "regressor": None if self.regressor is None else self.regressor.to_state(),
            "used": list(self.used),
            "window": self.window,
            "results": self.results,
            "next_fit": self.next_fit,
            "next_search": self.next_search,
        }

    @classmethod
    def from_state(cls, state: State, layout: Layout, options: Options) -> Self:
        """The inverse of `to_state`."""
        width, regressor = len(cls(layout, options).inputs), None
        rows = stored_array(state, "rows", (len(state["rows"]), width + 1))
        used = tuple(map(int, state["used"]))
        window, results, next_fit, next_search = (
            int(state[key]) for key in ("window", "results", "next_fit", "next_search")
        )
        if state["regressor"] is not None:
            regressor = regressor_class("kernel").from_state(state["regressor"])
        in_order = 0 <= results < next_fit <= next_search < 2**53 and 0 < window <= MAX_WINDOW
        if not (in_order and set(used) <= set(range(width))):
            raise ValueError("the kernel's columns or counts are out of range")
        return cls(
            layout, options, (rows,), regressor, used, window, results, next_fit, next_search
        )


def _choices(model: "KernelRegressor") -> dict[str, Any]:
    return {name: getattr(model, f"{name}_") for name in _CHOICES}


def _varies(values: np.ndarray) -> bool:
    return bool(np.fmin.reduce(values, initial=np.inf) < np.fmax.reduce(values, initial=-np.inf))


def _rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))
