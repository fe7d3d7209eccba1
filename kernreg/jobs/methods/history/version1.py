"""A `history` model from a file of format 1, which answers as it did until it learns again."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from kernreg.common.lazy import cached_property
from kernreg.common.model_file import State
from kernreg.compute.history.layout import Weights
from kernreg.compute.history.version1 import forecast_new
from kernreg.compute.requests.calibration import CHECKED, EXCEEDED
from kernreg.jobs.methods.history.defaults import default_settings
from kernreg.jobs.methods.history.index import HistoryIndex, submissions
from kernreg.jobs.methods.history.model import HistoryModel
from kernreg.jobs.methods.history.stored import stored_numbers
from kernreg.jobs.methods.protocol import Options, stored_vector
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.store.records import Records

_WEIGHTS = (
    *("user", "group", "name", "queue", "limit", "other_limit", "cpus", "pause", "user_lag"),
    *("shape_lag", "hour", "age", "position", "same_user", "spread", "similar", "failed"),
    *("running", "running_position", "crowding", "name_crowding", "user_crowding"),
    *("length_bonus", "follow_limit", "follow_cpus"),
)
_RULES = (  # in the order of the kernel's `Rules`
    *("cap", "risk", "absolute_error", "tail_share", "tail_weight", "tail_scale", "tail_spread"),
    *("own_limit", "unfamiliar", "staleness", "own_scale", "most_scale", "rerun", "most_risk"),
)


@dataclass(frozen=True)
class Version1Model(HistoryModel):
    """`settings` has its weights, and `stored` all its settings as the file spells them."""

    stored: State = field(default_factory=dict)
    rules: tuple[float, ...] = (0.0,) * len(_RULES)

    @classmethod
    def of(cls, state: State, options: Options, index: HistoryIndex, learnt: State) -> Self:
        """From the state of a target, and those parts of it that both formats have."""
        stored, calibration = state["settings"], stored_vector(state["calibration"])
        weights = {name: _weights(stored[name]) for name in ("estimate", "request")}
        settings = default_settings(options)._replace(**weights)  # type: ignore[arg-type]
        rules = tuple(stored_numbers(stored, _RULES).values())
        return cls(options, index, calibration, settings, **learnt, stored=stored, rules=rules)

    def predict(self, jobs: NewJobs, risk: float | None = None) -> np.ndarray:
        """Another risk is no answer that it ever gave, so today's method gives that."""
        if risk is not None and risk != self.options.risk:
            return self._upgraded.predict(jobs, risk)
        new, plain = submissions(jobs.fields, self.options.target), self.settings.plain()[:2]
        arguments: Any = (
            new,
            jobs.now,
            *self.index.lists(),
            (*plain, self.rules),
            self.calibration,
        )
        return forecast_new(*arguments)

    def explain(self, job: NewJobs, risk: float | None = None) -> dict[str, Any]:
        """Only the `inputs` and `neighbours`."""
        details = replace(self._upgraded, settings=self.settings).explain(job)
        return {name: details[name] for name in ("inputs", "neighbours")}

    def update(self, records: Records, arrived: np.ndarray) -> tuple[Any, np.ndarray]:
        """As for `HistoryModel`, which the new model is."""
        return self._upgraded.update(records, arrived)

    def append(self, records: Records) -> Any:
        """Likewise."""
        return self._upgraded.append(records)

    def to_state(self) -> State:
        """As it was read."""
        return super().to_state() | {"settings": self.stored}

    @cached_property
    def _upgraded(self) -> HistoryModel:
        """Today's model, calibrated by living through the stored jobs again."""
        model, index = HistoryModel.empty(self.options), self.index.detached()
        ended, requests = np.flatnonzero(np.isfinite(index.end)), np.zeros(len(index.jobs))
        index.scan(index.by_submit, ended, model.settings, model.calibration, requests)
        model.calibration[[CHECKED, EXCEEDED]] = self.calibration[[CHECKED, EXCEEDED]]
        return replace(model, index=index, results=self.results)


def _weights(stored: State) -> Weights:
    """Format 1 used one weight where there are now two."""
    w = stored_numbers(stored, _WEIGHTS)
    return Weights(
        thinned=w.pop("spread"),
        limit_differs=w["limit"],
        cpus_differ=w["cpus"],
        same_shape_lag=w["shape_lag"],
        name_age=w["age"],
        near_limit_bonus=2 * w["length_bonus"],
        **w,
    )
