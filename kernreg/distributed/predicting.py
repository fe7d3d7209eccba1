"""Prediction maps over partitions, with one copy of the model on each worker."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed
from distributed import Client, Future

from kernreg.compute.threads import one_thread
from kernreg.distributed.cluster import running_on
from kernreg.distributed.fitting import check_regressor
from kernreg.distributed.messages import rows_counted_from
from kernreg.distributed.partitions import File, Part, as_source, name_of, narrowed, partition
from kernreg.distributed.survey import Survey, survey
from kernreg.distributed.tasks import in_order, task, unpack, upload
from kernreg.formats.model_columns import Columns

_NAME = "estimate"


def predict(model: Any, data: Any, *, client: Client | None = None) -> "dd.Series":
    """The estimates as a lazy Dask series, in the order of the rows.

    It has the index of a frame, or counts the rows of a file. See `fit` for the arguments.
    """
    columns, source = Columns.of(check_regressor(model, fitted=True)), as_source(data)
    meta = pd.Series([], dtype=float, name=_NAME)
    source = narrowed(source, columns.inputs or None, **columns.kinds())
    with running_on(client) as client:
        if isinstance(source, dd.DataFrame):
            estimate = partial(_of_frame, columns, name_of(source))
            sent = dask.delayed(_sent(client, model))
            return source.map_partitions(estimate, sent, meta=(_NAME, float))
        seen = survey(client, partition(client, source), lambda _: None)
        tasks = _tasks(client, model, seen, partial(_as_series, isinstance(source, File)), {})
    if not isinstance(source, File):
        meta.index = source.index[:0]
    return dd.from_delayed(tasks, meta=meta, verify_meta=False)


def estimated_parts(
    client: Client, model: Any, file: File, machine: dict[str, Any]
) -> tuple[int, Iterator[tuple[pd.DataFrame, Any]]]:
    """The number of rows, and in order each partition as the file has it, with its estimates.

    `machine` holds columns that have one value for all rows.
    """
    file = replace(file.asking(**Columns.of(model).kinds()), with_original=True)
    seen = survey(client, partition(client, file), lambda _: None)
    objects = [name for name, dtype in seen.outline.dtypes.items() if dtype == np.dtype(object)]
    blanks = {name: pd.ArrowDtype(pa.array(seen.outline[name]).type) for name in objects}
    tasks = _tasks(client, model, seen, partial(_beside_original, blanks), machine)
    filled = [task for task, rows in zip(tasks, seen.sizes, strict=True) if rows]
    return sum(seen.sizes), in_order(client, filled or tasks[:1])


def _sent(client: Client, model: Any) -> Future:
    """Dask hands each worker one copy, which builds its index on first use and keeps it."""
    return client.compute(task(unpack, upload(client, model), name="model"))


def _tasks(
    client: Client, model: Any, seen: Survey, finish: Any, machine: dict[str, Any]
) -> list[Delayed]:
    """For each partition, finish(the rows above it, the part, its estimates)."""
    columns, source = Columns.of(model), seen.partitions.name

    def estimate(above: int, part: Part, model: Any) -> Any:
        with rows_counted_from(above):
            estimates = _of_frame(columns, source, part.table.assign(**machine), model)
        return finish(above, part, estimates)

    above = list(accumulate(seen.sizes, initial=0))
    return seen.partitions.map(estimate, _sent(client, model), name="predict", each=above)


def _of_frame(columns: Columns, source: str, frame: pd.DataFrame, model: Any) -> "pd.Series[Any]":
    with one_thread():
        return pd.Series(model.predict(columns.select(frame, source)), frame.index, name=_NAME)


def _as_series(numbered: bool, above: int, _: Part, estimates: Any) -> Any:
    return estimates.set_axis(range(above, above + len(estimates))) if numbered else estimates


def _beside_original(blanks: dict[str, Any], _: int, part: Part, estimates: Any) -> Any:
    # Arrow cannot tell the type of an empty column of objects, and Parquet needs one for all parts.
    empty = {name: dtype for name, dtype in blanks.items() if part.shown[name].isna().all()}
    return part.shown.astype(empty), estimates.to_numpy()
