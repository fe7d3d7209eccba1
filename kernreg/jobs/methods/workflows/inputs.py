"""The columns that the workflow method reads, as the numbers that its kernels take."""

import math
import zlib
from typing import Any, NamedTuple, Self

import numpy as np

from kernreg.jobs.methods.protocol import Options
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.store.records import Records

UNNAMED = ""  # the process of tasks without a name


class Inputs(NamedTuple):
    """The column that names a task's process, and the features that it may follow."""

    process: str
    features: tuple[str, ...]

    @classmethod
    def of(cls, options: Options) -> Self:
        """`file_size` and `user` are always features, and so are groups other than the process."""
        groups = options.groups or ("name",)
        process = "name" if "name" in groups else groups[-1]
        features = dict.fromkeys(("file_size", *(options.features or ()), *groups, "user"))
        return cls(process, tuple(name for name in features if name != process))

    def nominal(self, records: Records, options: Options) -> np.ndarray:
        """Which features only match or differ. A group does so even if it is a number."""
        groups = options.groups or ()
        return np.array([name in groups or records.is_label(name) for name in self.features])

    def of_records(self, records: Records) -> tuple[np.ndarray, list[str], list[np.ndarray]]:
        """Each record's position among the processes, their names, and the features' columns."""
        distinct, positions = np.unique(records[self.process], return_inverse=True)
        if records.is_label(self.process):
            names = [records.texts[code] or UNNAMED for code in distinct.tolist()]
        else:
            names = [_number_as_name(number) for number in distinct.tolist()]
        return positions, names, [_column(records, name) for name in self.features]

    def of_jobs(self, jobs: NewJobs, labels: frozenset[str]) -> tuple[Any, list[str], list[Any]]:
        """The same for new jobs, given the columns that hold text. One job gives numbers."""
        features = [
            _numbered(jobs.text(name)) if name in labels else jobs.fields[name]
            for name in self.features
        ]
        if self.process not in labels:
            distinct, positions = np.unique(jobs.fields[self.process], return_inverse=True)
            return positions, [_number_as_name(number) for number in distinct.tolist()], features
        if jobs.count is None:
            return 0, [jobs.text(self.process) or UNNAMED], features
        codes, texts = jobs.text(self.process)
        distinct, positions = np.unique(codes, return_inverse=True)
        return positions, [texts[c] if c >= 0 else UNNAMED for c in distinct.tolist()], features


def _column(records: Records, name: str) -> np.ndarray:
    if not records.is_label(name):
        return records[name]
    distinct, positions = np.unique(records[name], return_inverse=True)
    return np.array([_numbered(records.texts[code]) for code in distinct.tolist()])[positions]


def _numbered(label: Any) -> Any:
    """A checksum of a text, or of a column's, as codes change when records are trimmed."""
    if label is None or isinstance(label, str):
        return math.nan if label is None else float(zlib.crc32(label.encode(errors="replace")))
    return np.array([*map(_numbered, label.texts), math.nan])[label.codes]


def _number_as_name(number: float) -> str:
    return UNNAMED if math.isnan(number) else f"{number:.15g}"
