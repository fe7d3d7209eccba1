"""The usable rows: how many each partition has of each group, and taking them out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernreg.distributed.messages import rows_counted_from
from kernreg.distributed.partitions import Part
from kernreg.estimators.grouped import fallback_share, group_rows
from kernreg.formats.model_columns import Columns, Skips, examples, usable_rows
from kernreg.jobs.column_names import match_columns

Examples = tuple[pd.DataFrame, np.ndarray]


class RowCounts(NamedTuple):
    """The rows of one partition."""

    skips: Skips
    groups: dict[str, int]  # usable rows; without `by`, all are the group ""


def count_rows(source: str, target: str, by: str | None, part: Part) -> RowCounts:
    """Count the skipped rows, and the usable ones of each group."""
    table = part.table
    usable, skips = usable_rows(table, source, target)
    if by is None:
        return RowCounts(skips, {"": int(usable.sum())} if usable.any() else {})
    (name,) = match_columns([by], table.columns, source)
    return RowCounts(
        skips, {key: len(rows) for key, rows in group_rows(table[name][usable]).items()}
    )


@dataclass(frozen=True)
class PartitionPlan:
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
        """The positions of the rows that the fallback learns from."""
        shares = [
            rows[-self.groups_above[key] % self.strides[key] :: self.strides[key]]
            for key, rows in groups.items()
        ]
        return np.concatenate([np.empty(0, np.int64), *shares])


def plan_partitions(
    source: str, columns: Columns, counts: Sequence[RowCounts]
) -> tuple[list[PartitionPlan], dict[str, int]]:
    """A plan for each partition, and the size of each group."""
    sizes: Counter[str] = Counter()
    for _, groups in counts:
        sizes.update(groups)
    # Of a range, since an array of a billion positions would be 8 GB.
    strides = {key: fallback_share(range(n), len(sizes)).step for key, n in sizes.items()}  # type: ignore[arg-type,attr-defined]
    plans, above = [], 0
    seen: Counter[str] = Counter()
    for _, groups in counts:
        own = {key: seen[key] for key in groups}, {key: strides[key] for key in groups}
        plans.append(PartitionPlan(source, columns, above, *own))
        seen.update(groups)
        above += sum(groups.values())
    return plans, dict(sizes)


def joined(shards: Sequence[Examples], nominal: Sequence[str]) -> Examples:
    """The examples end to end. `nominal` was decided on all rows: here a column may be empty."""
    X = pd.concat([X for X, _ in shards], ignore_index=True)
    return X.astype(dict.fromkeys(nominal, "category")), np.concatenate([y for _, y in shards])
