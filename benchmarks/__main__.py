"""`python -m benchmarks [TOPIC ...]` measures, and rewrites those parts of docs/performance.md."""

import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Results

FOLDER = Path(__file__).parent
PAGE = FOLDER.parent / "docs" / "performance.md"
RAW = FOLDER.parent / ".benchmarks"
TOPICS = {path.stem.removeprefix("bench_"): path for path in sorted(FOLDER.glob("*/bench_*.py"))}


def measure(topic: str) -> str:
    RAW.mkdir(exist_ok=True)
    # Pinned to an old processor, OpenBLAS would handicap the peers.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    command = [sys.executable, "-m", "pytest", "-q", str(TOPICS[topic])]
    options = [f"--benchmark-json={RAW / topic}.json", "--benchmark-columns=min,median,rounds"]
    subprocess.run([*command, *options], check=True, env=environment)
    module = import_module(f"benchmarks.{TOPICS[topic].parent.name}.bench_{topic}")
    return module.table(Results(RAW / f"{topic}.json"))


def publish(topic: str, text: str) -> None:
    section = f"<!-- {topic} -->\n{text.strip()}\n<!-- /{topic} -->"
    page = PAGE.read_text(encoding="utf-8") if PAGE.exists() else ""
    old = re.search(f"<!-- {topic} -->.*<!-- /{topic} -->", page, re.DOTALL)
    PAGE.write_text(page.replace(old[0], section) if old else f"{page}\n{section}\n", "utf-8")


if __name__ == "__main__":
    known = sorted(TOPICS)
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"no topic {', '.join(unknown)}; there are {', '.join(known)}")
    for topic in sys.argv[1:] or known:
        publish(topic, measure(topic))
