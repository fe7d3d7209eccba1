"""An analysis: all groups side by side, then one by one."""

from contextlib import suppress

from kernreg.common.display import UNKNOWN, compared, percent
from kernreg.common.text import counted, in_words
from kernreg.report.page import NothingToShow, Page, name
from kernreg.report.pages import jobs, sections
from kernreg.report.plots.models import theta_of
from kernreg.report.plots.workloads import plot_by_run
from kernreg.report.results import Subject
from kernreg.workload.analysis import Studies, TargetAnalysis

_MAX_DRAWN = 16  # groups, for all targets together, which bounds the size of the page
_VERDICTS = {True: "fits", False: "no", None: UNKNOWN}


def describe(page: Page, subject: Subject) -> None:
    """A section for each target."""
    analysis = subject.result
    by_target = {target: studies for target, studies in analysis.studies().items() if studies}
    for target, studies in by_target.items():
        subject, studies = subject.at(target), sorted(studies, key=lambda pair: -pair[0].jobs)
        _conclude(page, subject, studies)
        with page.section(subject.quantity.title):
            _overview(page, subject, studies)
            sections.actual_over_expected(page, subject)
            detailed = studies[: _MAX_DRAWN // max(len(by_target), 2) if page.full else None]
            if len(detailed) < len(studies):
                page.note(f"The {len(detailed)} largest groups follow in detail.")
            for group, study in detailed:
                with page.section(f"{subject.quantity.title}: {group.name}"):
                    _details(page, subject, group.name, study)
    scope = f"This covers {counted(analysis.jobs - analysis.unsuccessful, 'successful job')}"
    if (count := len(analysis.groups) + analysis.omitted_groups) > 1:
        scope += f" in {counted(count, 'group')} by {in_words(map(name, analysis.by))}"
    if analysis.omitted_groups:
        scope += f", of which the largest {len(analysis.groups):,} were analysed (--max-groups)"
    if analysis.unsuccessful:
        scope += f"; {analysis.unsuccessful:,} more failed or had not ended"
    page.conclude(f"{scope}.")


def _conclude(page: Page, subject: Subject, studies: Studies) -> None:
    (group, study), quantity = studies[0], subject.quantity
    median, high = (quantity.show(study.percentiles[p]) for p in (50, 95))
    where = f" in the largest group ({name(group.label)})" if len(studies) > 1 else ""
    page.conclude(f"The median {quantity.name}{where} is {median}, and 95% need at most {high}.")
    if study.theta is not None and study.theta.gain >= 0.05:
        page.conclude(
            f"A linear model of {sections.kept_features(theta_of(subject))} predicts it with "
            f"{percent(study.theta.gain)} less error than the plain mean."
        )
    sections.conclude_drift(page, [shift for _, each in studies for shift in each.drift], quantity)
    jobs.cautions(page, subject)


def _overview(page: Page, subject: Subject, studies: Studies) -> None:
    amounts, quantity = ["Mean", "σ", "Median", "95%", "99%", "Max"], subject.quantity
    rows = [
        (
            group.label,
            f"{study.jobs:,}",
            *map(quantity.show, (study.gaussian.mean, study.gaussian.std)),
            *(quantity.show(study.percentiles[p]) for p in (50, 95, 99, 100)),
            _VERDICTS[study.gaussian.fits],
            percent(study.theta.gain if study.theta else None),
        )
        for group, study in studies
    ]
    page.table(["Group", "Jobs", *amounts, "Gaussian", "Linear gain"], rows)
    page.note("Linear gain: how much smaller a linear model's RMSE is than that of the plain mean.")
    page.note(sections.THETA_NOTE)
    if lacking := subject.result.without_value[subject.target]:
        page.note(f"Left out: {counted(lacking, 'job')} with no {quantity.name} above 0.")


def _details(page: Page, subject: Subject, group: str, study: TargetAnalysis) -> None:
    show, far = subject.quantity.show, study.outliers
    sections.distribution(page, subject, group)
    if far.count:
        job = "" if far.worst[0].job_id is None else f" (job {name(far.worst[0].job_id)})"
        page.say(
            f"Outliers: {far.count:,} outside {show(far.low)} to {show(far.high)}; the farthest "
            f"needed {show(far.worst[0].value)}{job}."
        )
    main = sorted(
        (pair for pair in study.explained.items() if pair[1] >= 0.005), key=lambda p: -p[1]
    )
    if shares := [f"{name(column)} {percent(share)}" for column, share in main[:5]]:
        page.say(f"Variance explained by: {', '.join(shares)}.")
    correlations = {
        "Correlation": {each.feature: _fixed(each.pearson) for each in study.correlations},
        "Of ranks": {each.feature: _fixed(each.spearman) for each in study.correlations},
    }
    if theta := study.theta:
        sections.theta_table(page, theta_of(subject, group), subject.quantity, correlations)
        page.say(
            f"RMSE on {counted(theta.held_out_jobs, 'held-out job')}: {show(theta.rmse)} "
            f"({show(theta.rmse_before)} before dropping), "
            f"{compared(theta.rmse, theta.rmse_mle, 'for the mean')} ({show(theta.rmse_mle)})."
        )
    else:
        page.note("No θ table: there are too few jobs, or no numeric feature varies.")
    with suppress(NothingToShow):
        page.figure(plot_by_run, subject, None, group)
    sections.drift(page, study.drift, subject.quantity)


def _fixed(value: float) -> str:
    return f"{value:z.2f}" if value == value else UNKNOWN
