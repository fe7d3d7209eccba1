"""The rows that can teach: how many each partition has of each group, and taking them out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernreg.distributed.messages import rows_counted_from
from kernreg.distributed.partitions import Part
from kernreg.estimators.grouped import fallback_share, group_rows
from kernreg.formats.cells.names import match_columns
from kernreg.formats.model_columns import Columns, Skips, examples, usable_rows

Examples = tuple[pd.DataFrame, np.ndarray]


class Tally(NamedTuple):
    skips: Skips
    groups: dict[str, int]  # usable rows; without `by`, all are the group ""


def tally(source: str, target: str, by: str | None, part: Part) -> Tally:
    table = part.table
    usable, skips = usable_rows(table, source, target)
    if by is None:
        return Tally(skips, {"": int(usable.sum())} if usable.any() else {})
    (name,) = match_columns([by], table.columns, source)
    return Tally(skips, {key: len(rows) for key, rows in group_rows(table[name][usable]).items()})


@dataclass(frozen=True)
class Lesson:
    """One partition's place in the table."""

    source: str
    columns: Columns
    above: int  # usable rows in earlier partitions
    groups_above: dict[str, int]  # the same for each of its groups
    strides: dict[str, int]  # of a group's rows, the fallback takes one in so many

    def take(self, part: Part) -> tuple[Examples, dict[str, np.ndarray]]:
        """The examples, and the positions of each group among them."""
        with rows_counted_from(self.above):
            X, y = examples(part.table, self.source, self.columns)
        by = self.columns.by
        return (X, y), group_rows(X[by]) if by else {"": np.arange(len(y))}

    def fallback_rows(self, groups: dict[str, np.ndarray]) -> np.ndarray:
        shares = [
            rows[-self.groups_above[key] % self.strides[key] :: self.strides[key]]
            for key, rows in groups.items()
        ]
        return np.concatenate([np.empty(0, np.int64), *shares])


def plan_lessons(
    source: str, columns: Columns, tallies: Sequence[Tally]
) -> tuple[list[Lesson], dict[str, int]]:
    """A lesson for each partition, and the size of each group."""
    sizes: Counter[str] = Counter()
    for counts in tallies:
        sizes.update(counts.groups)
    strides = {key: _stride(size, len(sizes)) for key, size in sizes.items()}
    lessons, above = [], 0
    seen: Counter[str] = Counter()
    for _, groups in tallies:
        own = {key: seen[key] for key in groups}, {key: strides[key] for key in groups}
        lessons.append(Lesson(source, columns, above, *own))
        seen.update(groups)
        above += sum(groups.values())
    return lessons, dict(sizes)


def _stride(size: int, group_count: int) -> int:
    positions: Any = range(size)  # as an array, a billion of them would be 8 GB
    share: Any = fallback_share(positions, group_count)
    return int(share.step)


def joined(shares: Sequence[Examples], nominal: Sequence[str]) -> Examples:
    """The examples end to end. `nominal` was decided on all rows: here a column may be empty."""
    X = pd.concat([X for X, _ in shares], ignore_index=True)
    return X.astype(dict.fromkeys(nominal, "category")), np.concatenate([y for _, y in shares])
