"""Posted records, on disk before they are learnt, and kept for a model that may yet lack them."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from kernreg.common.errors import InputError
from kernreg.common.files import beside
from kernreg.common.units import DAY, MIB
from kernreg.migrations.journal import take_over
from kernreg.service.bodies import Job

# Of posts that a saved model holds. Each counts 1 KiB more, which bounds the time of a replay.
KEPT_SECONDS, KEPT_BYTES = 7 * DAY, 256 * MIB

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304; PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS posts (number INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS about AS SELECT hex(randomblob(8)) AS id, 0 AS saved, 0 AS discarded
"""
_TOO_MANY = """SELECT coalesce(max(number), 0) FROM (
    SELECT number, sum(length(body) + 1024) OVER (ORDER BY number DESC) AS size FROM posts
) WHERE number <= ? AND (number < ? OR size > ?)"""


class About(NamedTuple):
    """A journal's random name, and the numbers of the last post that was saved and discarded."""

    id: str
    saved: int
    discarded: int


class JournalInUse(InputError):
    """A running service holds it."""


class Journal:
    """An SQLite file beside a model, held by one process. Use it from one thread at a time."""

    def __init__(self, model: Path) -> None:
        self._path = path = beside(model.resolve(), "journal")
        take_over(model.resolve(), path)
        if not path.exists():  # closing a descriptor would free this process's locks on the file
            path.touch(0o600)  # it holds users' names
        self._database = sqlite3.connect(
            path, timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            with self._plain_errors():
                self._database.executescript(_SCHEMA)
        except BaseException:
            self.close()
            raise

    @property
    def about(self) -> About:
        return About(*self._run("SELECT * FROM about")[0])

    def append(self, body: bytes, after: int) -> int:
        """Put a post on disk, and return its number: the time in nanoseconds, but above `after`."""
        newest = "SELECT max(?, ?, coalesce(max(number), 0) + 1), ? FROM posts"
        with self._plain_errors():
            row = self._database.execute(
                f"INSERT INTO posts {newest}", (time.time_ns(), after + 1, body)
            )
        return int(row.lastrowid or 0)

    def remove(self, number: int) -> None:
        """Take back a post that was refused."""
        self._run("DELETE FROM posts WHERE number = ?", number)

    def after(self, number: int) -> Iterator[tuple[int, bytes]]:
        """The numbers and bodies of the later posts, in order."""
        query = "SELECT number, body FROM posts WHERE number > ? ORDER BY number LIMIT 1"
        while posts := self._run(query, number):
            number = posts[0][0]
            yield posts[0]

    def saved_until(self, number: int) -> None:
        """Note that a model's file holds the posts up to this one, of which the oldest may go."""
        oldest = time.time_ns() - int(KEPT_SECONDS * 1e9)
        last = self._run(_TOO_MANY, number, oldest, KEPT_BYTES)[0][0]
        self._run("UPDATE about SET saved = ?, discarded = max(discarded, ?)", number, last)
        self._run("DELETE FROM posts WHERE number <= ?", last)

    def drop(self, unwanted: Callable[[Job, int], bool], after: int = 0) -> list[tuple[Job, int]]:
        """Erase the `unwanted` jobs of the later posts. Each goes with the number of its post."""
        dropped: list[tuple[Job, int]] = []
        for number, body in self.after(after):
            jobs = posted if isinstance(posted := json.loads(body), list) else [posted]
            marked = [(job, unwanted(job, number)) for job in jobs]
            dropped += [(job, number) for job, goes in marked if goes]
            if not (kept := [job for job, goes in marked if not goes]):
                self.remove(number)
            elif len(kept) < len(jobs):
                body = json.dumps(kept).encode()
                self._run("UPDATE posts SET body = ? WHERE number = ?", body, number)
        if not after:  # older posts may have moved, and left copies in their former pages
            self._run("VACUUM")
        self._run("PRAGMA wal_checkpoint(TRUNCATE)")  # or their text would stay in the log
        return dropped

    def close(self) -> None:
        """Let another process have it."""
        self._database.close()

    def _run(self, statement: str, *values: Any) -> list[Any]:
        with self._plain_errors():
            return self._database.execute(statement, values).fetchall()

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise JournalInUse(
                    f"another kernreg serves this model, and holds {self._path}"
                ) from None
            raise OSError(f"{self._path}: {error}") from error
