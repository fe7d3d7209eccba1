"""A first pass over the partitions, for what holds of the whole table: types, counts, warnings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from distributed import Client

from kernreg.common.errors import DataWarning, reissue, warn
from kernreg.common.text import listed
from kernreg.distributed.messages import added_up
from kernreg.distributed.partitions import Part, Partitions
from kernreg.distributed.tasks import results


class Survey(NamedTuple):
    """What the first pass found. `sizes` and `findings` have an item for each partition."""

    partitions: Partitions  # which now agree on their types
    outline: pd.DataFrame  # one row, with a value in each column that has any
    sizes: list[int]
    findings: list[Any]


class _Profile(NamedTuple):
    rows: int
    firsts: dict[str, Any]  # of each column a series with its first value, or an empty one
    attrs: dict[Any, Any]
    warnings: Sequence[DataWarning]
    finding: Any


def survey(client: Client, partitions: Partitions, inspect: Callable[[Part], Any]) -> Survey:
    """`inspect` is run on each partition too, so that it needs no pass of its own."""
    tasks = partitions.map(partial(_profile, inspect), name="survey")
    profiles: list[_Profile] = results(client, tasks, "Reading")
    names = dict.fromkeys(name for profile in profiles for name in profile.firsts)
    firsts = {name: [p.firsts[name] for p in profiles if name in p.firsts] for name in names}
    mixed = [name for name in names if _is_mixed(firsts[name])]
    if mixed and partitions.file and not partitions.file.found_text:
        if not partitions.file.with_original:
            warn(
                f"{partitions.name}: {listed(mixed)} holds numbers in some stretches and text "
                "in others, and is read as categories"
            )
        file = replace(partitions.file, found_text=mixed)
        return survey(client, replace(partitions, file=file), inspect)
    sizes = [profile.rows for profile in profiles]
    warnings = [profile.warnings for profile in profiles]
    # A table that was read whole has all its warnings in its first slice.
    for warning in added_up(warnings, sizes) if partitions.file else warnings[0]:
        reissue(warning)
    filled = sum(map(bool, sizes))
    outline = pd.DataFrame({name: _outline(firsts[name], filled) for name in names}, index=[0])
    outline.attrs = profiles[0].attrs
    typed = replace(partitions, dtypes=dict(outline.dtypes))
    return Survey(typed, outline, sizes, [profile.finding for profile in profiles])


def _profile(inspect: Callable[[Part], Any], part: Part) -> _Profile:
    frame = part.shown
    firsts = {name: cells.take(np.flatnonzero(cells.notna())[:1]) for name, cells in frame.items()}
    return _Profile(len(frame), firsts, frame.attrs, part.warnings, inspect(part))


def _is_mixed(firsts: list[Any]) -> bool:
    """Whether a column was read as text in some pieces and as something else in others."""
    return len({isinstance(first.dtype, pd.StringDtype) for first in firsts if len(first)}) > 1


def _outline(firsts: list[Any], partitions_with_rows: int) -> "pd.Series[Any]":
    if not (known := [first for first in firsts if len(first)]):
        return pd.Series([], dtype=firsts[0].dtype).reindex([0])
    dtypes = list(dict.fromkeys(first.dtype for first in known))
    gaps = len(known) < partitions_with_rows
    return pd.Series([known[0].iloc[0]], dtype=_common_type(dtypes, gaps))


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
