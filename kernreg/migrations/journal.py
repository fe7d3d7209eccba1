"""The service's journal as format 2's release wrote it, with its posts and nothing else."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path


def take_over(model: Path, journal: Path) -> None:
    """It was named after the first 55 characters of the model's name, which others may share."""
    old = journal.with_name(f".{model.name[:55]}.journal")
    if journal.exists() or not old.exists():
        return
    # Closing it moves what a killed service left in its write-ahead log into the file.
    with suppress(sqlite3.Error):
        with closing(sqlite3.connect(old, timeout=0)) as database:
            tables = database.execute("SELECT name FROM sqlite_master").fetchall()
        if tables == [("posts",)]:
            old.rename(journal)
