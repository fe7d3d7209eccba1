"""kernreg replay: how the predictions would have done on a log of past jobs."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.job_options import Groups, Names, PolicyFile, WorkRisk, fit_command, split_names
from kernreg.cli.kill_text import print_kills
from kernreg.cli.output import note, print_json, print_table, progress_bar, say
from kernreg.cli.reporting import Compare, ReportPath, check_report, save_report
from kernreg.common.errors import InputError
from kernreg.common.text import escaped

if TYPE_CHECKING:
    from kernreg.jobs.evaluation.replay import Replay

_UNITS = {"runtime": ("s", 1), "memory": ("MiB", 2**20), "time_per_event": ("HS06 s", 1)}
_MAX_LINES = 10


class Target(StrEnum):
    runtime = "runtime"
    memory = "memory"
    time_per_event = "time_per_event"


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
    cap: Annotated[
        bool | None,
        typer.Option(
            help="Never ask for more time than the job itself did. On, or as the policy says."
        ),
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
    search: Annotated[
        bool, typer.Option(help="Fit the history method's weights to this log as it goes.")
    ] = True,
    seed: Annotated[int, typer.Option(help="The seed of the searches.")] = 0,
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
            policy=policy,
            refresh=refresh,
            feedback=feedback,
            queue=queue,
            processors=processors,
            every=every,
            cap=cap,
            node_columns=node_columns,
            drift=drift,
            search=search,
            random_state=seed,
        )
    if predictions is not None:
        write_table(result.predictions.filter(regex="^(job_id|estimate|request|plan)"), predictions)
        note(f"Wrote {len(table):,} predictions to {predictions}")
    deploy = fit_command(
        jobs,
        reading,
        method=method[0] if method else None,
        **{"memory_risk" if result.target == "memory" else "risk": risk},
        work_risk=work_risk,
        features=features,
        groups=groups,
        policy=policy,
        cap=policy is None if cap is None else cap,
        no_search=not search,
        seed=seed or None,
    )
    if as_json:
        print_json(_as_json(result) | {"fit_command": deploy})
    else:
        _print_scores(result)
        _print_queue(result)
        _print_learning(result)
        say(f"\nTo deploy what was scored:\n  {deploy}")
    save_report(report, result, jobs[0], compare=split_names(compare))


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
        "scores": result.scores,
        "methods": methods,
        **({"queue": result.queue.to_dict()} if result.queue else {}),
        "synthetic": result.synthetic,
        "virtual_memory": result.target == "memory" and result.virtual_memory,
    }


def _share(value: float) -> str | None:
    return f"{value:.1%}" if value == value else None


def _print_scores(result: "Replay") -> None:
    scores, (unit, size) = result.scores, _UNITS[result.target]
    say(
        f"Replayed {result.target} for {len(result.predictions):,}"
        f"{' synthetic' if result.synthetic else ''} jobs"
        f"{'' if result.timed else ' in file order'}, at a risk of "
        f"{100 * result.risk:g}%. Scored: {scores['jobs']:,}, after the first 20%."
    )
    say(f"Policy: {result.policy_in_words}.")
    if result.timed and result.target == "runtime" and not (result.refresh and result.feedback):
        say("A site that updates nightly and applies the requests gets --refresh 1d --feedback.")
    if result.target == "memory" and result.virtual_memory:
        say("The log records virtual memory, which overstates what jobs keep resident.")
    if not scores["jobs"]:
        say("No job was submitted after another had ended, so there is nothing to score.")
        return

    def row(name: str, of: dict[str, float], suffix: str = "") -> list[Any]:
        mae, accuracy, rmse, killed, reserved = (
            of.get(key + suffix, float("nan"))
            for key in ("mae", "accuracy", "rmse", "killed", "reserved")
        )
        return [name, mae / size, rmse / size, _share(accuracy), _share(killed), reserved / size]

    rows = [row(f"kernreg {name}", run.scores) for name, run in result.methods.items()]
    if "mae_users" in scores:
        rows.append(row("users' own requests", scores, "_users"))
    whose = "the user's" if "user" in result.predictions else "the"
    rows.append(row(f"mean of {whose} last two", scores, "_last_two"))
    rows.append(row(f"1.5 x {whose} 95th percentile", scores, "_percentile_rule"))
    say()
    errors = [f"mean error ({unit})", f"RMSE ({unit})"]
    print_table(["", *errors, "accuracy", "killed", f"reserved a job ({unit})"], rows)
    say()
    print_kills({f"kernreg {name}": run.scores for name, run in result.methods.items()})
    say()
    if "quality" in scores:
        _print_memory_time(result)
    say("Accuracy is the mean of min/max of estimate and outcome. Reserved includes the reruns of")
    say("jobs killed by too small a request.")
    if "core_hours_saved" in scores:
        say(
            f"Core-hours saved against the users' own requests: {scores['core_hours_saved']:,.0f}"
            f" (reserved, not used). Ours reserve {scores['core_hours_vs_users']:.2f} of theirs."
        )
    mle = result.methods.get("mle")
    for name, run in result.methods.items():
        if mle and run is not mle and mle.scores["rmse"] > 0:
            gain = 1 - run.scores["rmse"] / mle.scores["rmse"]
            say(f"Gain of {name} over mle, in RMSE: {gain:.1%}")


def _print_queue(result: "Replay") -> None:
    if queue := result.queue:
        say(f"\n{fill(queue.finding(), 100)}\n")
        for order in queue.scores:
            print_table(*queue.table(order))
            say()
        say(fill(queue.legend(), 100))


def _print_memory_time(result: "Replay") -> None:
    rows = [(f"kernreg {name}", run.scores, "") for name, run in result.methods.items()]
    rivals = {"the presets": "_presets", "1.2 x the largest so far": "_rule"}
    rows += [(name, result.scores, suffix) for name, suffix in rivals.items()]
    print_table(
        ["memory-time, all completed jobs", "used / allocated", "failed"],
        [
            [name, _share(scores[f"quality{suffix}"]), _share(scores[f"failed{suffix}"])]
            for name, scores, suffix in rows
            if f"quality{suffix}" in scores
        ],
    )
    say("\nA request that fails is doubled until it suffices. If retries also reach the preset, as")
    say(f"under a policy, ours use {_share(result.scores['quality_to_preset'])}.\n")


def _print_learning(result: "Replay") -> None:
    starts = next((run.similar for run in result.methods.values() if run.similar), ())
    _print_list(
        "First predictions came from:",
        [
            f"{start.group}: {start.similar} ({start.support:,.0f} jobs)"
            if start.similar
            else f"{start.group}: no finished jobs"
            for start in starts
        ],
    )
    for name, run in result.methods.items():
        _print_list(f"Drift noticed by {name}:", [str(event) for event in run.drift])


def _print_list(title: str, lines: list[str]) -> None:
    if lines:
        say(f"\n{title}")
    for line in lines[:_MAX_LINES]:
        say(f"  {escaped(line)}")
    if len(lines) > _MAX_LINES:
        say(f"  and {len(lines) - _MAX_LINES:,} more (--json lists them)")
