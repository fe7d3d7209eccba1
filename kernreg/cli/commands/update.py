"""`kernreg update`."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import asdict
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import kernreg
from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.job_options import PolicyFile
from kernreg.cli.on_dask import Scheduler, cluster, file_of, job_batches
from kernreg.cli.output import AsJson, print_json, progress_bar, say
from kernreg.common.errors import InputError, collected_warnings, warn
from kernreg.common.files import locked
from kernreg.common.text import escaped

_MAX_SCORED = 100_000  # the last jobs of a long log
_MAX_SHIFTS = 20


@reads_tables
def update(
    model: Annotated[Path, Argument(help="A file that `kernreg fit` wrote.")],
    tables: Annotated[
        list[Path],
        Argument(
            metavar="TABLE...", help="New runs, or newer job logs and folders of them; - is stdin."
        ),
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="NEW", help="Write here, and leave MODEL as it is."),
    ] = None,
    target: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The target's column, for a model saved from Python."),
    ] = None,
    policy: PolicyFile = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
    *,
    reading: Reading,
) -> None:
    """Add new runs to a model, and tell what has changed."""
    from kernreg.loading import load

    model.stat()  # a wrong path must not leave a lock file
    # Held from reading to writing, so that two updates at once both count.
    with locked(output or model), progress_bar():
        fitted = load(model)
        if policy is not None and fitted.kind != "jobs":
            raise InputError(f"{model} makes no requests, so it takes no --policy")
        if fitted.kind != "jobs":
            news, message = _append(fitted, reading, tables, target, scheduler)
        elif target is None:
            with cluster(scheduler) as client:
                news, message = _observe(fitted, job_batches(reading, tables, client), policy)
        else:
            raise InputError(f"{model} learns every target of a job log, so it takes no --target")
        fitted.save(output or model)
    if as_json:
        print_json(news)
    else:
        say(message)


def _observe(model: Any, batches: Iterator[Any], policy: Path | None) -> tuple[dict[str, Any], str]:
    import pandas as pd

    from kernreg.report.writing import describe

    before = copy(model)
    last: list[pd.DataFrame] = []

    def noted(jobs: Any) -> Any:
        last[:] = [pd.concat([*last, jobs.tail(_MAX_SCORED)]).tail(_MAX_SCORED)]
        return _with_results(jobs)

    model.policy = policy or model.policy
    seen = model.observe(map(noted, batches)).last_observed_
    if seen.unidentified:
        warn(f"{seen.unidentified:,} jobs have no id or time, so a repeat would count them again")
    lines = [
        f"Added {seen.added:,} new jobs; {seen.replaced:,} unfinished ones got a newer record; "
        f"{seen.corrected:,} finished ones were corrected; {seen.known:,} were known already."
        + (f" {seen.too_old:,} were too old." if seen.too_old else "")
    ]
    identity = itemgetter("target", "group", "noticed")
    known = set(map(identity, before.summary()["shifts"]))
    shifts = [shift for shift in model.summary()["shifts"] if identity(shift) not in known]
    lines += _shifts_in_words(shifts)
    news = asdict(seen) | {"shifts": shifts, "score": None}
    # No new job may have a result, and learning has given the warnings.
    with suppress(InputError), collected_warnings():
        card = before.scorecard(last[0] if last else [])
        news["score"] = card.to_dict()
        lines += ["", "Before this update:", *describe(card).conclusion]
    return news, "\n".join(lines)


def _shifts_in_words(shifts: list[dict[str, Any]]) -> list[str]:
    lines = [
        f"  {s['target']} {s['change']:+.0%} in {escaped(s['group'])}"
        + (f", since {s['began']}" if s["began"] else "")
        for s in sorted(shifts, key=lambda shift: -abs(shift["change"]))[:_MAX_SHIFTS]
    ]
    if len(shifts) > _MAX_SHIFTS:
        lines.append(f"  and {len(shifts) - _MAX_SHIFTS:,} more; --json lists them all")
    return ["", "Lasting shifts:", *lines] if lines else []


def _with_results(jobs: Any) -> Any:
    from kernreg.jobs.table import has_values
    from kernreg.jobs.values import RESULTS

    if (jobs["state"] == "completed").any() and not any(has_values(jobs, n) for n in RESULTS):
        raise InputError(
            "no completed job has a run time or memory to learn from; with sacct, export Elapsed "
            "and MaxRSS"
        )
    return jobs


def _append(
    model: Any, reading: Reading, paths: list[Path], target: str | None, scheduler: str | None
) -> tuple[dict[str, Any], str]:
    from kernreg.formats.model_columns import Columns
    from kernreg.table_models import update_table

    columns = Columns.of(model).to_update(target)
    rows_before, groups_before = model.n_, dict(getattr(model, "models_", {}))
    with cluster(scheduler) as client:
        if client:
            kernreg.distributed.update(model, file_of(reading, *paths), target, client=client)
        else:
            update_table(model, partial(reading.table, paths), paths[0], columns)
    added = model.n_ - rows_before
    counts = {"appended": added, "rows": model.n_}
    message = f"Appended {added:,} rows, without looking for repeats; the model has {model.n_:,}."
    if columns.by:
        counts["refitted"] = [
            k for k, new in model.models_.items() if new is not groups_before.get(k)
        ]
        groups = f"{len(counts['refitted']):,} of {len(model.models_):,} groups"
        message += f"\nRefitted {groups} by {escaped(columns.by)}."
    return counts, message
