"""The page of a usage report."""

from kernreg.common.display import percent
from kernreg.common.text import in_words
from kernreg.report.page import Page, name
from kernreg.report.plots import canvas
from kernreg.report.results import Subject
from kernreg.workload import usage_text
from kernreg.workload.usage import RESOURCES, Usage

_MAX_BARS, _MAX_ROWS = 10, 100
# For each resource: what its waste is called, and what the whole bar is.
_CHARTS = {
    "cpu": ("Idle cores", "Cores held (core-hours)"),
    "memory": ("Unused memory", "Memory held (GiB-hours)"),
    "time": ("Unused time limits", "Time limits times cores (core-hours reserved, not held)"),
}


def usage_page(subject: Subject, title: str | None) -> Page:
    """The totals, who wastes most, the groups or jobs, and what to ask for."""
    page, usage = Page("Usage", title, subject.synthetic), subject.result
    for sentence in usage_text.findings(usage):
        page.conclude(sentence)
    if len(usage.groups) > 1:
        with page.section("Where the waste is"):
            for resource in _CHARTS:
                _waste(page, subject, resource)
    with page.section(f"By {in_words(map(name, usage.by))}" if usage.by else "The latest jobs"):
        shown = usage.groups.head(_MAX_ROWS) if usage.by else usage.jobs[::-1].head(_MAX_ROWS)
        header, rows = usage_text.main_table(usage, shown)
        page.table(header, rows, len(usage.by) or header.index("state") + 1, len(usage.table))
        page.note(usage_text.LEGEND)
    if len(advice := usage_text.worth_changing(usage)):
        with page.section("What to ask for"):
            page.say(usage_text.ADVICE_LEGEND)
            header, rows = usage_text.advice_table(usage, advice.head(_MAX_ROWS))
            page.table(header, rows, text=header.index("jobs"), total=len(advice))
    return page


def _waste(page: Page, subject: Subject, resource: str) -> None:
    usage: Usage = subject.result
    whole, _, wasted = RESOURCES[resource]
    worst = usage.groups[usage.groups[wasted] > 0].nlargest(_MAX_BARS, wasted)
    if worst.empty:
        return
    labels = [", ".join(usage_text.labels(row)) for row in worst[usage.by].to_numpy(object)]
    called, axis = _CHARTS[resource]
    if len(usage.groups) > 5 and resource != "time":
        share = percent(worst[wasted].head(3).sum() / usage.totals[wasted])
        page.conclude(f"{called}: {share} is that of {in_words(map(name, labels[:3]))}.")
    axes = canvas.waste_chart(labels, worst[whole], worst[wasted])
    axes.set_xlabel(axis)
    page.figure(canvas.finish(axes, f"{called}, by {in_words(usage.by)}", subject))
