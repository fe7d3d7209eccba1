"""`kernreg usage`"""

import os
import re
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.job_options import Names, conditions, names_option, split_names
from kernreg.cli.output import AsJson, note, print_json, print_table, progress_bar, say
from kernreg.cli.reporting import ReportPath, check_report, save_report
from kernreg.common.errors import InputError
from kernreg.common.files import check_destination
from kernreg.common.text import listed

if TYPE_CHECKING:
    from kernreg.workload.usage import Usage

_ROWS = 25
_USUAL_PERIOD = "7d"  # where Slurm is asked


By = Annotated[Names, names_option("user, account, month, any column, or job to list the jobs.")]
Users = Annotated[Names, names_option("Only these users; lists their jobs unless --by is given.")]
Accounts = Annotated[Names, names_option("Only these accounts.")]
States = Annotated[Names, names_option("Only jobs in these states, such as timeout,OOM.")]
NotStates = Annotated[Names, names_option("Only jobs in other states.")]
Where = Annotated[Names, names_option("Only jobs with one of these values.", "COLUMN=A,B")]
Columns = Annotated[Names, names_option("Show these too, such as wait,NodeList.")]


@reads_tables
def usage(
    jobs: Annotated[
        Path, typer.Argument(help="A job log; - is standard input, and `sacct` asks Slurm.")
    ],
    ids: Annotated[
        list[str] | None,
        typer.Argument(help="More logs of that suffix; or only these jobs: ids or output files."),
    ] = None,
    by: By = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="A date, a time, or back from now: 7d.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="The first moment after the period.")
    ] = None,
    user: Users = None,
    account: Accounts = None,
    state: States = None,
    not_state: NotStates = None,
    where: Where = None,
    columns: Columns = None,
    sort: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Largest first; for an efficiency, lowest first."),
    ] = None,
    rows: Annotated[
        int, typer.Option(min=0, help="The most rows of a table to print; 0 is all.")
    ] = _ROWS,
    model: Annotated[
        Path | None, typer.Option(help="Suggest this job model's standing requests.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT.csv", help="Write all rows; - prints them."),
    ] = None,
    report: ReportPath = None,
    as_json: AsJson = False,
    *,
    reading: Reading,
) -> None:
    """Show what jobs asked for and used, what that wasted, and what to ask for instead."""
    from kernreg.formats.writing import write_table
    from kernreg.loading import load
    from kernreg.workload.usage import usage as find_usage

    live = str(jobs) == "sacct" and not jobs.is_file()
    # A shell pattern gives several logs, which must not be taken for output files.
    logs = [jobs, *(Path(text) for text in ids or () if not live and _is_like(text, jobs))]
    ids = [text for text in ids or () if Path(text) not in logs]
    inputs = [*logs, *([model] if model else [])]
    check_report(report, *inputs, output=output)
    printing = str(output) == "-"
    if printing and as_json:
        raise InputError("--json and -o - both write to standard output; give one of them")
    if output is not None and not printing:
        check_destination(output, *inputs)
    wanted = _conditions(ids, user, account, state, not_state, where)
    names = _split(by) or (["job"] if ids or user else ["user"])
    more = _split(columns)
    with progress_bar():
        if live:
            since = since or (None if ids else _USUAL_PERIOD)
            table = _ask_slurm(wanted, since, [*names, *more, *wanted])
        else:
            table = reading.jobs(logs)
        result = find_usage(
            table,
            names,
            since,
            until,
            where=wanted,
            model=None if model is None else load(model),
            columns=more if names == ["job"] else (),
        )
    result = result if sort is None else result.sorted_by(sort)
    more = [result.column(name) for name in more]
    if output is not None:
        write_table(result.table, output)
    if as_json:
        print_json(result.to_dict())
    elif not printing:
        _print(result, more, rows, latest=not (result.by or sort))
    if output is not None and not printing:
        note(f"Wrote {output}")
    save_report(report, result, jobs)


def _split(values: list[str] | None) -> list[str]:
    return split_names(values) or []


def _is_like(text: str, log: Path) -> bool:
    return os.path.exists(text) and Path(text).suffix == log.suffix and str(log) != "-"


def _conditions(ids: list[str] | None, *options: list[str] | None) -> dict[str, list[str]]:
    from kernreg.jobs.selection import known_state
    from kernreg.jobs.states import STATES

    users, accounts, states, others, where = options
    wanted = {"user": _split(users), "account": _split(accounts), "job_id": ids or []}
    if states or others:
        unwanted = set(map(known_state, _split(others)))
        wanted["state"] = [
            s for s in map(known_state, _split(states) or STATES) if s not in unwanted
        ]
        if not wanted["state"]:
            raise InputError("--state and --not-state leave no state")
    return conditions(where, {name: values for name, values in wanted.items() if values})


def _ask_slurm(wanted: dict[str, list[str]], since: str | None, columns: list[str]) -> Any:
    from kernreg.jobs.schema import our_name
    from kernreg.jobs.selection import id_candidates, moment
    from kernreg.schedulers.slurm.accounting import read_accounting

    options = [f"--user={','.join(wanted['user'])}" if "user" in wanted else "--allusers"]
    if "job_id" in wanted:
        ids = (each for text in wanted["job_id"] for each in id_candidates(text))
        if not (numbers := [each for each in ids if re.fullmatch(r"\d{1,9}(_\d{1,9})?", each)]):
            raise InputError(f"there is no job's id in {listed(wanted['job_id'])}")
        options.append(f"--jobs={','.join(numbers)}")
    if since is not None:
        options.append(f"--starttime={moment(since, 'since'):%Y-%m-%dT%H:%M:%S}")
    table = read_accounting(*options, more=["JobIDRaw", *(n for n in columns if not our_name(n))])
    if table.empty:
        raise InputError(f"sacct {' '.join(options)} lists no job")
    return table


def _print(result: "Usage", more: list[str], most: int, latest: bool) -> None:
    from kernreg.workload import usage_text

    say("\n".join(usage_text.findings(result)))
    table, advice = result.table, usage_text.worth_changing(result)
    if len(advice):
        shown = advice.head(most or len(advice))
        say(f"\n{fill(usage_text.ADVICE_LEGEND, 100)}\n")
        print_table(*usage_text.advice_table(result, shown))
        _left_out(len(advice) - len(shown), "more")
    shown = table if not most else table.tail(most) if latest else table.head(most)
    if len(shown):
        say()
        print_table(*usage_text.main_table(result, shown, more))
        _left_out(len(table) - len(shown), "earlier" if latest else "more")
        say(f"\n{fill(usage_text.LEGEND, 100)}")


def _left_out(count: int, which: str) -> None:
    if count:
        say(f"... and {count:,} {which}; --rows 0 prints them all.")
