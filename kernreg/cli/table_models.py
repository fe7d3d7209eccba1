"""Reading a table for a regressor, as the command line's options say."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from kernreg.cli.inputs import Reading
from kernreg.formats.model_columns import Columns


def listed(values: Sequence[str] | None) -> list[str]:
    """An option that may be repeated, and may hold several names with commas between."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def read_for_fit(
    reading: Reading, path: Path, target: str, features: list[str], by: str | None
) -> pd.DataFrame:
    groups = [by] if by else []
    wanted = [*features, *groups, target] if features else None
    return reading.table(path, wanted=wanted, text=groups, numeric=[target])


def read_for_update(reading: Reading, path: Path, columns: Columns) -> pd.DataFrame:
    return reading.table(path, **columns.with_target())
