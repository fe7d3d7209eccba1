"""A job model that learns in memory, and shares its file with `kernreg update`."""

import logging
import os
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd

from kernreg.common.errors import collected_warnings
from kernreg.common.files import check_destination, locked
from kernreg.common.text import counted, escaped
from kernreg.common.units import DAY, MINUTE
from kernreg.common.validation import is_number
from kernreg.compute.jit import use_machine_code
from kernreg.jobs.predictor import JobPredictor
from kernreg.jobs.requests.policy import Policy
from kernreg.jobs.store.forgetting import FORGOTTEN
from kernreg.jobs.store.job_store import Observed
from kernreg.loading import ModelWatcher
from kernreg.service.bodies import Job, as_table, read_records
from kernreg.service.forgetting import clear, drop_repeats
from kernreg.service.journal import Journal

# Notes in the model's file say what it holds, and `kernreg update` passes them on.
_JOURNAL, _LAST_POST, _ACCOUNTING_UNTIL = "journal", "last_post", "accounting_until"
_OVERLAP = 15 * MINUTE  # records reach the accounting database late
_MAX_CATCHING_UP = 30 * DAY

_log = logging.getLogger(__name__)


class LiveModel:
    """`predictor` may be asked from any thread. All methods belong to one thread at a time.

    Args:
        policy: Takes the place of the model's own.

    Attributes:
        problems: Why the `journal` took no post the last time, and what a `replay` of it missed.
    """

    def __init__(self, path: Path, policy: Policy | None = None) -> None:
        self._path, self._policy = path, policy
        self._unsaved = False
        self.problems: dict[str, str] = {}
        self._file = ModelWatcher(path)
        self.predictor = self._file.current()  # before a wrong path can leave a journal
        check_destination(path)
        self._journal = Journal(path)
        self._adopt(self.predictor)

    def learn_posted(self, body: bytes) -> dict[str, Any]:
        """Learn the records of a post, which is on disk before this returns their counts."""
        records = _read(self.predictor, body)
        try:
            number = self._journal.append(body, _noted(self.predictor, _LAST_POST))
        except OSError as error:
            self._report("journal", str(error))
            self._unsaved = True  # the next save shows whether there is room again
            raise
        self.problems.pop("journal", None)
        try:
            with collected_warnings() as warnings:
                self.predictor.observe(_as_jobs(records))
        except Exception:
            self._journal.remove(number)
            raise
        self._unsaved = True
        _note(self.predictor, _LAST_POST, number)
        drop_repeats(self._journal, self.predictor, records, number)
        return asdict(self.predictor.last_observed_) | {"warnings": [*map(escaped, warnings)]}

    def accounting_start(self) -> int:
        """From when on, in seconds since 1970, Slurm's accounting may hold news for the model."""
        if not (until := _noted(self.predictor, _ACCOUNTING_UNTIL)):
            # A day earlier, since an export's times are in an unknown zone.
            store = self.predictor._fitted.store
            until = (store.clock if store.jobs else time.time()) - DAY
        return int(
            min(max(until - _OVERLAP, time.time() - _MAX_CATCHING_UP), time.time() - _OVERLAP)
        )

    def learn_accounting(self, jobs: pd.DataFrame, start: int, until: int) -> Observed:
        """Learn the records of that period, and return their counts.

        They need no journal: after a restart, the saved model tells from when to read again.
        """
        seen = Observed()
        if len(jobs):
            seen = self.predictor.observe(jobs).last_observed_
        self._unsaved |= seen.added + seen.replaced + seen.corrected > 0
        if start <= self.accounting_start():  # or an older model has taken over meanwhile
            _note(self.predictor, _ACCOUNTING_UNTIL, until)
        return seen

    def refresh(self) -> bool:
        """If the file has been replaced, go on with that model and the posts that it lacks."""
        try:
            predictor = self._file.current()
        except FileNotFoundError:
            self._unsaved = True
            return False
        if predictor is self.predictor:
            return False
        self._adopt(predictor)
        _log.info("%s was replaced, and is now in use", self._path)
        return True

    def save(self) -> bool:
        """Write what has been learnt. False if there is nothing, or an update holds the file."""
        if not self._unsaved:
            return False
        try:
            with locked(self._path, wait=False):
                self.refresh()  # raises rather than write over a file that cannot be read
                self._file.save(self.predictor)
        except TimeoutError:
            return False
        _sync_folder(self._path.resolve().parent)  # the new name must outlast a power cut
        self._unsaved = False
        self._journal.saved_until(_noted(self.predictor, _LAST_POST))
        self.problems.pop("journal", None)
        return True

    def close(self) -> None:
        """Release the journal, without saving."""
        self._journal.close()

    def _adopt(self, predictor: JobPredictor) -> None:
        predictor.n_jobs = 1  # the other cores are for answering, and for the scheduler
        if self._policy is not None:
            predictor.policy = self._policy
        notes, journal = predictor.notes, self._journal.about
        self._unsaved |= FORGOTTEN in notes or notes.get(_JOURNAL) != journal.id
        clear(self._journal, predictor)
        missed = self._replay(predictor)
        use_machine_code()
        predictor.predict({"cpus": 1})  # loads that code, which no request must wait for
        self.predictor = predictor
        self.problems.pop("replay", None)
        if missed:
            remedy = "put the earlier model back, or restart the service to go on without them"
            self._report("replay", f"{self._path} lacks acknowledged posts: {missed}; {remedy}")

    def _replay(self, predictor: JobPredictor) -> str | None:
        """Teach it the posts that it lacks, and say which it could not be taught."""
        journal, last = self._journal.about, _noted(predictor, _LAST_POST)
        last = last if predictor.notes.get(_JOURNAL, journal.id) == journal.id else 0
        # A new fit has the better record of a job that was posted to the model before it.
        is_new = not last and predictor.notes.get(_JOURNAL) != journal.id
        protected = predictor._fitted.store.records["serial"].max(initial=-1) + 1
        gone, refused, reason = not is_new and last < journal.discarded, 0, None
        for number, body in self._journal.after(last):
            _protect(predictor, protected if is_new and number <= journal.saved else 0)
            try:
                with collected_warnings():
                    predictor.observe(_as_jobs(_read(predictor, body)))
            except (ValueError, OverflowError) as error:
                refused, reason = refused + 1, reason or error
            last, self._unsaved = number, True
        _protect(predictor, 0)
        last = max(last, journal.discarded)
        predictor.notes = {**predictor.notes, _JOURNAL: journal.id, _LAST_POST: last}
        self._unsaved |= gone
        if refused:
            return f"it refuses {counted(refused, 'post')} ({reason})"
        return "it is older than the oldest that the journal has" if gone else None

    def _report(self, task: str, problem: str) -> None:
        if self.problems.get(task) != problem:
            _log.warning("%s failed: %s", task, problem)
        self.problems[task] = problem


def _read(predictor: JobPredictor, body: bytes) -> list[Job]:
    named = (*(predictor.features or ()), *(predictor.groups or ()))
    return read_records(body, (*predictor._fitted.extra_columns, *named))


def _as_jobs(records: list[Job]) -> Any:
    return records[0] if len(records) == 1 else as_table(records)


def _protect(predictor: JobPredictor, serial: int) -> None:
    if (fitted := predictor._fitted).store.protected != serial:
        predictor._fitted = replace(fitted, store=replace(fitted.store, protected=serial))


def _noted(predictor: JobPredictor, key: str) -> Any:
    value = predictor.notes.get(key)
    return value if is_number(value) else 0


def _note(predictor: JobPredictor, key: str, value: int) -> None:
    predictor.notes = {**predictor.notes, key: value}


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
