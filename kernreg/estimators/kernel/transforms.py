"""What is done to features and target before smoothing, and undone after: logs and the trend."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kernreg.common.model_file import State
from kernreg.common.units import ceil_div
from kernreg.compute.threads import run_chunks, spans
from kernreg.estimators.kernel.trend import Trend

_MAX_LOG = 700.0
_CACHED_CELLS = 1 << 17


@dataclass(frozen=True)
class Transforms:
    floors: np.ndarray  # for each feature, where its log is clamped; 0 if it is not logged
    target_floor: float = 0.0  # the same for the target
    trend: Trend | None = None

    @property
    def optimism(self) -> float:
        return self.trend.optimism if self.trend else 1.0

    def points(self, features: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """The features (n_rows, n_features) on their scales; a copy if any is logged."""
        logged = self.floors.nonzero()[0]
        if not len(logged):
            return features
        points = np.empty_like(features)

        def fill(span: tuple[int, int]) -> None:
            part = points[slice(*span)]
            part[:] = features[slice(*span)]
            part[:, logged] = np.log(np.maximum(part.take(logged, axis=1), self.floors[logged]))

        run_chunks(fill, spans(len(points), ceil_div(_CACHED_CELLS, points.shape[1])), n_jobs)
        return points

    def values(self, targets: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(targets, self.target_floor)) if self.target_floor else targets

    def residuals(self, points: np.ndarray, targets: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """The quantity that is smoothed."""
        values = self.values(targets)
        return values - self.trend(points, n_jobs) if self.trend else values

    def with_trend(
        self, points: np.ndarray, residuals: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        """The inverse of `residuals`, up to the log; they have a row for each point."""
        return (residuals.T + self.trend(points, n_jobs)).T if self.trend else residuals

    def targets(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `values`."""
        if not self.target_floor:
            return values
        return np.exp(np.minimum(np.maximum(values, -_MAX_LOG), _MAX_LOG))

    def to_state(self) -> State:
        trend = self.trend and self.trend.to_state()
        return {"floors": self.floors, "target_floor": self.target_floor, "trend": trend}

    @classmethod
    def from_state(cls, state: State, nominal: np.ndarray) -> Self:
        floors = np.asarray(state["floors"], np.float64)
        every = np.append(floors, float(state["target_floor"]))
        if floors.shape != nominal.shape or not ((every >= 0) & (every < np.inf)).all():
            raise ValueError("the log scales do not match the features")
        trend = None if state["trend"] is None else Trend.from_state(state["trend"], nominal)
        return cls(floors, float(state["target_floor"]), trend)
