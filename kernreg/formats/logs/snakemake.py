"""Snakemake's benchmark files: one for each job, with a row for each repeat."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kernreg.common.errors import InputError, warn
from kernreg.common.text import column_key, listed
from kernreg.common.units import MIB, MINUTE
from kernreg.formats.cells.arrays import TEXT, Floats, first_known
from kernreg.formats.cells.numbers import numbers
from kernreg.formats.cells.quantities import durations, sizes
from kernreg.formats.cells.sheet import Cells, Sheet
from kernreg.formats.containers.record_sheet import RecordSheet
from kernreg.formats.containers.source import Source
from kernreg.formats.logs.job_columns import log_frame, read_or_nan, text_or_null

Rows = list[tuple[str, dict[str, Any]]]  # each with its place, for a message

_CLOCK = re.compile(r"(\d+ days?, )?\d+:\d\d:\d\d$")
_MISSING = ("", "-", "NA")
_FILE = "benchmark file"
_IN_DICT = r"""['"]\s*:\s*['"]?({})['"]?\s*[,}}]"""
_NUMBER = r"\d+(?:\.\d+)?(?:e-?\d\d?)?"
# Memory is sampled at the start and then every half second, so a shorter job shows its shell's.
_MIN_SAMPLED_SECONDS = 1
_FILLER = re.compile(r"(?i)bench(mark)?s?|bmk?|logs?|txt|tsv|csv|jsonl?|gz|zst|xz|bz2")
# Rules are usually lower-case words, and samples capitals or numbered.
_RULE = re.compile(r"(?!(sample|chr|rep|lane|run|batch|part|s)_?\d)[a-z]{2}[a-z0-9_]*")


def is_benchmark(header: Sequence[str]) -> bool:
    """Whether these are the columns of a benchmark file."""
    keys = set(map(column_key, header))
    return "s" in keys and bool(keys & {"h:m:s", "maxrss"})


def begins_benchmark(head: str, *, named: bool = False) -> bool:
    """Whether a file's first lines hold a benchmark's columns; if so `named`, `s` is enough."""
    lines = [re.split(r'[\s,;|"]+', line) for line in head[:2000].split("\n")[:10]]
    return any(map(is_benchmark, lines)) or (named and "s" in lines[0])


def as_written(source: Source) -> Rows | None:
    """The rows of a file that is just as Snakemake wrote it; None for any other.

    A workflow has thousands of these, and working out each one's layout takes ten times longer.
    """
    header, *rows = (line.split("\t") for line in source.head.split("\n")[:-1] or [""])
    untouched = header[:2] == ["s", "h:m:s"] and len(source.head) == source.size
    if not untouched or any(len(row) != len(header) or not _CLOCK.match(row[1]) for row in rows):
        return None
    return [
        (f"{source.name}, line {line}", dict(zip(header, row, strict=True)))
        for line, row in enumerate(rows, 2)
    ]


def rows_of(sheet: Sheet) -> Rows:
    """The rows of a benchmark in any layout."""
    if not {"s", "h:m:s"} & set(map(column_key, sheet.header)):
        raise InputError(f"{sheet.name} is no Snakemake benchmark, which has a column 's'")
    return [
        (sheet.place(int(line)), row)
        for batch in sheet.batches(sheet.header)
        for line, row in zip(batch.lines, batch.table.to_pylist(), strict=True)
    ]


def read_benchmarks(
    name: str, files: Iterable[tuple[PurePath, Rows]], scales: dict[str, float] | None = None
) -> pd.DataFrame:
    """One row for each repeat. Each path is relative to the folder that was asked for."""
    rows = [(place, row | {_FILE: path.as_posix()}) for path, some in files for place, row in some]
    sheet = RecordSheet(name, enumerate(row for _, row in rows), ignore_case=True)
    sheet.row_labels, sheet.scales = [place for place, _ in rows], scales or {}
    cells = Cells.of(sheet, sheet.header, sheet.batches(sheet.header))
    runtime = read_or_nan(cells, durations, "s")
    if np.isnan(runtime).any():
        runtime = first_known(runtime, read_or_nan(cells, durations, "h:m:s"))
    paths = text_or_null(cells, _FILE).to_pylist()
    rules = text_or_null(cells, "rule_name", missing=_MISSING).to_pylist()
    guessed = _guessed_rules({p for p, rule in zip(paths, rules, strict=True) if not rule}, name)
    columns = {
        "job_id": pa.array(paths, TEXT),
        "name": pa.array([rule or guessed[p] for p, rule in zip(paths, rules, strict=True)], TEXT),
        "runtime": runtime,
        "cpu_time": read_or_nan(cells, numbers, "cpu_time"),
        "requested_time": _total(cells, "resources", "runtime") * MINUTE,
        "memory": read_or_nan(cells, sizes, "max_rss", unit=MIB),
        "requested_memory": first_known(
            _total(cells, "resources", "mem_mb") * 1e6, _total(cells, "resources", "mem_mib") * MIB
        ),
        "cpus": read_or_nan(cells, numbers, "threads"),
        # A rerun overwrites the file, and is another job.
        "record_id": pa.array(
            [f"{PurePath(path).name} {s}" for path, s in zip(paths, runtime, strict=True)], TEXT
        ),
    }
    if (unsampled := (runtime < _MIN_SAMPLED_SECONDS) & (columns["memory"] > 0)).any():
        columns["memory_is_bound"] = unsampled
    if cells.peek("input_size_mb"):
        columns["file_size"] = _total(cells, "input_size_mb") * MIB
    if not np.isnan(gpus := _total(cells, "resources", "gpus?")).all():
        columns["gpus"] = gpus
    if any(queues := _entries(cells, "resources", "slurm_partition", r"""[^'"]+""")):
        columns["queue"] = pa.array([found[0] if found else None for found in queues], TEXT)
    jobs = log_frame(cells, columns)
    jobs.attrs["workflow"] = True
    return jobs


def _guessed_rules(paths: set[str], source: str) -> dict[str, str]:
    """The rule of each file that does not name it, with a warning unless the paths are clear."""
    guesses = {path: _guessed_rule(PurePath(path)) for path in paths}
    rules = {path: rule for path, (rule, _) in guesses.items()}
    if len(paths) > 1 and not all(clear for _, clear in guesses.values()):
        warn(
            f"{source}: the rules' names are guessed from the paths, as "
            f"{listed(sorted(set(rules.values())))}; snakemake --benchmark-extended records them"
        )
    return rules


def _guessed_rule(path: PurePath) -> tuple[str, bool]:
    """The part of the path that looks most like a rule, and whether no other does."""
    words = [word for word in path.name.split(".") if not _FILLER.fullmatch(word)]
    if ".bench" in path.name.lower():  # SAMPLE.RULE.benchmark.txt, as in Snakemake's tutorial
        words.reverse()
    parts = [folder for folder in path.parts[:-1] if not _FILLER.fullmatch(folder)] + words
    alike = list(dict.fromkeys(filter(_RULE.fullmatch, parts)))
    if alike:
        # RULE_SAMPLE cannot be told from a rule with a longer name.
        return alike[0], len(alike) == 1 and (len(parts) > 1 or alike[0].isalpha())
    if len(parts) == 1 and (trimmed := list(filter(_RULE.fullmatch, re.split("[_-]", parts[0])))):
        return "_".join(trimmed), False
    return next(iter(parts), path.name), False


def _entries(cells: Cells, name: str, key: str, value: str) -> list[list[str]]:
    """For each row, the matching values of a printed dict. The text is never evaluated."""
    column = cells.peek(name)
    pattern = re.compile((f"['\"]{key}" if key else "") + _IN_DICT.format(value))
    texts = [None] * cells.rows if column is None else column.values.to_pylist()
    return [pattern.findall(text or "") for text in texts]


def _total(cells: Cells, name: str, key: str = "") -> Floats:
    """One number of a printed dict, or the sum of them all."""
    found = _entries(cells, name, key, _NUMBER)
    return np.array([sum(map(float, amounts)) if amounts else np.nan for amounts in found], float)
