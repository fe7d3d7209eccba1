"""Which columns make jobs alike and which are features, and jobs as the kernels take them."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from kernreg.common.lazy import cached_property
from kernreg.common.model_file import State
from kernreg.common.optional import pd
from kernreg.common.text import category_text
from kernreg.compute.productions import tables as t
from kernreg.estimators.streaming.running_fit import DEFAULT_THRESHOLD
from kernreg.jobs.arrays import Labels, labels_of
from kernreg.jobs.methods.choice import BATCH_GROUPS
from kernreg.jobs.methods.productions.columns import is_run_condition
from kernreg.jobs.methods.productions.drift import in_words
from kernreg.jobs.methods.protocol import Options
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.schema import LABEL_COLUMNS, SCHEMA
from kernreg.jobs.store.records import Records
from kernreg.jobs.values import read_label

_OWN_JOBS = 20  # results, from which on a production has its own level
# The weight of borrowed slopes, in jobs. A production must not judge by its first LHC run alone.
_LENT_TO_PRODUCTIONS, _LENT_TO_USERS = 400, 10
# All jobs of an LHC run share these, so hundreds of jobs may be only two points on their slope.
_RUN_CONDITIONS, _CONDITION_REACH = ("luminosity", "multiplicity"), 3.0
# Priors of how far the values of a label move a log cost: the tightest of several, and any.
_SPREADS, _TIGHTEST_SPREAD, _ANY_SPREAD = {"version": 0.5, "cpus": 0.3}, 0.15, 1.5
_CORE_POWER = 0.6  # what is neither time nor work starts from this power of the cores


@lru_cache(maxsize=1 << 16)
def label_hash(text: str | None) -> float:
    """A text as a whole number of 50 bits, or 0 for none. Model files hold these."""
    if text is None:
        return 0.0
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return float((int.from_bytes(digest, "little") >> 14) + 1)


@dataclass(frozen=True)
class Layout:
    """How a model sees jobs. It is chosen from the first ones, and then stays.

    Attributes:
        groups: The nominal columns, the tightest first. `job_type` and `site` have roles of their
            own, and the others are the labels.
        features: The numeric columns of the linear model.
        run_conditions: Those of the features that belong to an LHC run.
        always_events: Whether `events` is a feature even for a job without an input.
        is_grid: Whether the labels are a grid's by default. A job without a production then goes
            by its user and name.
    """

    groups: tuple[str, ...]
    features: tuple[str, ...]
    run_conditions: tuple[str, ...] = ()
    always_events: bool = False
    is_grid: bool = False

    @classmethod
    def choose(cls, records: Records, options: Options) -> Self:
        """The options' roles, and what the first records show of the features."""
        (_, groups, features, _), named = options.roles, options.features or ()
        conditions = [
            name
            for name in features
            if name in _RUN_CONDITIONS
            or (name in records.extra_columns and is_run_condition(records[name], records["run"]))
        ]
        is_grid = options.groups is None and groups[:1] == ("production",)
        return cls(groups, features, tuple(conditions), "events" in named, is_grid)

    @cached_property
    def is_batch(self) -> bool:
        """Whether jobs go by user and name. Cores are then a feature, and split no group."""
        return self.groups[: len(BATCH_GROUPS)] == BATCH_GROUPS

    @cached_property
    def labels(self) -> tuple[tuple[str, ...], ...]:
        """The columns behind each label. The first label owns a job; the last may be its cores."""
        named = [(name,) for name in self.groups if name not in ("job_type", "site", "cpus")]
        if self.is_grid:
            return ("user", "name", "production"), ("user",), *named[1:], ("cpus",)
        return (("user", "name"), *named) if self.is_batch else (*named, ("cpus",))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The column behind each row of a matrix of jobs, or ""."""
        site, job_type = (name if name in self.groups else "" for name in ("site", "job_type"))
        fixed = ("events", "cpus", "hs06", site, "", job_type)
        return (*fixed, *(names[-1] for names in self.labels), *self.features)

    @cached_property
    def first_feature(self) -> int:
        """The row at which the labels end and the features begin."""
        return t.LABELS + len(self.labels)

    def settings(self, options: Options) -> tuple[np.ndarray, np.ndarray]:
        """What the kernels need to know of this layout and these options: settings and scales."""
        spreads = [_SPREADS.get(names[-1], _ANY_SPREAD) for names in self.labels]
        if len(spreads) > 2 and not self.is_batch:
            spreads[0] = _TIGHTEST_SPREAD
        reach = [_CONDITION_REACH if n in self.run_conditions else np.inf for n in self.features]
        named = {*(options.features or ()), *(options.groups or ())}
        wall_time, per_event = options.resource.grows_while_running, options.resource.per_event
        settings = {
            "is_wall_time": wall_time,
            "is_per_event": per_event,
            "core_power": 0 if self.is_batch or per_event else -1 if wall_time else _CORE_POWER,
            "labels": len(self.labels),
            "named_labels": len(self.labels) - (not self.is_batch),
            "by_user": self.is_grid,
            "own_labels": 1 + (self.is_batch or self.is_grid),
            "own_jobs": 1 if self.is_batch else _OWN_JOBS,
            # The paper's MLE of time per event is the plain mean.
            "with_start_up": wall_time or options.method != "mle",
            "with_drift": options.drift,
            "sees_site": options.node_columns or "site" in named,
            "sees_power": options.node_columns or "hs06" in named,
            "cap": options.cap,
            "threshold": DEFAULT_THRESHOLD,
            "lent_jobs": _LENT_TO_USERS if self.is_batch else _LENT_TO_PRODUCTIONS,
            "pools_untyped": self.is_batch or bool(named),
        }
        record = tuple(settings[name] for name in t.SETTINGS.names or ())
        return np.array([record], t.SETTINGS), np.array([*spreads, *reach])

    def of_records(self, records: Records) -> np.ndarray:
        """The jobs as a matrix with a column for each."""
        if len(records) == 1:
            job = {name: column.item() for name, column in records.columns.items()}
            for name in (job.keys() & {*self.groups, "user", "name"}) - {"cpus"}:
                value = job[name]
                job[name] = records.texts[value] if type(value) is int else read_label("", value)
            return self._of_job(job)

        def label(name: str) -> Labels:
            if records.is_label(name):
                return Labels(records[name], records.texts)
            return labels_of(pd.Series(records[name]))

        return self._of_table(records.__getitem__, label)

    def of_new(self, jobs: NewJobs) -> np.ndarray:
        """The same for jobs to predict. The targets share it."""
        layout, matrix = jobs.fields.get("layout and matrix", (None, None))
        if layout is self or layout == self:
            return matrix
        if jobs.count is not None:
            matrix = self._of_table(jobs.fields.__getitem__, jobs.text)
        else:
            typed = {n: jobs.text(n) if n in self.groups else jobs.fields[n] for n in self._untyped}
            matrix = self._of_job(jobs.source | typed if typed else jobs.source)
        jobs.fields["layout and matrix"] = self, matrix
        return matrix

    def _of_table(self, number: Callable[[str], Any], label: Callable[[str], Any]) -> np.ndarray:
        """A matrix of jobs, from functions that give a numeric column and `Labels`."""
        matrix = np.empty((len(self.columns), len(number("events"))))
        for row, name, is_label in zip(matrix, self.columns, self._is_label, strict=True):
            row[:] = (_hashes(*label(name)) if is_label else number(name)) if name else 0.0
        codes, texts = label("name")  # those of productions' jobs may be as many as the jobs
        names = _hashes(np.where(matrix[t.LABELS], -1, codes), texts) if self.is_grid else 0.0
        self._derive(
            matrix, (number("file_size") > 0) | (number("event_size") > 0), names, np.where
        )
        return matrix

    def _of_job(self, job: Mapping[str, Any]) -> np.ndarray:
        """The same for one job's typed values, in a tenth of the time."""
        get, nan = job.get, math.nan
        row = [
            label_hash(get(name)) if is_label or not name else get(name, nan)
            for name, is_label in zip(self.columns, self._is_label, strict=False)
        ]
        has_input = get("file_size", 0) > 0 or get("event_size", 0) > 0
        self._derive(row, has_input, label_hash(get("name")), _either)
        return np.array(row, np.float64).reshape(-1, 1)

    def _derive(self, rows: Any, has_input: Any, name: Any, where: Callable[..., Any]) -> None:
        """Fill the rows that follow from others, for many jobs or for one."""
        rows[t.HAS_INPUT] = has_input
        if self.is_batch:
            rows[t.LABELS] = rows[t.LABELS + 1] + 3 * rows[t.LABELS + 2]
        else:
            rows[self.first_feature - 1] = where(rows[t.CPUS] > 0, rows[t.CPUS], 0.0)
        if self.is_grid:
            production = rows[t.LABELS]
            rows[t.LABELS + 1] = user = where(production, 0.0, rows[t.LABELS + 1])
            rows[t.LABELS] = where(production, production, user + 3 * name)
            for row in self._sizes:  # for each core, so that productions can share their slopes
                rows[row] /= rows[self.first_feature - 1] + (rows[self.first_feature - 1] == 0)
        if "events" in self.features and not self.always_events:
            # Without an input, the start-up explains what events do better than a slope.
            row = self.first_feature + self.features.index("events")
            rows[row] = where(has_input, rows[row], math.nan)

    @cached_property
    def _is_label(self) -> tuple[bool, ...]:
        last = self.first_feature - (not self.is_batch)
        return tuple(t.SITE <= row < last for row in range(len(self.columns)))

    @cached_property
    def _sizes(self) -> list[int]:
        rows = enumerate(self.features, self.first_feature)
        return [row for row, name in rows if name in ("events", "file_size")]

    @cached_property
    def _untyped(self) -> list[str]:
        """Columns whose dtype the schema does not fix."""
        labels = [name for name in self.groups if name not in (*LABEL_COLUMNS, "cpus")]
        return [*labels, *(name for name in self.features if name not in SCHEMA)]

    def shared_labels(
        self, text: Callable[[str], str | None], similar: int = t.OWN_GROUP
    ) -> dict[str, str]:
        """What a job has in common with the jobs behind its forecast; `text` gives its values."""
        shared = self.labels if similar == t.OWN_GROUP else self.labels[similar : similar + 1]
        if similar == t.OWN_GROUP and not self.is_batch:
            shared = (*shared[-2::-1], shared[-1])
        names = ["job_type"] * ("job_type" in self.groups) + [n for each in shared for n in each]
        if self.is_grid and text("production") is not None:
            names = [name for name in names if name in (*self.groups, "cpus")]
        return {name: value for name in names if (value := text(name)) is not None}

    def describe(self, text: Callable[[str], str | None], similar: int = t.OWN_GROUP) -> str | None:
        """Those jobs in words; None if there are none."""
        return None if similar > len(self.labels) else in_words(self.shared_labels(text, similar))

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The inverse of `dataclasses.asdict`."""
        names = (tuple(map(str, state[key])) for key in ("groups", "features", "run_conditions"))
        return cls(*names, bool(state["always_events"]), bool(state["is_grid"]))  # type: ignore[call-arg, arg-type]


def texts_of(records: Records, i: int) -> Callable[[str], str | None]:
    """A record's value in any column, as text."""

    def text(name: str) -> str | None:
        value = records.columns[name][i] if name in records.columns else np.nan
        if np.isnan(value):
            return None
        return records.texts[int(value)] if records.is_label(name) else category_text(float(value))

    return text


def _either(condition: bool, yes: float, no: float) -> float:
    return yes if condition else no


def _hashes(codes: np.ndarray, texts: Sequence[str | None]) -> np.ndarray:
    """Only of the texts in use, since all columns share one vocabulary."""
    if len(codes) < len(texts):
        return np.array([label_hash(texts[code]) if code >= 0 else 0.0 for code in codes.tolist()])
    hashes = np.zeros(len(texts) + 1)
    hashes[codes] = 1
    used = np.flatnonzero(hashes[:-1])
    hashes[used], hashes[-1] = [label_hash(texts[code]) for code in used.tolist()], 0
    return hashes[codes]
