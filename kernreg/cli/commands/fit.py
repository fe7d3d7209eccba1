"""`kernreg fit`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.job_options import Groups, Names, PolicyFile, WorkRisk, split_names
from kernreg.cli.on_dask import Scheduler, cluster, file_of, job_batches
from kernreg.cli.output import note, print_json, progress_bar
from kernreg.cli.reporting import ReportPath, check_report, print_result, save_report
from kernreg.common.errors import InputError
from kernreg.common.files import check_destination, locked
from kernreg.common.validation import check_choice
from kernreg.estimators.registry import methods, regressor_class

_SIGNS_OF_A_LOG = ("job_id", "user", "name", "submit", "start", "end", "job_type", "events")


@reads_tables
def fit(
    tables: Annotated[
        list[Path],
        Argument(
            metavar="TABLE...",
            help="A table of past runs, or job logs and folders of them; - is stdin.",
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    target: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="What to predict. Without it, learn requests from a job log."
        ),
    ] = None,
    features: Annotated[
        Names,
        Option(
            metavar="A,B",
            help="Predict from these columns only; for a job log, from these too. Repeatable.",
        ),
    ] = None,
    ignore: Annotated[Names, Option(metavar="A,B", help="Leave these columns out.")] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="One model for each value of this column.")
    ] = None,
    method: Annotated[
        str | None,
        Option(
            help="kernel (default), mle or linear; for a job log also history, workflow or auto."
        ),
    ] = None,
    kernel: Annotated[
        str | None,
        Option(
            help="exponential_quadratic (default), hyperbola_quadratic, uniform or linear_fraction."
        ),
    ] = None,
    criterion: Annotated[str | None, Option(help="press (default), press_star or stepss.")] = None,
    condense: Annotated[
        bool | None,
        Option("--condense", help="Keep few weighted rows: small and quick, but it cannot learn."),
    ] = None,
    risk: Annotated[
        float | None, Option(help="Job logs: the share of jobs that may exceed their time. 0.05.")
    ] = None,
    memory_risk: Annotated[float | None, Option(help="The same for memory. 0.01.")] = None,
    work_risk: WorkRisk = None,
    groups: Groups = None,
    only: Annotated[
        Names, Option(metavar="A,B", help="Job logs: learn these targets only.")
    ] = None,
    policy: PolicyFile = None,
    cap: Annotated[
        bool | None, Option(help="Job logs: never ask for more time than the job itself does.")
    ] = None,
    search: Annotated[bool | None, Option(help="Has no effect.")] = None,
    seed: Annotated[int, Option(min=0, help="Seed of the search.")] = 0,
    report: ReportPath = None,
    scheduler: Scheduler = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    *,
    reading: Reading,
) -> None:
    """Fit a model to a table of runs or to a job log."""
    for path in tables:
        check_destination(output, path)
        check_report(report, path, output=output)
    table = tables[0]
    examples: tuple[Any, ...] = ()
    kernel_options = _given(kernel=kernel, criterion=criterion)
    job_options = _given(risk=risk, memory_risk=memory_risk, work_risk=work_risk, cap=cap)
    job_options |= _given(groups=split_names(groups), policy=policy, search=search)
    job_options |= _given(only=split_names(only))
    with progress_bar():
        if target is None:
            _refuse(
                kernel_options | _given(ignore=ignore, by=by, condense=condense), "with --target"
            )
            job_options |= {"features": split_names(features), "random_state": seed}
            with cluster(scheduler) as client:
                batches = job_batches(reading, tables, client)
                model = _fit_job_log(batches, tables, method or "auto", job_options)
        else:
            _refuse(job_options, "to a job log without --target")
            model = _blank(method or "kernel", by, kernel_options, seed)
            if not hasattr(model.estimator if by else model, "condense"):
                _refuse(_given(condense=condense), "to --method kernel")
            with cluster(scheduler) as client:
                names = target, split_names(features) or [], split_names(ignore) or []
                examples = _fit_table(model, reading, tables, names, client)
            model = model.condense() if condense else model
    with locked(output):
        model.save(output)
    target = model.notes.get("target")
    if as_json:
        print_json(_given(target=target) | model.summary())
    else:
        print_result(model)
        note(f"Wrote {output}")
    save_report(report, model, table, *examples)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _refuse(options: dict[str, Any], where: str) -> None:
    for name in options:
        raise InputError(f"--{name.replace('_', '-')} applies only {where}")


def _blank(method: str, by: str | None, kernel_options: dict[str, Any], seed: int) -> Any:
    from kernreg.estimators.grouped import GroupedRegressor
    from kernreg.estimators.kernel.settings import read_task

    estimator = regressor_class(check_choice(method, "--method with --target", methods()))()
    known = estimator.get_params()
    _refuse({k: v for k, v in kernel_options.items() if k not in known}, "to --method kernel")
    estimator.set_params(**kernel_options, **dict.fromkeys(known.keys() & {"random_state"}, seed))
    if kernel_options:  # before a long table is read
        read_task(estimator.kernel, estimator.criterion, estimator.tol)
    return GroupedRegressor(by, estimator) if by else estimator


def _fit_table(
    model: Any, reading: Reading, paths: list[Path], names: tuple[Any, ...], client: Any
) -> tuple[Any, ...]:
    """The examples, if they were in memory. `names` are the target, features and ignored ones."""
    from kernreg.table_models import Wanted, fit_table

    if client is None:
        return fit_table(model, partial(reading.table, paths), paths[0], Wanted(*names))
    from kernreg.distributed.fitting import fit_source

    return fit_source(client, model, file_of(reading, *paths), Wanted(*names))


def _fit_job_log(
    batches: Iterator[Any], paths: list[Path], method: str, options: dict[str, Any]
) -> Any:
    from kernreg.formats.model_columns import origin_of
    from kernreg.jobs.predictor import JobPredictor
    from kernreg.jobs.table import has_values

    model = JobPredictor(method, options.pop("only", None), **options)

    def checked() -> Iterator[Any]:
        try:
            first = next(batches)
        except InputError as error:
            hint = "without --target, the file is read as a job log"
            raise InputError(f"{error} ({hint})") from error
        if not any(has_values(first, name) for name in _SIGNS_OF_A_LOG):
            raise InputError(
                f"{paths[0]} is not a job log: name the column to predict with --target"
            )
        model.notes = origin_of(first)
        yield first
        del first
        yield from batches

    if not model.observe(checked()).targets_:
        raise InputError(
            f"{paths[0]} has no finished job with a run time or memory to learn from. With sacct, "
            "export Elapsed and MaxRSS; for a table, give --target"
        )
    return model
