"""From an opened sheet to a table, by the format's meaning and the user's options."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd
import pyarrow as pa

from kernreg.common.errors import InputError, warn
from kernreg.common.files import PathLike
from kernreg.common.optional import text_dtype
from kernreg.common.text import column_key, listed
from kernreg.formats.cells.arrays import matches
from kernreg.formats.cells.collecting import collect
from kernreg.formats.cells.plain import frame_of, original_table, typed_columns
from kernreg.formats.cells.sheet import Cells, Column, Sheet
from kernreg.formats.column_choices import ColumnChoices, as_options
from kernreg.formats.detection import FORMATS, Opened
from kernreg.formats.logs import htcondor, job_sheets, nextflow, pbs, snakemake
from kernreg.formats.logs.job_columns import StateError, job_columns, kept_name
from kernreg.formats.logs.slurm import sacct, server_records
from kernreg.formats.logs.unit_checks import check_units
from kernreg.jobs.column_names import MATTERING, find_column, match_columns, split_unit, suggested
from kernreg.jobs.schema import COLUMNS, CORE_COLUMNS, TEXT_COLUMNS, names_jobs
from kernreg.jobs.table import as_job_table, has_values

Paths = PathLike | Sequence[PathLike]
# The table and, if that was asked for and is possible, the same rows as the file has them.
Tables = tuple[pd.DataFrame, pd.DataFrame | None]

_DECIMAL_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}
_LOGS = {
    "sacct": sacct.read_sacct,
    "slurmdbd": server_records.read_job_table,
    "htcondor": htcondor.read_htcondor,
    "pbs": pbs.read_pbs,
    "nextflow": nextflow.read_trace,
    "snakemake": snakemake.read_benchmarks,
}


@dataclass(frozen=True)
class Options:
    """The arguments of `read_jobs` and `read_table`, and the purpose of this reading."""

    format: str | None = None
    columns: Mapping[str, str] | None = None
    join: Paths | None = None
    text: Collection[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    wanted: Sequence[str] | None = None
    numeric: Collection[str] = ()
    as_jobs: bool = False
    with_original: bool = False
    is_side: bool = False  # a table to join, from which nothing is derived
    # The format and the sheet, if the caller has opened a part of a large table itself.
    opened: tuple[str, Sheet] | None = None
    choices: ColumnChoices = field(default_factory=ColumnChoices)

    def __post_init__(self) -> None:
        self.choices.columns.update(self.columns or {})
        for name, value, choices in (
            ("format", self.format, FORMATS),
            ("decimal mark", self.decimal, tuple(_DECIMAL_MARKS)),
            ("date order", self.date_order, ("dmy", "mdy")),
        ):
            if value is not None and value not in choices:
                raise InputError(f"unknown {name} {value!r}; use one of {listed(choices)}")


def read_opened(opened: Opened, path: str, options: Options) -> Tables:
    """The table of what `open_file` gave for this path."""
    kind, content = opened
    if isinstance(content, pd.DataFrame):
        return _from_log(content, Sheet(path, []), options), None
    content.decimal = _DECIMAL_MARKS.get(options.decimal or "", content.decimal)
    content.date_order = options.date_order
    if kind not in _LOGS:
        return _from_sheet(content, kind, options)
    replace(options.choices, found=set()).renamed(content.header, content)  # for the units
    jobs = _LOGS[kind](content)
    if len(jobs) and not any(has_values(jobs, name) for name in CORE_COLUMNS):
        raise InputError(f"{content.name} has no field of {kind}; it has {listed(content.header)}")
    return _from_log(jobs, content, options), None


def _from_sheet(sheet: Sheet, kind: str, options: Options) -> Tables:
    """A table whose columns mean what their names say."""
    renamed = options.choices.renamed(sheet.header, sheet)
    if not options.join:  # else the joined table may have them
        options.choices.check_found(sheet.header, sheet.name)
    names = {name: renamed.get(name, name) for name in sheet.header}
    jobs = options.as_jobs or kind != "table" or names_jobs(names.values())
    if jobs:
        names = job_sheets.our_names(sheet.header, renamed, kind)
    elif len(set(names.values())) < len(names):
        raise InputError(f"--column names a column that {sheet.name} has already")
    text, numeric = (_called(some, names) for some in (options.text, options.numeric))
    if jobs:
        text |= {name for name, ours in names.items() if ours in TEXT_COLUMNS}
    as_written = text | _called(["WNMEMORY"], names)  # how that is written tells what it means
    cells = collect(sheet, _columns_to_read(names, kind, jobs, options, sheet.name), as_written)
    original = original_table(cells, text) if options.with_original else None
    if not jobs:
        read = {name: names[name] for name in cells.columns}
        columns = typed_columns(cells, read, text, numeric, strict=True)
        return frame_of(columns, cells.rows), original
    kind = "table" if options.is_side else kind
    try:
        table = job_sheets.job_table(cells, names, kind, text, numeric)
    except StateError as error:
        raise InputError(f"{error}. Try {as_options(_with_state(cells, names))}") from None
    if sheet.unlisted:
        table.attrs["unlisted"] = sheet.unlisted
    if options.is_side:
        return table, None
    table = as_job_table(table)
    if options.as_jobs and kind == "table" and not options.join:
        _check_job_columns(table, names, cells)
    return table, original


def _with_state(cells: Cells, names: Mapping[str, str]) -> dict[str, str]:
    """The choices for a table whose `state` is something else."""
    others = (column for column in cells.columns.values() if names[column.name] not in COLUMNS)
    better = next((c.name for c in others if c.is_text and job_sheets.holds_states(c)), None)
    wrong = next(name for name, ours in names.items() if ours == "state")
    return suggested(names) | ({"state": better} if better else {"source_state": wrong})


def _check_job_columns(jobs: pd.DataFrame, names: Mapping[str, str], cells: Cells) -> None:
    sheet, choices = cells.sheet, suggested(names)
    if len(jobs.columns) and not any(name in COLUMNS for name in jobs.columns):
        raise InputError(
            f"{sheet.name} has none of the job table's columns, such as job_id, user or runtime. "
            f"It has {listed(sheet.header)}; say which is which, as in "
            f"{as_options(choices or {'OURS': 'THEIRS'})}"
        )
    lacking = [name for name in choices if name in MATTERING]
    if "runtime" in choices and ("state" in jobs or column_key(choices["runtime"]) != "walltime"):
        lacking = ["runtime"]
    if lacking:
        hint = f"{sheet.name} has no column {listed(lacking)}. Try {as_options(choices)}"
        warn(hint, kind="unused_columns", place=sheet.name)
    stated = {*sheet.scales, *sheet.units, *(n for n in names if split_unit(n)[1])}
    bare = {names[n]: n for n, c in cells.columns.items() if n not in stated and _is_bare(c)}
    check_units(jobs, bare, sheet.name)


def _is_bare(column: Column) -> bool:
    return not (column.is_text and matches(column.values[:100], r"\d ?[A-Za-z:]").any())


def _columns_to_read(
    names: dict[str, str], kind: str, jobs: bool, options: Options, source: str
) -> list[str]:
    if options.wanted is None or kind in ("bookkeeping", "panda"):  # which derive from many
        return list(names)
    known = dict.fromkeys([*names.values(), *(job_sheets.DERIVED_FROM if jobs else ())])
    kept = match_columns(options.wanted, known, source)
    if jobs:
        kept += [name for wanted in kept for name in job_sheets.DERIVED_FROM.get(wanted, ())]
        kept += job_sheets.ALWAYS_READ
    return [name for name, ours in names.items() if ours in kept]


def _called(some: Collection[str], names: Mapping[str, str]) -> set[str]:
    """The file's columns that have one of these names, before or after renaming."""
    keys = set(map(column_key, [some] if isinstance(some, str) else some))
    return {name for name, ours in names.items() if {column_key(name), column_key(ours)} & keys}


