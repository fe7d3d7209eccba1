"""A first pass over the partitions, for what holds of the whole table: types, counts, warnings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from distributed import Client

from kernreg.common.errors import warn
from kernreg.distributed.messages import added_up
from kernreg.distributed.partitions import Part, Partitions
from kernreg.distributed.tasks import results
from kernreg.formats.cells.names import listed


class Survey(NamedTuple):
    partitions: Partitions  # which now agree on their types
    outline: pd.DataFrame  # one row, with a value in each column that has any
    sizes: list[int]
    findings: list[Any]


class _Look(NamedTuple):
    rows: int
    dtypes: dict[str, Any]
    values: dict[str, Any]  # the first of each column that has any
    attrs: dict[Any, Any]
    warnings: Sequence[str]
    finding: Any


def survey(client: Client, partitions: Partitions, inspect: Callable[[Part], Any]) -> Survey:
    """`inspect` is run on each partition too, so that it needs no pass of its own."""
    looks = _looks(client, partitions, inspect)
    if partitions.file and (disputed := _disputed(looks)):
        if not partitions.file.with_original:
            warn(
                f"{partitions.name}: {listed(disputed)} holds numbers in some stretches and text "
                "in others, and is read as categories"
            )
        partitions = replace(partitions, file=replace(partitions.file, found_text=disputed))
        looks = _looks(client, partitions, inspect)
    sizes = [look.rows for look in looks]
    warnings = [look.warnings for look in looks]
    # A table that was read whole has all its warnings in its first slice.
    for message in added_up(warnings, sizes) if partitions.file else warnings[0]:
        warn(message)
    names = dict.fromkeys(name for look in looks for name in look.dtypes)
    outline = pd.DataFrame({name: _outline(name, looks) for name in names}, index=[0])
    outline.attrs = looks[0].attrs
    typed = replace(partitions, dtypes=dict(outline.dtypes))
    return Survey(typed, outline, sizes, [look.finding for look in looks])


def _looks(client: Client, partitions: Partitions, inspect: Callable[[Part], Any]) -> list[_Look]:
    return results(client, partitions.map(partial(_look, inspect), name="survey"), "Reading")


def _look(inspect: Callable[[Part], Any], part: Part) -> _Look:
    frame, values = part.shown, {}
    for name, column in frame.items():
        if (known := column.notna().to_numpy()).any():
            values[name] = column.iloc[known.argmax()]
    return _Look(len(frame), dict(frame.dtypes), values, frame.attrs, part.warnings, inspect(part))


def _filled_types(name: str, looks: list[_Look]) -> list[Any]:
    return list(dict.fromkeys(look.dtypes[name] for look in looks if name in look.values))


def _disputed(looks: list[_Look]) -> list[str]:
    """The columns that were read as text in some pieces and as something else in others."""
    names = dict.fromkeys(name for look in looks for name in look.values)
    return [
        name
        for name in names
        if len({isinstance(dtype, pd.StringDtype) for dtype in _filled_types(name, looks)}) > 1
    ]


def _outline(name: str, looks: list[_Look]) -> "pd.Series[Any]":
    dtypes = _filled_types(name, looks)
    if not dtypes:
        dtype = next(look.dtypes[name] for look in looks if name in look.dtypes)
        return pd.Series([], dtype=dtype).reindex([0])
    gaps = any(look.rows and name not in look.values for look in looks)
    value = next(look.values[name] for look in looks if name in look.values)
    return pd.Series([value], dtype=_common_type(dtypes, gaps))


def _common_type(dtypes: list[Any], gaps: bool) -> Any:
    """As the readers type a whole column. `gaps`: some partition has no value in it."""
    kinds = {dtype.kind for dtype in dtypes}
    if len(dtypes) == 1 and not (gaps and kinds <= set("iub")):
        return dtypes[0]
    if kinds <= set("iu"):
        return pd.Int64Dtype()
    if kinds <= set("iuf"):
        return np.float64
    if any(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
        return "category"
    return dtypes[0] if kinds == {"M"} else object
