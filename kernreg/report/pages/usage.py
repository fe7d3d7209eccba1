"""A usage report."""

from kernreg.common.display import percent
from kernreg.common.text import in_words
from kernreg.report.page import MAX_ROWS, Page, name
from kernreg.report.plots import canvas
from kernreg.report.results import Subject
from kernreg.workload import usage_text
from kernreg.workload.usage import RESOURCES

_MAX_BARS = 10
# For each resource: what its waste is called, and what the whole bar is.
_CHARTS = {
    "cpu": ("Idle cores", "Cores held (core-hours)"),
    "memory": ("Unused memory", "Memory held (GiB-hours)"),
    "time": ("Unused time limits", "Time limits times cores (core-hours reserved, not held)"),
}


def describe(page: Page, subject: Subject) -> None:
    """The totals, who wastes most, the groups or jobs, and what to ask for."""
    usage = subject.result
    for sentence in usage_text.findings(usage):
        page.conclude(sentence)
    with page.section("Where the waste is"):
        for resource in _CHARTS if len(usage.groups) > 1 else ():
            _waste(page, subject, resource)
    if len(advice := usage_text.worth_changing(usage)):
        with page.section("What to ask for"):
            page.say(usage_text.ADVICE_LEGEND)
            header, rows = usage_text.advice_table(usage, advice.head(MAX_ROWS))
            page.table(header, rows, header.index("jobs"), len(advice))
    with page.section(f"By {in_words(map(name, usage.by))}" if usage.by else "The latest jobs"):
        shown = usage.groups.head(MAX_ROWS) if usage.by else usage.jobs[::-1].head(MAX_ROWS)
        header, rows = usage_text.main_table(usage, shown)
        page.table(header, rows, len(usage.by) or header.index("state") + 1, len(usage.table))
        page.note(usage_text.LEGEND)


def _waste(page: Page, subject: Subject, resource: str) -> None:
    usage, (whole, _, wasted), (called, axis) = (
        subject.result,
        RESOURCES[resource],
        _CHARTS[resource],
    )
    worst = usage.groups[usage.groups[wasted] > 0].nlargest(_MAX_BARS, wasted)
    if worst.empty:
        return
    worst.index = [", ".join(usage_text.labels(row)) for row in worst[usage.by].to_numpy(object)]
    if len(usage.groups) > 5:
        share = percent(worst[wasted].head(3).sum() / usage.totals[wasted])
        page.conclude(f"{called}: {share} is that of {in_words(map(name, worst.index[:3]))}.")
    title = f"{called}, by {in_words(usage.by)}"
    page.figure(canvas.waste_chart, subject, worst[whole], worst[wasted], title, axis)