def _from_log(jobs: pd.DataFrame, log: Sheet, options: Options) -> pd.DataFrame:
    """Apply `columns` and `text` to a log, whose other columns are there under their own names."""
    sheet, rows = Sheet(log.name, [], date_order=options.date_order, row_word="job"), len(jobs)
    jobs = jobs.reset_index(drop=True)
    # A field that the format has used itself was read in the unit that was given for it.
    used = [name for name in log.scales if kept_name(name) not in jobs]
    done = options.choices.renamed(used, log).values()
    # The source's CPUTime, say, was kept as source_CPUTime, and is not our cpu_time.
    hidden = {name: name.removeprefix("source_") for name in jobs if name.startswith("source_")}
    shadowed = set(map(column_key, hidden.values()))
    header = {hidden.get(n, n): n for n in jobs if n in hidden or column_key(n) not in shadowed}
    for written, ours in options.choices.renamed(header, sheet).items():
        if ours in done:
            continue
        theirs = header[written]
        ours = find_column(ours, COLUMNS) or ours
        jobs[ours] = jobs[theirs]
        if ours in COLUMNS and theirs not in COLUMNS:
            values = pa.table(jobs[[theirs]])[theirs]
            parsed = job_columns({ours: Column(written, values, sheet, [range(1, rows + 1)])})
            jobs[ours] = frame_of(parsed, rows)[ours]
    for name in _called(options.text, {name: name for name in jobs if name not in COLUMNS}):
        jobs[name] = jobs[name].astype(text_dtype())
    return as_job_table(jobs)
