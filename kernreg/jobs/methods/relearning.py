"""Undoing what some records taught, for any method: the others are learnt again from the start."""

from dataclasses import replace

import numpy as np

from kernreg.jobs.methods.protocol import TargetModel
from kernreg.jobs.store.records import Records


def learnt_again(
    model: TargetModel, before: Records, after: Records, whole: bool
) -> tuple[TargetModel, np.ndarray]:
    """As `update`, for a model of the records `before` that is to be one of those `after`.

    Args:
        whole: Whether `before` has every job that the model has learnt. If not, the calibration
            knows more than the records do. It then moves by as much as the change moves that of a
            new model, and jobs keep the requests that they were given.
    """
    right, forecasts, requests = _from_the_start(model, after)
    given = after[f"{model.options.target}_request"]
    given[:] = requests if whole else np.where(np.isnan(given), requests, given)
    if not whole:
        old, wrong = model.calibration, _from_the_start(model, before)[0].calibration
        for name in old.dtype.names or ():
            a, b, new = old[name], wrong[name], right.calibration[name]
            if name.startswith("mean"):
                new *= a / b if a > 0 < b else 1.0
            else:
                new[:] = np.maximum(new + a - b, -np.inf if name.endswith(("level", "debt")) else 0)
    return right.reindexed(after), forecasts


def _from_the_start(
    model: TargetModel, records: Records
) -> tuple[TargetModel, np.ndarray, np.ndarray]:
    requests = np.full(len(records), np.nan)
    unasked = replace(
        records, columns=records.columns | {f"{model.options.target}_request": requests}
    )
    return *model.empty(model.options).update(unasked, np.ones(len(records), bool)), requests
