"""What every method offers for one target, and what it is told."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from kernreg.common.model_file import State
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.resources import RESOURCES, Resource
from kernreg.jobs.store.records import Records

BASES = ("none", "similar", "own")  # by the kernels' code for them


class ColumnRoles(NamedTuple):
    """A method, and what it makes of the columns. They are chosen from the first jobs, and stay.

    Attributes:
        groups: The nominal columns that make jobs alike, tightest first.
        features: The columns to predict from, beyond those that the method always reads.
        extra_columns: Those outside the schema, which the records keep for it.
    """

    method: str
    groups: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    extra_columns: tuple[str, ...] = ()


class Options(NamedTuple):
    """A predictor's arguments, as they apply to one target.

    Attributes:
        work_risk: The share of core-hours that may lie in killed jobs; 1 counts jobs only.
        features, groups: Those that the user named. `roles` has all that are to be used.
        every, node_columns, drift: As for `replay`.
        forecasts: Whether the caller reads the forecasts that `update` returns.
    """

    target: str
    risk: float
    cap: bool = False
    random_state: int | None = 0
    n_jobs: int | None = None
    work_risk: float = 1.0
    features: tuple[str, ...] | None = None
    groups: tuple[str, ...] | None = None
    every: int = 1
    node_columns: bool = False
    drift: bool = True
    forecasts: bool = False
    roles: ColumnRoles = ColumnRoles("history")

    @property
    def method(self) -> str:
        return self.roles.method

    @property
    def resource(self) -> Resource:
        return RESOURCES[self.target]


class TargetModel(Protocol):
    """The model of one target. Learning gives a new one, so one that is in use never changes.

    Forecasts are float64 arrays of shape (jobs, FORECAST_COLUMNS), in seconds, bytes or HS06
    seconds.
    """

    @property
    def options(self) -> Options: ...

    @property
    def calibration(self) -> np.ndarray: ...

    @classmethod
    def empty(cls, options: Options) -> Self:
        """A model that has seen no job."""

    def update(self, records: Records, arrived: np.ndarray) -> tuple[Self, np.ndarray]:
        """Learn from the records that the mask `arrived` marks as new, in time order.

        Returns:
            The new model, and for each arrived record its forecast as of its submission.
        """

    def append(self, records: Records) -> Self:
        """Learn from the last record, at a cost that does not depend on how many there are."""

    def predict(self, jobs: NewJobs, risk: float | None = None) -> np.ndarray:
        """Forecasts for new jobs, at the model's risk unless another is given."""

    def explain(self, job: NewJobs, risk: float | None = None) -> dict[str, Any]:
        """One job's `group` or `neighbours`, the columns that are its `inputs`, and any `rules`."""

    def reindexed(self, records: Records) -> Self:
        """The same model on records from which old ones have been dropped."""

    def weights(self, records: Records) -> dict[str, float]:
        """How much each column counts."""

    def to_state(self) -> State: ...

    @classmethod
    def from_state(cls, state: State, options: Options, records: Records) -> Self: ...
