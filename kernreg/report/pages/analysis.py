"""The page of an analysis: all groups side by side, then the largest one by one."""

from contextlib import suppress
from dataclasses import replace

from kernreg.common.display import UNKNOWN, Quantity, compared, percent
from kernreg.common.text import counted, in_words
from kernreg.report.page import Page, name
from kernreg.report.pages import sections
from kernreg.report.plots.workloads import plot_by_run
from kernreg.report.results import NothingToShow, Subject
from kernreg.workload.analysis import Analysis, GroupAnalysis, Studies, TargetAnalysis

_MAX_DETAILED = 16  # for all targets together, which bounds the size of the page
_WORTH_MENTIONING = 0.05
_VERDICTS = {True: "fits", False: "no", None: UNKNOWN}


def analysis_page(subject: Subject, title: str | None) -> Page:
    """A section for each target."""
    page, analysis = Page("Workload analysis", title, subject.synthetic), subject.result
    by_target = {target: studies for target, studies in analysis.studies().items() if studies}
    for target, studies in by_target.items():
        subject = replace(Subject.of(analysis, "analysis", target=target), compare=subject.compare)
        quantity, studies = subject.quantity, sorted(studies, key=lambda pair: -pair[0].jobs)
        _conclude(page, studies, quantity, len(analysis.groups) + analysis.omitted_groups > 1)
        with page.section(quantity.title):
            _overview(page, studies, quantity)
            if lacking := analysis.without_value[target]:
                page.note(f"Left out: {counted(lacking, 'job')} with no {quantity.name} above 0.")
            if target == "memory" and analysis.virtual_memory:
                page.note("Virtual memory is address space: more than a job really occupies.")
            sections.actual_over_expected(page, subject, level=3)
            detailed = studies[: _MAX_DETAILED // max(len(by_target), 2)]
            if len(detailed) < len(studies):
                page.note(f"The {len(detailed)} largest groups follow in detail.")
            for group, study in detailed:
                with page.section(group.name if analysis.by else "In detail", 3):
                    _details(page, subject, group, study)
    page.conclude(_scope(analysis))
    return page


def _scope(analysis: Analysis) -> str:
    scope = f"This covers {counted(analysis.jobs - analysis.unsuccessful, 'successful job')}"
    if (count := len(analysis.groups) + analysis.omitted_groups) > 1:
        scope += f" in {counted(count, 'group')} by {in_words(map(name, analysis.by))}"
    if analysis.omitted_groups:
        scope += f", of which the largest {len(analysis.groups):,} were analysed"
    if analysis.unsuccessful:
        scope += f"; {analysis.unsuccessful:,} more failed or had not ended"
    return scope + "."


def _conclude(page: Page, studies: Studies, quantity: Quantity, grouped: bool) -> None:
    group, study = studies[0]
    median, high = (quantity.show(study.percentiles[p]) for p in (50, 95))
    if len(studies) > 1:
        ranked = sorted(studies, key=lambda pair: pair[1].percentiles[50])
        least, most = (
            f"{quantity.show(each.percentiles[50])} ({name(members.label)})"
            for members, each in (ranked[0], ranked[-1])
        )
        page.conclude(f"A group's median {quantity.name} ranges from {least} to {most}.")
    else:
        whose = f" of {name(group.name)}" if grouped else ""
        page.conclude(
            f"The median {quantity.name}{whose} is {median}, and 95% of jobs need at most {high}."
        )
    where = f" in the largest group ({name(group.label)})" if grouped else ""
    if study.theta is not None and study.theta.gain >= _WORTH_MENTIONING:
        page.conclude(
            f"A linear model of {sections.kept_features(study.theta.rows())} predicts "
            f"{quantity.name}{where} with {percent(study.theta.gain)} "
            "less error than the plain mean."
        )
    elif study.theta is not None:
        little = "little" if study.theta.gain > 0 else "no"
        page.conclude(
            f"A linear model predicts {quantity.name}{where} {little} better than its mean."
        )
    if shifts := [shift for _, each in studies for shift in each.drift]:
        page.conclude(sections.drift_finding(shifts, quantity))


def _overview(page: Page, studies: Studies, quantity: Quantity) -> None:
    page.table(
        ["Group", "Jobs", "Mean", "σ", "Median", "95%", "Gaussian", "Linear gain"],
        [
            (
                group.label,
                f"{study.jobs:,}",
                quantity.show(study.gaussian.mean),
                quantity.show(study.gaussian.std),
                *(quantity.show(study.percentiles[p]) for p in (50, 95)),
                _VERDICTS[study.gaussian.fits],
                percent(study.theta.gain) if study.theta else UNKNOWN,
            )
            for group, study in studies
        ],
    )
    page.note("Linear gain: how much smaller a linear model's RMSE is than that of the plain mean.")


def _details(page: Page, subject: Subject, group: GroupAnalysis, study: TargetAnalysis) -> None:
    analysis, quantity = subject.result, subject.quantity
    sections.distribution(
        page, subject, study.histogram, study.gaussian, group.label if analysis.by else ""
    )
    if count := study.outliers.count:
        worst = study.outliers.worst[0]
        job = "" if worst.job_id is None else f" (job {name(worst.job_id)})"
        most = quantity.show(worst.value)
        page.say(f"Outliers: {counted(count, 'job')}; the farthest needed {most}{job}.")
    if shares := [f"{name(n)} {percent(share)}" for n, share in study.main_categories().items()]:
        page.say(f"Variance that each category explains alone: {in_words(shares[:5])}.")
    _features(page, study, quantity)
    with suppress(NothingToShow):
        page.figure(plot_by_run(analysis, study.target, group.name))
    if study.drift:
        sections.drift_table(page, study.drift, quantity)


def _features(page: Page, study: TargetAnalysis, quantity: Quantity) -> None:
    if (theta := study.theta) is None:
        page.note("No θ table: there are too few jobs, or no numeric feature varies.")
        return
    page.say(
        f"On {counted(theta.held_out_jobs, 'held-out job')}, the RMSE of the linear model is "
        f"{quantity.show(theta.rmse)}, "
        f"{compared(theta.rmse, theta.rmse_mle, 'the plain mean gives')} "
        f"({quantity.show(theta.rmse_mle)})."
    )
    correlations = {each.feature: each.pearson for each in study.correlations}
    column = [correlations[feature] for feature in theta.features]
    shown = [f"{value:z.2f}" if value == value else UNKNOWN for value in column]
    sections.theta_table(page, theta.rows(), quantity, {"Correlation": shown})
    page.note(sections.THETA_NOTE)
