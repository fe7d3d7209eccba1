"""A workload analysis as text: for each target a table of all groups, then their details."""

from textwrap import fill
from typing import TYPE_CHECKING

from kernreg.cli.output import figure, print_table, say
from kernreg.common.display import Quantity
from kernreg.common.text import counted, escaped
from kernreg.common.units import GIB, MIB

if TYPE_CHECKING:
    from kernreg.workload.analysis import Analysis, Studies, TargetAnalysis

_MAX_VALUES = 12
_VERDICTS = {True: "yes", False: "no", None: "-"}


def print_analysis(analysis: "Analysis") -> None:
    """Print it for people."""
    jobs = counted(analysis.jobs, "synthetic job" if analysis.synthetic else "job")
    left_out = f"; left out: {analysis.unsuccessful:,} that did not succeed"
    say(f"{jobs}{left_out if analysis.unsuccessful else ''}.")
    if analysis.omitted_groups:
        say(f"Smaller groups not shown: {analysis.omitted_groups:,}; see --max-groups.")
    for target, studies in analysis.studies().items():
        if not studies:
            continue
        title, unit, size = (
            Quantity.of(target, analysis.virtual_memory).title,
            studies[0][1].unit,
            1,
        )
        if target == "memory":
            large = max(study.gaussian.mean for _, study in studies) >= GIB
            unit, size = ("GiB", GIB) if large else ("MiB", MIB)
        say(f"\n{title} ({unit}{', synthetic data' if analysis.synthetic else ''})")
        if lacking := analysis.without_value[target]:
            say(f"Left out: {counted(lacking, 'job')} with no value above 0.")
        _print_summary(studies, size)
        for found in analysis.comparisons[target]:
            say(f"\n{title}: actual over expected, by {escaped(found.column)}")
            print_table(*found.table(_MAX_VALUES))
            say(fill(found.finding() or "None stands out.", 100))
        for group, study in studies:
            say(f"\n{title}: {escaped(group.name)}")
            _print_shape(study, unit, size)
            _print_features(study, unit, size)


def _print_summary(studies: "Studies", size: float) -> None:
    header = ("group", "jobs", "mean", "std", "median", "95%", "99%", "max", "Gaussian", "outliers")
    print_table(
        (*header, "linear gain"),
        (
            (
                group.name,
                study.jobs,
                study.gaussian.mean / size,
                study.gaussian.std / size,
                *(study.percentiles[p] / size for p in (50, 95, 99, 100)),
                _VERDICTS[study.gaussian.fits],
                study.outliers.count,
                None if study.theta is None else _percent(study.theta.gain),
            )
            for group, study in studies
        ),
    )


def _print_shape(study: "TargetAnalysis", unit: str, size: float) -> None:
    fit, far = study.gaussian, study.outliers
    if fit.verdict:
        say(
            f"A Gaussian {fit.verdict}: KS distance {fit.distance:.3f}, "
            f"skewness {fit.skewness:.2f}, {fit.above_99th:.1%} above its 99th percentile."
        )
    if far.count:
        worst = far.worst[0]
        job = "" if worst.job_id is None else f" (job {escaped(worst.job_id)})"
        say(
            f"Outliers: {far.count:,} outside {figure(far.low / size)} to "
            f"{figure(far.high / size)} {unit}; the farthest is {figure(worst.value / size)}{job}."
        )
    for event in study.drift:
        say(f"Shift in {escaped(event)}.")
    if shares := [f"{name} {share:.0%}" for name, share in study.main_categories().items()]:
        say(f"Variance explained by: {', '.join(shares)}.")


def _print_features(study: "TargetAnalysis", unit: str, size: float) -> None:
    theta = study.theta
    header = ["feature", "correlation", "of ranks"]
    rows: list[list[object]] = [
        [c.feature, _fixed(c.pearson), _fixed(c.spearman)] for c in study.correlations
    ]
    if theta is not None:
        header += ["θ, all", "θ, kept"]
        for row, before, after in zip(rows, theta.before, theta.after, strict=True):
            row += [_theta(before / size), "dropped" if after is None else _theta(after / size)]
    if rows:
        print_table(header, rows)
    if theta is None:
        say(f"No θ table: {'too few jobs differ' if rows else 'no numeric feature varies'}.")
        return
    say(
        f"RMSE on {theta.held_out_jobs:,} held-out jobs: {figure(theta.rmse / size)} {unit} "
        f"({figure(theta.rmse_before / size)} before dropping); "
        f"MLE {figure(theta.rmse_mle / size)}; gain {_percent(theta.gain)}."
    )


def _fixed(value: float) -> str:
    return "-" if value != value else f"{value:z.2f}"


def _theta(value: float) -> str:
    return f"{value:z,.0f}" if abs(value) >= 100 else f"{value:z.3f}"


def _percent(share: float) -> str:
    return "-" if share != share else f"{share:z.1%}"
