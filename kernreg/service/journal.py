"""Posted records that have been acknowledged, until a saved model holds them."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernreg.common.errors import InputError


class Journal:
    """An SQLite file, which one process holds at a time. Use it from one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # it holds users' names
        self._database = sqlite3.connect(path, 0, isolation_level=None, check_same_thread=False)
        with self._plain_errors():
            self._database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
                "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304;"
                "CREATE TABLE IF NOT EXISTS posts (number INTEGER PRIMARY KEY, body BLOB NOT NULL)"
            )

    def append(self, body: bytes, after: int) -> int:
        """Put a post on disk, and return its number, which is above `after`."""
        # From the clock, so that a new journal goes on where a removed one ended.
        newest = "SELECT max(?, ?, coalesce(max(number), 0) + 1), ? FROM posts"
        with self._plain_errors():
            row = self._database.execute(
                f"INSERT INTO posts {newest}", (time.time_ns(), after + 1, body)
            )
        return int(row.lastrowid or 0)

    def after(self, number: int) -> list[tuple[int, bytes]]:
        """The numbers and bodies of the later posts, in order."""
        query = "SELECT number, body FROM posts WHERE number > ? ORDER BY number"
        with self._plain_errors():
            return self._database.execute(query, (number,)).fetchall()

    def discard_until(self, number: int) -> None:
        """Remove that post and the earlier ones."""
        with self._plain_errors():
            self._database.execute("DELETE FROM posts WHERE number <= ?", (number,))

    def close(self) -> None:
        """Let another process have it."""
        self._database.close()

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(
                    f"another kernreg serves this model, and holds {self._path}"
                ) from None
            raise OSError(f"{self._path}: {error}") from error
