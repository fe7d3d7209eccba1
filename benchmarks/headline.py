"""The README's table, made of cells of docs/performance.md. `python -m benchmarks` rewrites it."""

import re

from benchmarks.harness import markdown_table, section

# In a result, {topic|row|column} is the cell of that topic's first such row and column.
_ROWS = {
    "[Daily operation](docs/performance.md#daily-operation) on twelve real logs, at a risk of 5%": (
        "{daily|all|core-hours reserved} of the core-hours that users reserved, reruns included. "
        "On each log {daily|all|jobs killed} of jobs are killed, with "
        "{daily|all|core-hours in them} of the core-hours"
    ),
    "Estimates on those logs": (
        "{replay|all|error / last two's} of the error of the mean of the last two jobs. Learning "
        "nightly on six of them, {replay|all|error / LightGBM's} of LightGBM's"
    ),
    "Fit to a million synthetic rows, search included": (
        "{scale|cold fit, search included|our time / the peer's} LightGBM's time"
    ),
    "One leave-one-out pass over 20,000 rows": (
        "{kernel|Gaussian PRESS pass, 20,000 rows|speed-up} as fast as NumPy's float32 BLAS"
    ),
    "One request from Python": "{operation|history|`predict`}",
}


def headline(page: str) -> str:
    def filled(text: str) -> str:
        return re.sub(r"\{(.*?)\}", lambda match: _cell(page, *match[1].split("|")), text)

    return markdown_table(["Work", "Result"], [(work, filled(r)) for work, r in _ROWS.items()])


def _cell(page: str, topic: str, row: str, column: str) -> str:
    for table in re.findall(r"(?:^\|.*\n)+", section(page, topic), re.MULTILINE):
        header, *lines = ([c.strip(" *") for c in line.split("|")] for line in table.splitlines())
        for cells in lines:
            if cells[1] == row and column in header:
                return cells[header.index(column)]
    raise LookupError(f"the topic {topic} has no row {row!r} with a column {column!r}")
