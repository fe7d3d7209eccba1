"""What every benchmark shares: how it is timed, and how its results are read and shown."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any


def best_of(benchmark: Any, function: Callable[[], Any], rounds: int = 5, warm: bool = True) -> Any:
    """Time `function`, after one call that compiles and fills caches if `warm`."""
    return benchmark.pedantic(function, rounds=rounds, iterations=1, warmup_rounds=int(warm))


class Results:
    """One run of pytest-benchmark, by test name."""

    def __init__(self, path: Path) -> None:
        self._tests = {test["name"]: test for test in json.loads(path.read_text())["benchmarks"]}

    def __contains__(self, name: str) -> bool:
        return name in self._tests

    def seconds(self, name: str) -> float:
        return self._tests[name]["stats"]["min"]

    def info(self, name: str) -> dict[str, Any]:
        return self._tests[name]["extra_info"]


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}" if seconds < 999 else f"{seconds:,.0f} s"
    return f"{seconds * 1e6:.3g} µs"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def section(page: str, topic: str) -> str:
    """A generated part of a page, with its markers; empty if there is none."""
    found = re.search(f"<!-- {topic} -->.*<!-- /{topic} -->", page, re.DOTALL)
    return found[0] if found else ""
