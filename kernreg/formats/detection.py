"""Telling the format of a file from its content, and opening it."""

import itertools
import re
from functools import partial

import pandas as pd

from kernreg.common.errors import InputError
from kernreg.formats.cells.sheet import Sheet
from kernreg.formats.containers import parquet, workbook
from kernreg.formats.containers.delimited import DelimitedSheet
from kernreg.formats.containers.fixed_width import FixedWidthSheet, find_dashes
from kernreg.formats.containers.json_text import is_json, json_records
from kernreg.formats.containers.layout import find_layout
from kernreg.formats.containers.record_sheet import record_sheet
from kernreg.formats.containers.source import Source
from kernreg.formats.logs import bookkeeping, htcondor, nextflow, pbs, snakemake, swf
from kernreg.formats.logs.bookkeeping_xml import report_sheet
from kernreg.formats.logs.job_sheets import is_eagle, is_panda
from kernreg.formats.logs.slurm import server_records
from kernreg.formats.logs.slurm.fields import is_sacct, mend, sacct_layout
from kernreg.formats.logs.slurm.json_jobs import is_slurm_job, sacct_rows
from kernreg.jobs.schema import names_jobs

FORMATS = (
    *("csv", "parquet", "jsonl", "sacct", "htcondor", "pbs", "swf"),
    *("nextflow", "snakemake", "eagle", "panda", "bookkeeping"),
)
# These say how rows are stored, not what their columns mean.
CONTAINERS = ("csv", "parquet", "jsonl")
ROW_BY_ROW = ("table", "eagle", "panda")  # in other formats, several rows can make one job
_NOT_READ = (
    "which kernreg does not read; make a CSV file of it, with the columns job_id, user, name, "
    "state, submit, start, end, requested_time and cpus (docs/scheduler-logs.md has an example)"
)
# Other logs, and listings that round or leave out what we need: their start, and the way in.
_LISTINGS = {
    r"ID +OWNER +(SUBMITTED +RUN_TIME|HOST\(S\))|OWNER +BATCH_NAME +SUBMITTED": "the default "
    "listing of condor_history or condor_q, without years or requests; add -long or -json",
    r"<!DOCTYPE classads|<classads>": "HTCondor's XML; use -long or -json",
    r"Job ID +(Name +User +Time Use|Username +Queue)|Job Id: \S+\n +Job_Name =": "the output of "
    "qstat; pass the server's accounting logs, in server_priv/accounting",
    r"JobId=\d+ .*JobName=|Job ID: \d+\n(.*\n)?Cluster: ": "the output of scontrol or seff; "
    "use sacct --parsable2",
    r"TIMESTAMP\s+DURATION\s+RUN NAME": "the list of `nextflow log`; pass a run's trace file, "
    "from -with-trace",
    r"\w{3}-\d\d [\d:.]+ \[main\] ": "Nextflow's own log; pass a trace file, from -with-trace",
    r"Building DAG of jobs": "Snakemake's own log; pass the folder of its benchmark files",
    r"\d{3} \(\d+\.\d+\.\d+\) \d": "HTCondor's event log; use condor_history -userlog FILE -long",
    r"\[\d{4}-[\d-]+T[\d:.]+\] .*JobId=": "slurmctld's log; use sacct or the completion log",
    r"[^:\s]+:[^:\s]+:(?:[^:\n]*:){3}\d+:[^:\n]*:-?\d+(?::\d+){4}:|={20,}\nqname ": "Grid Engine's "
    f"accounting, {_NOT_READ}",
    r'"JOB_\w+" "\d|JOBID +USER +STAT |Job <\d+': f"LSF's accounting, {_NOT_READ}",
}

Opened = tuple[str, Sheet | pd.DataFrame]


def open_file(source: Source, format: str | None) -> Opened:
    """The format, and the sheet to read it from; or the job table, for SWF."""
    if source.magic.startswith(parquet.MAGIC) or format == "parquet":
        sheet: Sheet = parquet.ParquetSheet(source.name, [source])
        return meaning(sheet, format), sheet
    if source.magic.startswith(workbook.MAGIC):
        source = workbook.as_text(source)
    head = source.head
    for start, what in _LISTINGS.items():
        if format not in CONTAINERS and re.search(f"(?im)^ *({start})", head[:2000]):
            raise InputError(f"{source.name} is {what}")
    if format == "swf" or (format is None and swf.is_swf(head)):
        return "swf", swf.read_swf(source)
    if format == "pbs" or (format is None and pbs.is_accounting_log(head)):
        return "pbs", pbs.accounting_sheet(source.name, [source])
    if head.lstrip().startswith(("<?xml", "<!", "<Job", "<html")):
        return "bookkeeping", report_sheet(source.name, [source])
    if format == "jsonl" or (format != "csv" and is_json(head)):
        return _open_json(source, format)
    if format in (None, "htcondor") and htcondor.is_long_listing(head):
        return "htcondor", record_sheet(source.name, htcondor.long_ads(source), ignore_case=True)
    if format in (None, "sacct") and server_records.is_completion_log(head):
        return "sacct", record_sheet(source.name, server_records.completions(source))
    if format in (None, "nextflow") and (trace := nextflow.sheet_with_scripts(source)):
        return "nextflow", trace
    slurm = format == "sacct" or (format is None and not snakemake.begins_benchmark(head))
    if slurm and (layout := sacct_layout(head)):
        mender = None if layout.quoted else partial(mend, layout.header, separator=layout.separator)
        return "sacct", DelimitedSheet(source, layout, mender)
    if format != "csv" and (dashes := find_dashes(head)):
        sheet = FixedWidthSheet(source, dashes)
    else:
        sheet = DelimitedSheet(source, find_layout(head, source.name))
    return meaning(sheet, format), sheet


def meaning(sheet: Sheet, format: str | None) -> str:
    """Whose column names these are; "table" if they are ours or nobody's."""
    if format is not None and format not in CONTAINERS:
        return format
    if bookkeeping.is_export(sheet.header):
        return "bookkeeping"
    if is_eagle(sheet.header):
        return "eagle"
    if is_panda(sheet.header):
        return "panda"
    if server_records.is_job_table(sheet.header):
        return "slurmdbd"
    if format is None and htcondor.is_table_of_ads(sheet.header) and not names_jobs(sheet.header):
        return "htcondor"
    if format is None and sheet.cells_are_text:
        if nextflow.is_trace(sheet.header):
            return "nextflow"
        if snakemake.is_benchmark(sheet.header):
            return "snakemake"
        # Last, since the others may have a `jobid` and a `max_rss` too.
        if is_sacct(sheet.header, sheet.separator):
            return "sacct"
    return "table"


def _open_json(source: Source, format: str | None) -> tuple[str, Sheet]:
    records = json_records(source)
    first = next(records, None)
    if first is None:
        return "jobs", record_sheet(source.name, [])
    records = itertools.chain([first], records)
    if format in (None, "sacct") and is_slurm_job(first[1]):
        return "sacct", record_sheet(source.name, sacct_rows(source.name, records))
    if format == "htcondor" or (format is None and htcondor.is_job_ad(first[1])):
        return "htcondor", record_sheet(source.name, records, ignore_case=True)
    if first[1] and all(isinstance(value, dict | list) for value in first[1].values()):
        raise InputError(
            f"{source.name}: JSON must have one object for each row, as from pandas' "
            "to_json(orient='records'), or be the output of sacct or condor_history"
        )
    sheet = record_sheet(source.name, records)
    return meaning(sheet, format), sheet
