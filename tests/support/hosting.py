"""Running kernreg in a process of its own: the faults in question hang or kill the interpreter."""

import functools
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy
import pytest

import kernreg

ROOT = Path(__file__).parents[2]
PACKAGE = Path(kernreg.__file__).parent  # not in ROOT when a wheel is tested
KERNREG = Path(sysconfig.get_path("scripts"), "kernreg")
PATIENCE = 240  # seconds before a process counts as hung


@functools.cache
def warm_cache():
    from kernreg.compiling import fill_cache

    return fill_cache()


def run(*command, **options):
    """A finished process that succeeded."""
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr}"
    return done


def in_a_fresh_process(test):
    """Run the test's body in a new interpreter and an empty folder. It must print nothing."""

    def outside(tmp_path):
        warm_cache()
        folders = [Path(test.__code__.co_filename).parent, ROOT / "tests" / "support", ROOT]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        call = f"import {test.__module__} as module; module.{test.__name__}.body()"
        done = run(sys.executable, "-X", "faulthandler", "-c", call, cwd=tmp_path, env=environment)
        assert (done.stdout, done.stderr) == ("", "")

    outside.body = test
    return pytest.mark.system(outside)


def numpy_alone(folder):
    """The command and environment of a Python that has only NumPy and kernreg.

    KERNREG_BARE_PYTHON may name such a one; otherwise links to the two stand in for it.
    """
    if bare := os.environ.get("KERNREG_BARE_PYTHON"):
        return [bare, "-I"], dict(os.environ)
    (site := folder / "site").mkdir(exist_ok=True)
    for package in (*Path(numpy.__file__).parents[1].glob("numpy*"), PACKAGE):
        if not (site / package.name).exists():
            (site / package.name).symlink_to(package)
    return [sys.executable, "-S"], os.environ | {"PYTHONPATH": str(site)}


def with_numpy_alone(script, folder):
    """What a script prints there."""
    command, environment = numpy_alone(folder)
    return run(*command, "-W", "error", "-c", script, cwd=folder, env=environment).stdout
