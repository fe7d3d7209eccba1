"""Arrays and frames become one float64 matrix here, so that kernels need no checks."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from kernreg.common.errors import InputError, Part, Row
from kernreg.common.lazy import cached_property
from kernreg.common.model_file import State
from kernreg.common.optional import pd
from kernreg.common.text import category_text, listed
from kernreg.common.units import ceil_div
from kernreg.compute.threads import run_chunks, spans

UNSEEN = -1.0  # the code of a category that training did not have
MAX_VALUE = 1e300  # beyond this a difference could overflow
_MAX_WEIGHT = 1e15
_FEW_CELLS, _CACHED_ROWS, _CHUNK_CELLS = 512, 4096, 1 << 18
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].+)?")
_YES, _NO = ("True", "true", "TRUE", "1"), ("False", "false", "FALSE", "0")
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_DATES = ("date", "datetime", "datetime64")

Column = Any  # a one-dimensional array or a pandas Series
Factors = tuple[np.ndarray, list[str]]  # a code for each row, and the text of each code


@dataclass(frozen=True)
class Encoding:
    """The columns of the training table. Numbers stay, categories become codes, missing is NaN."""

    names: list[str] | None
    categories: list[list[str] | None]  # None for a numeric column
    dates: tuple[int, ...] = ()  # the numeric columns that hold dates, as seconds since 1970

    @classmethod
    def learn(cls, X: Any, nominal: Iterable[int | str] | None = None) -> Self:
        """The encoding of `X`, in which the listed columns are nominal whatever they hold."""
        return cls.learn_and_encode(X, nominal)[0]

    @classmethod
    def learn_and_encode(
        cls, X: Any, nominal: Iterable[int | str] | None = None, n_jobs: int | None = 1
    ) -> tuple[Self, np.ndarray]:
        """`learn` and `encode`, with one look at each column."""
        names, columns = split_columns(X)
        chosen = positions_of(nominal, names, len(columns), "nominal")
        dates = tuple(p for p, c in enumerate(columns) if p not in chosen and holds_dates(c))
        chosen |= {p for p, c in enumerate(columns) if p not in dates and _is_nominal(c)}
        factors = _factors(columns, sorted(chosen), n_jobs)
        categories = [
            sorted(set(factors[p][1])) if p in factors else None for p in range(len(columns))
        ]
        encoding = cls(names, categories, dates)
        return encoding, encoding._fill(X, columns, factors, n_jobs)

    @property
    def nominal(self) -> np.ndarray:
        """The mask of the nominal columns."""
        return np.array([known is not None for known in self.categories], dtype=bool)

    @property
    def labels(self) -> list[str]:
        """The names, or x0, x1, ... for an array's columns."""
        return self.names or [f"x{p}" for p in range(len(self.categories))]

    def extended(self, X: Any, owner: str = "the model") -> Self:
        """With the new categories of `X` added; old codes keep their meaning."""
        categories = [
            None
            if known is None
            else known + sorted(set(factorise(column)[1]).difference(_positions(known)))
            for known, column in zip(self.categories, self._match(X, owner), strict=True)
        ]
        return replace(self, categories=categories)

    def encode(self, X: Any, owner: str = "the model") -> np.ndarray:
        """A new C-ordered matrix. A frame's columns are found by name; others are ignored."""
        if isinstance(X, list):
            X = as_matrix(X)
        plain = type(X) is np.ndarray and X.dtype.kind in "iuf" and X.size <= _FEW_CELLS
        if plain and X.shape[1:] == (len(self.categories),) and is_bounded(X):
            matrix = X.astype(np.float64, order="C")  # pandas would take longer than a prediction
            for p, codes in self._codes.items():
                values = X[:, p].tolist()
                matrix[:, p] = [
                    x if x != x else codes.get(category_text(x), UNSEEN) for x in values
                ]
            return matrix
        columns = self._match(X, owner)
        return self._fill(X, columns, _factors(columns, list(self._codes), 1), 1)

    @cached_property
    def _codes(self) -> dict[int, dict[str, int]]:
        return {
            p: _positions(known) for p, known in enumerate(self.categories) if known is not None
        }

    def _fill(
        self, X: Any, columns: list[Column], factors: dict[int, Factors], n_jobs: int | None
    ) -> np.ndarray:
        matrix = np.empty((len(columns[0]) if columns else len(X), len(columns)))
        is_matrix = type(X) is np.ndarray and X.dtype.kind in "iuf"
        lookups = {}
        for p, (_, found) in factors.items():
            lookups[p] = np.array([*(self._codes[p].get(f, UNSEEN) for f in found), np.nan])

        def numbers() -> dict[int, np.ndarray]:
            return {
                p: (_dates if p in self.dates else _numbers)(column, f"column {label!r}")
                for p, (column, label) in enumerate(zip(columns, self.labels, strict=True))
                if p not in factors
            }

        def fill(span: tuple[int, int]) -> bool:
            for start in range(*span, _CACHED_ROWS):
                part = slice(start, min(start + _CACHED_ROWS, span[1]))
                if is_matrix:
                    matrix[part] = X[part]
                for p, values in numeric.items():
                    matrix[part, p] = values[part]
                for p, lookup in lookups.items():
                    matrix[part, p] = lookup[factors[p][0][part]]
            return not is_matrix or is_bounded(matrix[slice(*span)])

        numeric = {} if is_matrix else numbers()
        size = max(ceil_div(_CHUNK_CELLS, len(columns) or 1), _CACHED_ROWS)
        if not all(run_chunks(fill, spans(len(matrix), size), n_jobs)):
            numbers()  # raises, with the column and the row
        return matrix

    def decode(self, matrix: np.ndarray) -> pd.DataFrame:
        """The frame of an encoded matrix; dates stay seconds."""
        columns = {}
        for label, known, values in zip(self.labels, self.categories, matrix.T, strict=True):
            codes = None if known is None else np.nan_to_num(values, nan=-1).astype(np.int64)
            columns[label] = values if codes is None else pd.Categorical.from_codes(codes, known)
        return pd.DataFrame(columns)

    def to_state(self) -> State:
        """As JSON values."""
        return {"names": self.names, "categories": self.categories, "dates": list(self.dates)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The encoding that `to_state` describes."""
        names = None if state["names"] is None else [str(name) for name in state["names"]]
        categories = [None if c is None else list(map(str, c)) for c in state["categories"]]
        if names is not None and len(names) != len(categories):
            raise ValueError("the feature names do not match the features")
        return cls(names, categories, tuple(int(p) for p in state["dates"]))

    def _match(self, X: Any, owner: str) -> list[Column]:
        names, columns = split_columns(X)
        if self.names is not None and names is not None:
            by_name = dict(zip(names, columns, strict=True))
            if absent := [name for name in self.names if name not in by_name]:
                raise InputError(f"the table has no column {listed(absent)}, which {owner} uses")
            return [by_name[name] for name in self.names]
        if len(columns) != len(self.categories):
            raise InputError(
                f"X has {len(columns)} features, but {owner} is expecting "
                f"{len(self.categories)} features as input"
            )
        return columns


def as_frame(X: Any) -> pd.DataFrame | None:
    """`X` as a pandas frame if it is a frame of any library."""
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, np.ndarray) or not hasattr(X, "columns"):
        return None
    import pyarrow as pa

    # Through Arrow, which runs no query: a polars query hangs in a forked child.
    return pa.table(X).to_pandas(date_as_object=False)


def split_columns(X: Any) -> tuple[list[str] | None, list[Column]]:
    """The names, if the table has any, and the columns."""
    frame = as_frame(X)
    if frame is None:
        return None, list(as_matrix(X).T)
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        twice = sorted({name for name in names if names.count(name) > 1})
        raise InputError(f"the table has more than one column named {listed(twice)}")
    unnamed = frame.columns.equals(pd.RangeIndex(len(names)))
    return None if unnamed else names, [_typed(column) for _, column in frame.items()]


def read_target(y: Any, n: int | None = None) -> np.ndarray:
    """A finite float64 copy of `y`, which must have `n` values."""
    if y is None:
        raise InputError("this estimator requires y to be passed, but the target y is None")
    name = getattr(y, "name", None)
    label = f"the target {name!r}" if isinstance(name, str) and name else "the target y"
    column = y if isinstance(y, pd.Series) else np.asarray(y)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise InputError(f"y should be a 1d array, got an array of shape {column.shape} instead")
    if n is not None:
        check_lengths(n, column)
    values = np.array(_numbers(column, label))
    if np.isnan(values).any():
        raise InputError(f"{label} is missing (NaN) in ", *_place(np.isnan(values).argmax()))
    return values


def read_sample_weight(sample_weight: Any, n: int) -> np.ndarray | None:
    """A float64 copy of the weights of `n` rows; None if there are none, or all are 1."""
    if sample_weight is None:
        return None
    given = sample_weight if isinstance(sample_weight, pd.Series) else np.asarray(sample_weight)
    given = np.full(n, given) if given.ndim == 0 else given
    if given.shape != (n,):
        raise InputError(f"sample_weight must hold one number for each of the {n} rows")
    values = np.array(_numbers(given, "sample_weight"))
    for row in np.flatnonzero(~are_weights(values) & ~((values >= 0) & (values < 1)))[:1]:
        raise InputError(
            f"sample_weight must be from 0 to {_MAX_WEIGHT:g}, but ",
            *_place(row),
            f" has {values[row]}",
        )
    return None if (values == 1).all() else np.where(are_weights(values), values, 0)


def are_weights(values: np.ndarray) -> np.ndarray:
    """The mask of the sample weights that count. Float32 sums must hold them."""
    return (values >= 1 / _MAX_WEIGHT) & (values <= _MAX_WEIGHT)


def check_lengths(n_rows: int, y: Column) -> None:
    """Raise unless there is a target for each row."""
    if n_rows != len(y):
        raise InputError(f"inconsistent numbers of samples: X has {n_rows} rows and y {len(y)}")


def positions_of(
    chosen: Iterable[int | str] | None, names: list[str] | None, count: int, argument: str
) -> set[int]:
    """The positions of columns that were given by position or by name."""
    positions = set()
    for column in [chosen] if isinstance(chosen, str | int) else [] if chosen is None else chosen:
        if isinstance(column, str) and column in (names or []):
            positions.add((names or []).index(column))
        elif isinstance(column, Integral) and not isinstance(column, bool):
            if not -count <= int(column) < count:
                raise InputError(f"{argument} lists column {column}, but X has {count} columns")
            positions.add(int(column) % count)
        else:
            raise InputError(f"{argument} lists {column!r}, which is no column name or position")
    return positions


def holds_dates(column: Column) -> bool:
    """Whether these are dates, or text that is all ISO dates. A categorical stays nominal."""
    if column.dtype.kind not in "OU" or isinstance(column.dtype, pd.CategoricalDtype):
        return bool(column.dtype.kind == "M")
    head = next(iter(column[:1]), None)
    if isinstance(head, str) and not _ISO_DATE.fullmatch(head):  # as for nearly all text
        return False
    present = np.flatnonzero(~pd.isna(column))
    first = np.asarray(column.take(present[:1]), object)
    if not (len(first) and isinstance(first[0], str) and _ISO_DATE.fullmatch(first[0])):
        return False
    return not np.isnan(_iso_seconds(column)[present]).any()


def _iso_seconds(column: Column) -> np.ndarray:
    """NaN for all that is no ISO date. A time without a zone is in UTC."""
    codes, found = factorise(column)
    texts = [text if _ISO_DATE.fullmatch(text) else None for text in found]
    moments = pd.to_datetime(pd.Series(texts), format="ISO8601", utc=True, errors="coerce")
    return np.asarray(np.append(_numbers(moments, "a date"), np.nan)[codes])


def _dates(column: Column, label: str) -> np.ndarray:
    if column.dtype.kind not in "OU" or not _is_nominal(column):
        return _numbers(column, label)
    seconds = _iso_seconds(column)
    for row in np.flatnonzero(np.isnan(seconds) & ~np.asarray(pd.isna(column)))[:1]:
        value = np.asarray(column, object)[row]
        raise InputError(
            f"{label} must hold dates such as 2024-03-01, but ", *_place(row), f" holds {value!r}"
        )
    return seconds


def _factors(columns: list[Column], nominal: list[int], n_jobs: int | None) -> dict[int, Factors]:
    threads = n_jobs if nominal and len(columns[0]) * 8 > _CHUNK_CELLS else 1
    found = run_chunks(lambda p: factorise(columns[p]), nominal, threads)
    return dict(zip(nominal, found, strict=True))


def factorise(column: Column) -> Factors:
    """Codes (-1 for missing), and the text of each, in which 7, 7.0 and "7" are one category."""
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise TypeError(f"every argument must be a string or a number: {error}") from error
    return codes, [
        value if type(value) is str else category_text(value) for value in values.tolist()
    ]


def _positions(known: list[str]) -> dict[str, int]:
    """The code of each category. In a yes-or-no column, True, "true" and 1 are the same."""
    position = {name: code for code, name in enumerate(known)}
    if len(known) <= 2 and all(name in (*_YES, *_NO) for name in known):
        for name in known:
            position = dict.fromkeys(_YES if name in _YES else _NO, position[name]) | position
    return position


def _place(row: Any) -> tuple[Part, Part]:
    return Row(int(row)), " (counting from 0)"


def as_matrix(X: Any) -> np.ndarray:
    if hasattr(X, "tocsr"):
        raise InputError("sparse input is not supported; pass X.toarray()")
    matrix = np.asarray(X)
    if np.ma.is_masked(X):
        matrix = np.where(
            X.mask, np.nan, matrix if matrix.dtype.kind in "iuf" else X.astype(object)
        )
    if matrix.dtype.kind in "US" and not isinstance(X, np.ndarray):
        matrix = np.asarray(X, dtype=object)  # lists that mix text and numbers keep the numbers
    if matrix.ndim != 2:
        raise InputError(
            f"X must be a table of rows and columns, not of shape {matrix.shape}. Reshape your "
            "data with X.reshape(-1, 1) for one feature or X.reshape(1, -1) for one row"
        )
    return matrix


def is_bounded(values: np.ndarray) -> bool:
    """Whether there is no infinity or near-infinity; NaN is allowed."""
    low, high = np.fmin.reduce(values, None, initial=0), np.fmax.reduce(values, None, initial=0)
    return max(-float(low), float(high)) <= MAX_VALUE


def _typed(column: pd.Series) -> pd.Series:
    """Dates and decimals that pandas holds as opaque values are numbers too."""
    if not isinstance(column.dtype, np.dtype) and str(column.dtype).startswith("decimal"):
        return column.astype(np.float64)
    if column.dtype == object and pd.api.types.infer_dtype(column) in _DATES:
        return pd.to_datetime(column, utc=True)
    return column


def _is_nominal(column: Column) -> bool:
    if column.dtype.kind in "iufcmM":
        return False
    if column.dtype == object:
        present = column[~pd.isna(column)]
        return pd.api.types.infer_dtype(present) not in _NUMBERS
    return True


def _numbers(column: Column, label: str) -> np.ndarray:
    kind = column.dtype.kind
    if kind == "c":
        raise InputError(f"Complex data not supported in {label}")
    if kind == "M":
        column = pd.to_datetime(pd.Series(column), utc=True) - pd.Timestamp(0, tz="UTC")
    if kind in "mM":
        values = pd.Series(column).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    elif kind in "iufb" and isinstance(column.dtype, np.dtype):
        values = np.asarray(column if isinstance(column, np.ndarray) else column.array, np.float64)
    elif kind in "iufb":
        values = pd.Series(column).to_numpy(np.float64, na_value=np.nan)
    else:
        values = _parse(pd.Series(column, dtype=object), label)
    if not is_bounded(values):
        row = int((np.abs(values) > MAX_VALUE).argmax())
        raise InputError(f"{label} holds infinity or too large a value in ", *_place(row))
    return values


def _parse(column: pd.Series, label: str) -> np.ndarray:
    values = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    for row in np.flatnonzero(np.isnan(values) & column.notna().to_numpy()):
        if not isinstance(value := column.iloc[row], Real):
            raise InputError(f"{label} must be numeric, but ", *_place(row), f" holds {value!r}")
    return values
