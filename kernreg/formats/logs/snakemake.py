"""Snakemake's benchmark files: one for each job, with a row for each repeat."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kernreg.common.errors import InputError, warn
from kernreg.common.text import column_key, listed
from kernreg.common.units import MIB, MINUTE
from kernreg.formats.cells.arrays import TEXT, Floats, first_known, positive
from kernreg.formats.cells.numbers import numbers
from kernreg.formats.cells.quantities import durations, sizes
from kernreg.formats.cells.sheet import Cells, Sheet
from kernreg.formats.containers.record_sheet import record_sheet
from kernreg.formats.containers.source import Source
from kernreg.formats.logs.job_columns import log_frame, text_or_null
from kernreg.jobs.column_names import find_column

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
    _check_header(sheet)
    return [
        (sheet.place(int(line)), row)
        for batch in sheet.batches(sheet.header)
        for line, row in zip(batch.lines, batch.table.to_pylist(), strict=True)
    ]


def _check_header(sheet: Sheet) -> None:
    if not find_column(("s", "h:m:s"), sheet.header):
        raise InputError(f"{sheet.name} is no Snakemake benchmark, which has a column 's'")


def benchmark_sheet(name: str, files: Iterable[tuple[PurePath, Rows]]) -> Sheet:
    """The rows of many files. Each path is relative to the folder that was asked for."""
    rows = [(place, row | {_FILE: path.as_posix()}) for path, some in files for place, row in some]
    sheet = record_sheet(name, enumerate(row for _, row in rows), ignore_case=True)
    return replace(sheet, row_labels=[place for place, _ in rows], header=sheet.header or ["s"])


def read_benchmarks(sheet: Sheet) -> pd.DataFrame:
    """One row for each repeat."""
    _check_header(sheet)
    cells = Cells.of(sheet)
    runtime = durations(cells.use("s"))
    if np.isnan(runtime).any():
        runtime = first_known(runtime, durations(cells.use("h:m:s")))
    paths = text_or_null(cells, _FILE).fill_null(PurePath(sheet.name).name).to_pylist()
    rules = text_or_null(cells, "rule_name", missing=_MISSING).to_pylist()
    nameless = {path for path, rule in zip(paths, rules, strict=True) if not rule}
    guessed = _guessed_rules(nameless, sheet.name)
    memory = sizes(cells.use("max_rss"), unit=MIB)
    queues = _entries(cells, "resources", "slurm_partition", r"""[^'"]+""")
    columns = {
        "job_id": pa.array(paths, TEXT),
        "name": pa.array([rule or guessed[p] for p, rule in zip(paths, rules, strict=True)], TEXT),
        "runtime": runtime,
        "cpu_time": positive(numbers(cells.use("cpu_time"))),  # 0 if no sample caught the job
        "requested_time": _total(cells, "resources", "runtime") * MINUTE,
        "memory": memory,
        "memory_is_bound": (runtime < _MIN_SAMPLED_SECONDS) & (memory > 0),
        "requested_memory": first_known(
            _total(cells, "resources", "mem_mb") * 1e6, _total(cells, "resources", "mem_mib") * MIB
        ),
        "cpus": numbers(cells.use("threads")),
        # A rerun overwrites the file, and is another job.
        "record_id": pa.array(
            [f"{PurePath(path).name} {s}" for path, s in zip(paths, runtime, strict=True)], TEXT
        ),
        "file_size": _total(cells, "input_size_mb") * MIB,
        "gpus": _total(cells, "resources", "gpus?"),
        "queue": pa.array([found[0] if found else None for found in queues], TEXT),
    }
    for name, key, unit in (("time", "runtime", MINUTE), ("memory", "mem_mb", 1e6)):
        # The rule's own request, which our profile has replaced.
        columns[f"asked_{name}"] = _total(cells, "resources", f"asked_{key}") * unit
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
    pattern = re.compile((f"['\"]{key}" if key else "") + _IN_DICT.format(value))
    return [pattern.findall(text or "") for text in cells.peek(name).values.to_pylist()]


def _total(cells: Cells, name: str, key: str = "") -> Floats:
    """One number of a printed dict, or the sum of them all."""
    found = _entries(cells, name, key, _NUMBER)
    return np.array([sum(map(float, amounts)) if amounts else np.nan for amounts in found], float)
