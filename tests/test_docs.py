"""The `sh` and `python` blocks of the manual run, page by page, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kernreg
from kernreg.cli.app import COMMANDS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return re.findall(r"^```(sh|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_the_blocks_run(page, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    commands = [
        ["bash", "-euo", "pipefail", "-c", code] for kind, code in blocks(page) if kind == "sh"
    ]
    # As one program, and last: its blocks build on each other and on the commands' files.
    if program := "\n".join(code for kind, code in blocks(page) if kind == "python"):
        (tmp_path / "page.py").write_text(program, encoding="utf-8")
        commands.append([sys.executable, "page.py"])
    for command in commands:
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert result.returncode == 0, f"{command[-1]}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name_and_command():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    names = [*kernreg.__all__, *(f"kernreg {command}" for command in COMMANDS)]
    assert [name for name in names if name not in reference] == []
