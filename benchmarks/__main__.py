"""`python -m benchmarks [TOPIC ...]` measures, and rewrites those parts of docs/performance.md.

The README's table follows that page. With `--dry-run` the tables are printed instead; the topic
`headline` measures nothing.
"""

import argparse
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Results, section
from benchmarks.headline import headline

FOLDER = Path(__file__).parent
PAGE = FOLDER.parent / "docs" / "performance.md"
README = FOLDER.parent / "README.md"
RAW = FOLDER.parent / ".benchmarks"
sys.path.append(str(FOLDER.parent / "tests" / "support"))  # as under pytest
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


def publish(path: Path, topic: str, text: str) -> None:
    new = f"<!-- {topic} -->\n{text.strip()}\n<!-- /{topic} -->"
    page = path.read_text(encoding="utf-8")
    old = section(page, topic)
    path.write_text(page.replace(old, new) if old else f"{page}\n{new}\n", "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", default=sorted(TOPICS))
    parser.add_argument("--dry-run", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.topics) - {*TOPICS, "headline"}:
        parser.error(f"no topic {', '.join(unknown)}; there are {', '.join(sorted(TOPICS))}")
    for topic in filter(TOPICS.__contains__, arguments.topics):
        if arguments.dry_run:
            print(measure(topic))
        else:
            publish(PAGE, topic, measure(topic))
    if not arguments.dry_run:
        publish(README, "headline", headline(PAGE.read_text(encoding="utf-8")))
