"""What an ordinary user is answered from: nothing that another user's jobs have taught."""

import time
from functools import lru_cache

from kernreg.common.errors import collected_warnings
from kernreg.common.units import MINUTE
from kernreg.jobs.predictor import JobPredictor

_ARGUMENTS = ("targets", "risk", "memory_risk", "features", "groups", "work_risk")


def own_model(predictor: JobPredictor, user: str) -> JobPredictor:
    """A model of the jobs of this user and of nobody, at most a minute old."""
    return _own_model(predictor, user, time.monotonic() // MINUTE)


@lru_cache(maxsize=16)
def _own_model(predictor: JobPredictor, user: str, _minute: float) -> JobPredictor:
    records = predictor.records()
    shared = records["user"].isna() | (records["user"] == user)
    if shared.all():
        return predictor
    arguments = {name: getattr(predictor, name) for name in _ARGUMENTS}
    own = JobPredictor(predictor.method_ or "auto", **arguments, policy=predictor.policy_, n_jobs=1)
    with collected_warnings():
        return own.observe(records[shared]) if shared.any() else own
