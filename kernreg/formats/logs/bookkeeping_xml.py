"""LHCb Bookkeeping reports: one XML file for each step of a job."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from xml.parsers import expat

from kernreg.common.errors import InputError, warn
from kernreg.common.text import counted
from kernreg.common.units import MIB
from kernreg.formats import limits
from kernreg.formats.cells.sheet import Sheet
from kernreg.formats.containers.record_sheet import record_sheet
from kernreg.formats.containers.source import Source


def report_sheet(name: str, sources: Iterable[Source]) -> Sheet:
    """One row for each report. A few damaged files among many are counted and left out."""
    reports: dict[tuple[tuple[str, Any], ...], str] = {}
    problems = []
    copies = 0
    for source in sources:
        try:
            fields = tuple(_read_report(source).items())
        except InputError as problem:
            problems.append(problem)
            continue
        copies += fields in reports
        reports.setdefault(fields, source.name)
    if len(problems) > len(reports):
        raise problems[0]
    if problems:
        warn(f"{name}: skipped {counted(len(problems), 'file')}; the first: {problems[0]}")
    if copies:
        warn(f"{name}: skipped {counted(copies, 'report')} that another file repeats exactly")
    sheet = record_sheet(name, enumerate(map(dict, reports)), ignore_case=True)
    return replace(sheet, row_labels=list(reports.values()))


def _read_report(source: Source) -> dict[str, Any]:
    """The job's parameters. Of its output files' only the event type is the job's too."""
    fields: dict[str, Any] = {"InputFiles": 0, "OutputFiles": 0}
    depth = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > limits.NESTING:
            raise InputError(f"{source.name} nests more than {limits.NESTING} levels, the limit")
        if depth == 1:
            if tag != "Job":
                raise InputError(f"{source.name} is XML, but not a Bookkeeping <Job> report")
            fields.update({k: v for k, v in attributes.items() if k.startswith("Config")})
        elif depth == 2 and tag == "TypedParameter" and attributes.get("Name"):
            fields[attributes["Name"]] = attributes.get("Value")
            limits.check_columns(len(fields), source.name)
        elif depth == 2 and tag in ("InputFile", "OutputFile"):
            fields[tag + "s"] = int(fields[tag + "s"]) + 1
        elif depth == 3 and attributes.get("Name") in ("EventTypeId", "EventType"):
            fields.setdefault("EventType", attributes.get("Value"))

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1

    def doctype(name: str, system: str | None, public: str | None, has_subset: bool) -> None:
        if has_subset:
            raise InputError(
                f"{source.name} declares XML entities or other markup in its DOCTYPE, which "
                "kernreg never expands; real reports only name book.dtd"
            )

    text = next(source.texts(limits.XML_REPORT_BYTES), "")
    if len(text) > limits.XML_REPORT_BYTES:
        size = limits.XML_REPORT_BYTES // MIB
        raise InputError(f"{source.name} is larger than {size} MiB, the limit for a report")
    # Expat opens no file itself: without an external entity handler, book.dtd is never read.
    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.StartDoctypeDeclHandler = doctype
    try:
        parser.Parse(text.lstrip(), True)  # as text, so its declared encoding is ignored
    except expat.ExpatError as error:
        raise InputError(f"{source.name} is not well-formed XML: {error}") from None
    return fields
