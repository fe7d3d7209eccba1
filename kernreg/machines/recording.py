"""Record runs of a command, each with the state of the machine when it began."""

import csv
import io
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import BinaryIO

from kernreg.common.errors import InputError
from kernreg.common.text import CONTROL
from kernreg.machines.process import Usage, run_measured
from kernreg.machines.state import MACHINE_COLUMNS, machine_state

_USAGE_COLUMNS = ("runtime", "cpu_time", "memory")
RECORD_COLUMNS = ("job_id", "name", "state", "start", "end", *MACHINE_COLUMNS, *_USAGE_COLUMNS)

_MAX_HEADER_BYTES = 1 << 16
# By exit status. With SIGHUP, SIGINT or SIGTERM, somebody asked the command to stop.
_STATES = {0: "completed", -1: "cancelled", -2: "cancelled", -15: "cancelled"}


def record_run(command: Sequence[str], table: Path, *, name: str | None = None) -> Usage:
    """Sample the machine, run `command`, and append a row to the CSV file `table`.

    The row holds `name` (by default the program's), never the arguments or a path.
    """
    _check_appendable(table)  # Now, so that a long run is not measured in vain.
    machine = machine_state()
    start = datetime.now(UTC)
    usage = run_measured(command)
    row = {
        "job_id": uuid.uuid4().hex[:16],
        "name": _as_text(name or Path(command[0]).name),
        "state": _STATES.get(usage.exit_status, "failed"),
        "start": start.isoformat(timespec="milliseconds"),
        "end": (start + timedelta(seconds=usage.runtime)).isoformat(timespec="milliseconds"),
        **machine,
        "runtime": f"{usage.runtime:.6f}",
        "cpu_time": f"{usage.cpu_time:.6f}",
        "memory": usage.memory or None,
    }
    try:
        _append(table, row)
    except (OSError, InputError) as error:
        line = _csv_line([row[column] for column in RECORD_COLUMNS]).decode().strip()
        raise OSError(f"could not append to {table} ({error}); the row was: {line}") from error
    return usage


def _as_text(name: str) -> str:
    """Keep a name on one line, and keep a spreadsheet from taking it for a formula."""
    name = CONTROL.sub("?", name).strip()
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) else name


def _check_appendable(table: Path) -> None:
    if table.suffix.lower() in (".gz", ".parquet", ".json", ".jsonl", ".tsv") or str(table) == "-":
        raise InputError(f"{table}: runs are appended to a plain CSV file; name one, as runs.csv")
    if table.exists():
        with _open_locked(table) as file:
            _read_header(file, table)
    elif not os.access(table.parent, os.W_OK):
        raise InputError(f"{table}: its folder does not exist or is not writable")


@contextmanager
def _open_locked(table: Path) -> Iterator[BinaryIO]:
    """Open the table under a lock of its own, which leaves no lock file beside it."""
    import fcntl  # Absent on Windows, where the rest of this module must still import.

    with open(table, "a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def _read_header(file: BinaryIO, table: Path) -> list[str]:
    """The table's columns in its own order, or none if it is empty."""
    file.seek(0)
    lines = file.read(_MAX_HEADER_BYTES).decode("utf-8-sig", errors="replace").splitlines()
    if not lines:
        return []
    columns = [column.strip().lower() for column in next(csv.reader(lines[:1]), [])]
    if missing := [column for column in RECORD_COLUMNS if column not in columns]:
        raise InputError(
            f"{table}, line 1: not a comma-separated table of recorded runs "
            f"(no column {', '.join(missing)}); record to another file"
        )
    return columns


def _append(table: Path, row: Mapping[str, object]) -> None:
    with _open_locked(table) as file:
        columns = _read_header(file, table)
        size = file.seek(0, os.SEEK_END)
        if columns:
            file.seek(size - 1)
            data = b"" if file.read(1) == b"\n" else b"\n"
        else:
            columns = list(RECORD_COLUMNS)
            data = _csv_line(columns)
        data += _csv_line([row.get(column) for column in columns])
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(size)  # Half a row would be read as a shorter run.
            raise


def _csv_line(values: Sequence[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(values)
    return text.getvalue().encode()
