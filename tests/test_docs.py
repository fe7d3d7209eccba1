"""The `sh` and `python` blocks of the manual run, page by page, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hosting import run, with_numpy_alone

import kernreg
from benchmarks.headline import headline
from kernreg.cli.app import COMMANDS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """Each block's language and code, and the output shown directly under it, if any."""
    fence = r"^```{}\n((?:(?!```).*\n)*)```\n"
    pattern = fence.format("(sh|python)") + r"(?:\n{})?".format(fence.format("text"))
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.MULTILINE)


def wording(text):
    """Without figures and alignment, which depend on the machine."""
    return re.sub(r"[ \t]+", " ", re.sub(r"[-+]?\d[\d,.]*", "0", text)).strip()


@pytest.mark.system
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_the_blocks_run_and_print_what_is_shown(page, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = ["bash", "-euo", "pipefail", "-c"]
    commands = [([*shell, code], shown) for kind, code, shown in blocks(page) if kind == "sh"]
    # As one program, and last: its blocks build on each other and on the commands' files.
    if python := [block[1:] for block in blocks(page) if block[0] == "python"]:
        program, shown = map("\n".join, zip(*python, strict=True))
        (tmp_path / "page.py").write_text(program, encoding="utf-8")
        commands.append(([sys.executable, "page.py"], shown))
    for command, shown in commands:
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert result.returncode == 0, f"{command[-1]}\n{result.stderr}"
        printed = wording(result.stdout + result.stderr)
        lines = [line for line in shown.splitlines() if line != "..."]
        assert [line for line in lines if wording(line) not in printed] == [], result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name_and_command():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```.*?```|`[^`]+`", reference, re.DOTALL))
    assert [
        name for name in kernreg.__all__ if not re.search(rf"(^|`){name}[(`]", code, re.M)
    ] == []
    headings = re.findall(r"^### `kernreg (\w+)", reference, re.MULTILINE)
    assert set(headings) == set(COMMANDS)


def test_the_readme_has_the_figures_of_the_benchmarks():
    table = headline((ROOT / "docs" / "performance.md").read_text(encoding="utf-8"))
    assert table in PAGES[0].read_text(encoding="utf-8"), "run `python -m benchmarks headline`"


@pytest.mark.system
def test_the_pilot_needs_numpy_alone(tmp_path):
    (_, commands, _), (_, pilot, shown) = blocks(ROOT / "docs" / "dirac.md")
    for command in commands.splitlines():
        run(sys.executable, "-m", *command.split(), cwd=tmp_path)
    printed = with_numpy_alone(pilot, tmp_path)
    assert wording(printed) == wording(shown) and int(printed.split()[0]) > 0
