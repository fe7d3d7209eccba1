"""Installs outside the checkout. They borrow this environment's libraries, so need no network."""

import os
import shutil
import sys
import sysconfig
import venv

import pytest
from hosting import ROOT, run, warm_cache

_PROJECT_FILES = ("pyproject.toml", "README.md", "LICENSE", ".gitignore")


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    shutil.copytree(ROOT / "kernreg", folder / "kernreg", ignore=lambda *_: ["__pycache__"])
    for name in _PROJECT_FILES:
        shutil.copy(ROOT / name, folder)
    return folder


def as_wheel(source):
    """By way of the source archive, as a release is built."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", source.parent / "dist", source)
    [wheel] = (source.parent / "dist").glob("*.whl")
    return wheel


def as_git_url(source):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    for command in (("init",), ("add", "--all"), (*author, "commit", "--message", "Import")):
        run("git", *command, cwd=source, env=environment)
    return f"git+{source.as_uri()}"


def files_in(package):
    found = (path.relative_to(package) for path in package.rglob("*") if path.is_file())
    return {str(path) for path in found if "__pycache__" not in path.parts}


@pytest.mark.system
@pytest.mark.parametrize("packaged", [as_wheel, as_git_url])
def test_the_demo_runs_from_an_install(packaged, source, tmp_path):
    prefix, elsewhere, cache = (tmp_path / name for name in ("venv", "elsewhere", "cache"))
    venv.create(prefix, symlinks=True)
    [site] = prefix.glob("lib/python*/site-packages")
    # A plain path entry: the .pth files there, which point at the checkout, are not followed.
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    elsewhere.mkdir()
    cache.mkdir()
    (cache / "kernreg").symlink_to(warm_cache())
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": ""}
    options = {"cwd": elsewhere, "env": environment}

    expected = files_in(source / "kernreg")
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile")
    pip = (prefix / "bin/python", "-m", "pip", "install", "--ignore-installed")
    run(*pip, *offline, packaged(source), **options)
    shutil.rmtree(source)
    assert "py.typed" in expected and files_in(site / "kernreg") == expected

    where = run(prefix / "bin/python", "-c", "import kernreg; print(kernreg.__file__)", **options)
    assert where.stdout.startswith(str(site))
    assert "synthetic" in run(prefix / "bin/kernreg", "demo", **options).stdout
