"""kernreg replay: how the predictions would have done on a log of past jobs."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.job_options import Groups, Names, PolicyFile, WorkRisk, fit_command, split_names
from kernreg.cli.output import note, print_json, progress_bar, say
from kernreg.cli.reporting import Compare, ReportPath, check_report, print_result, save_report
from kernreg.common.errors import InputError
from kernreg.jobs.resources import MEMORY, RESOURCES

if TYPE_CHECKING:
    from kernreg.jobs.evaluation.replay import Replay


Target = StrEnum("Target", [*RESOURCES])  # type: ignore[misc]


@reads_tables
def replay(
    jobs: Annotated[
        list[Path], typer.Argument(help="Job logs, or folders of them; - is standard input.")
    ],
    target: Annotated[
        Target | None,
        typer.Option(help="What to predict. Default: time_per_event if known, else runtime."),
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="auto, history, workflow, mle, linear or kernel. Repeat it to compare them.",
        ),
    ] = None,
    every: Annotated[
        int | None,
        typer.Option(metavar="K", help="mle, linear and kernel learn in blocks of K jobs."),
    ] = None,
    risk: Annotated[
        float | None,
        typer.Option(help="The share of jobs that may exceed their request (0.05; memory 0.01)."),
    ] = None,
    work_risk: WorkRisk = None,
    features: Annotated[
        Names, typer.Option(metavar="A,B", help="Further columns that are known at submission.")
    ] = None,
    groups: Groups = None,
    policy: PolicyFile = None,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Add the rules of the Slurm hook to the policy.")
    ] = False,
    cap: Annotated[
        bool | None,
        typer.Option(help="Never ask for more time than the job itself did."),
    ] = None,
    refresh: Annotated[
        str | None,
        typer.Option(metavar="1d", help="Learn only this often, as a site does each midnight."),
    ] = None,
    feedback: Annotated[
        bool,
        typer.Option("--feedback", help="Requests become the limits, and kill what needs more."),
    ] = False,
    node_columns: Annotated[
        bool,
        typer.Option("--node-columns", help="Use hs06, which is unknown at submission."),
    ] = False,
    drift: Annotated[
        bool, typer.Option(help="Let mle, linear and kernel forget what came before a shift.")
    ] = True,
    search: Annotated[bool, typer.Option(help="Has no effect.")] = True,
    seed: Annotated[int, typer.Option(help="The seed of the method kernel.")] = 0,
    predictions: Annotated[
        Path | None,
        typer.Option(metavar="OUT.csv", help="Write each job's job_id, estimate and request."),
    ] = None,
    queue: Annotated[
        bool, typer.Option("--queue", help="Simulate backfilling, and show the waiting saved.")
    ] = False,
    processors: Annotated[
        int | None,
        typer.Option(metavar="N", help="The machine of --queue. Default: as the log shows it."),
    ] = None,
    compare: Compare = None,
    report: ReportPath = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    reading: Reading,
) -> None:
    """Predict each job of a log from what was known at its submission, and score that."""
    from kernreg.formats.writing import write_table
    from kernreg.jobs.evaluation.replay import replay as replay_jobs
    from kernreg.jobs.table import has_values

    for path in jobs:
        check_report(report, path, output=predictions)
    if compare and report is None:
        raise InputError("--compare chooses the columns of a page; add --report OUT.html")
    with progress_bar():
        table = reading.jobs(jobs)
        result = replay_jobs(
            table,
            None if target is None else target.value,
            method or "auto",
            risk,
            features=split_names(features),
            groups=split_names(groups),
            work_risk=work_risk,
            policy=_hook_policy(policy) if slurm else policy,
            refresh=refresh,
            feedback=feedback,
            queue=queue,
            processors=processors,
            every=every,
            cap=cap,
            node_columns=node_columns,
            drift=drift,
            random_state=seed,
        )
    if predictions is not None:
        write_table(result.predictions.filter(regex="^(job_id|estimate|request|plan)"), predictions)
        note(f"Wrote {len(table):,} predictions to {predictions}")
    with progress_bar():
        losing = {name for name, verdict in result.verdicts.items() if verdict.action == "leave"}
    kept = [name for name in RESOURCES if name not in losing and has_values(result.jobs, name)]
    deploy = fit_command(
        jobs,
        reading,
        only=",".join(kept) if losing else None,
        method=method[0] if method else None,
        **{RESOURCES[result.target].risk_argument: risk},
        work_risk=work_risk,
        features=features,
        groups=groups,
        policy=policy,
        cap=cap,
        seed=seed or None,
    )
    useful = losing != result.verdicts.keys()
    if as_json:
        print_json(_as_json(result) | {"fit_command": deploy if useful else None})
    else:
        print_result(result)
        if useful:
            say(f"\nTo deploy what the verdict recommends:\n  {deploy}")
    save_report(report, result, jobs[0], compare=split_names(compare))


def _hook_policy(path: Path | None) -> Any:
    from kernreg.jobs.requests.policy import as_policy
    from kernreg.schedulers.slurm.advice import hook_policy

    return hook_policy(as_policy(path))


def _as_json(result: "Replay") -> dict[str, Any]:
    methods = {
        name: {
            "scores": run.scores,
            "weights": run.weights,
            "drift": [asdict(event) for event in run.drift],
            "similar": [start._asdict() for start in run.similar],
        }
        for name, run in result.methods.items()
    }
    return {
        "target": result.target,
        "risk": result.risk,
        "policy": result.policy_in_words,
        "verdicts": {name: verdict.to_dict() for name, verdict in result.verdicts.items()},
        "scores": result.scores,
        "methods": methods,
        **({"queue": result.queue.to_dict()} if result.queue else {}),
        "synthetic": result.synthetic,
        "virtual_memory": RESOURCES[result.target] is MEMORY and result.virtual_memory,
    }
