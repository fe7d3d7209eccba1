"""The cache of compiled kernels, on a copy of the package and with one small kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hosting import PATIENCE, ROOT, in_a_fresh_process, run

# Prints a line for each kernel that it has to compile.
CALL = """
import logging, sys
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("kernreg").setLevel(logging.DEBUG)
from kernreg.compute.outer import outer
{}
print(outer(1))
"""
pytestmark = pytest.mark.system
COMPILED, LOADED = "compiling outer.outer\ncompiling part.part-callee\n4\n", "4\n"
KERNELS = {
    "part.py": "@compiled\ndef part(x):\n    return x + 1\n",
    "outer.py": "from kernreg.compute.part import part\n"
    "@compiled\ndef outer(x):\n    return 2 * part(x)\n",
}


class Install:
    def __init__(self, folder):
        self.site, self.home = folder / "site", folder / "home"
        self.compute = self.site / "kernreg" / "compute"
        no_cache = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "kernreg", self.site / "kernreg", ignore=no_cache)
        self.home.mkdir()
        for name, source in KERNELS.items():
            (self.compute / name).write_text(f"from kernreg.compute.jit import compiled\n{source}")
        ours = ("NUMBA_", "XDG_CACHE_HOME")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        environment |= {"HOME": str(self.home), "PYTHONDONTWRITEBYTECODE": "1"}
        self.options = {"cwd": self.site, "env": environment, "preexec_fn": obey_permissions}

    def call(self, between=""):
        done = run(sys.executable, "-c", CALL.format(between), **self.options)
        assert done.stderr == ""
        return done.stdout

    def entries(self, folder=None):
        return sorted((folder or self.site).rglob("*.nbc"))

    def make_read_only(self, *folders):
        for folder in folders:
            for path in (folder, *folder.rglob("*")):
                path.chmod(path.stat().st_mode & ~0o222)
        if subprocess.run(["touch", "probe"], capture_output=True, **self.options).returncode == 0:
            pytest.skip("this user can write to read-only folders")


def obey_permissions():
    """Root's child gives up its right to ignore permission bits."""
    if os.geteuid() == 0 and sys.platform == "linux":
        import ctypes

        pr_capbset_drop, cap_dac_override = 24, 1
        ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0)


@pytest.fixture
def install(tmp_path):
    yield Install(tmp_path)
    for path in tmp_path.rglob("*"):
        path.chmod(0o700)


def test_a_read_only_install_compiles_in_memory_or_caches_at_home(install):
    install.make_read_only(install.site, install.home)
    assert install.call() == COMPILED
    assert not install.entries(install.site.parent)
    refusal = subprocess.run(
        [sys.executable, "-m", "kernreg", "compile"], capture_output=True, **install.options
    )
    assert refusal.returncode == 2 and b"set NUMBA_CACHE_DIR" in refusal.stderr

    install.home.chmod(0o700)
    assert [install.call(), install.call()] == [COMPILED, LOADED]
    assert len(install.entries(install.home)) == len(KERNELS)


def test_processes_starting_on_an_empty_cache_fill_it_for_a_read_only_install(install):
    program = [sys.executable, "-c", CALL.format("print('ready', flush=True); input()")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    racers = [subprocess.Popen(program, text=True, **pipes, **install.options) for _ in range(4)]
    assert all(racer.stdout.readline() == "ready\n" for racer in racers)
    for racer in racers:
        print(file=racer.stdin, flush=True)
    outputs = [racer.communicate(timeout=PATIENCE)[0] for racer in racers]
    assert all(output.endswith(LOADED) for output in outputs)
    assert len(list((install.compute / "__pycache__").iterdir())) == len(install.entries()) == 2

    install.make_read_only(install.site, install.home)
    assert install.call() == LOADED


def test_a_damaged_or_outdated_entry_is_compiled_again(install):
    install.call()
    for entry in install.entries():
        entry.write_bytes(entry.read_bytes()[:-100])
    # The callee is upgraded after this process has imported it, and before it compiles.
    part = install.compute / "part.py"
    upgraded = part.read_text().replace("x + 1", "x + 2")
    assert install.call(f"open({str(part)!r}, 'w').write({upgraded!r})") == COMPILED
    assert install.call() == COMPILED.replace("4", "6")


@pytest.mark.parametrize(
    "statement",
    [
        "from kernreg.compute.deep.deeper.step import STEP",
        "from kernreg.compute.deep.deeper import (\n    step,\n)\nSTEP = step.STEP",
        "import kernreg.compute.deep.deeper.step as step\nSTEP = step.STEP",
        "from .deeper.step import STEP",
    ],
)
def test_an_edit_in_a_nested_package_reaches_its_callers(install, statement):
    deeper = install.compute / "deep" / "deeper"
    deeper.mkdir(parents=True)
    (deeper / "step.py").write_text("STEP = 1\n")
    (deeper.parent / "__init__.py").write_text(statement)
    part = install.compute / "part.py"
    part.write_text("from .deep import STEP\n" + part.read_text().replace("x + 1", "x + STEP"))
    assert [install.call(), install.call()] == [COMPILED, LOADED]
    (deeper / "step.py").write_text("STEP = 2\n")
    assert install.call() == COMPILED.replace("4", "6")


@pytest.mark.parametrize(
    "change",
    [
        "del numba.core.compiler.CompileResult._rebuild, numba.core.compiler.CompileResult._reduce",
        "numba.core.compiler.CompileResult._rebuild = lambda: None",
    ],
)
def test_a_change_in_numbas_private_interface_only_costs_a_compilation(install, change):
    install.call()
    assert install.call(f"import numba.core.compiler; {change}") == COMPILED


def test_another_release_of_numba_loads_in_its_own_way(install):
    other = "import numba; numba.version_info = numba.version_info._replace(short=(9, 9))"
    assert [install.call(other), install.call(other)] == [COMPILED, LOADED]


@in_a_fresh_process
def test_after_kernreg_compile_no_command_needs_another_kernel():
    from contextlib import redirect_stderr, redirect_stdout
    from io import StringIO

    from every_kind import batch_jobs, task_runs

    import kernreg
    from kernreg.cli.app import main
    from kernreg.compute.cache import DiskCache

    def cli(line):
        said = StringIO()
        with redirect_stdout(said), redirect_stderr(said), pytest.raises(SystemExit) as stop:
            main(line.split())
        assert not stop.value.code, f"{line}: {said.getvalue()}"
        return said.getvalue()

    assert list(Path(cli("compile").split(" is in ")[1].strip()).glob("walk.estimate.*"))
    # Every look-up counts, as other tests may have put a further signature in the cache.
    wanted, load = [], DiskCache.load_overload
    DiskCache.load_overload = lambda self, *how: wanted.append(self._name) or load(self, *how)

    for name, rows in (("large", 25_000), ("small", 200)):
        X, y = task_runs(rows)
        X.assign(y=y).to_csv(f"{name}.csv", index=False)
    batch_jobs(600).to_csv("log.csv", index=False)
    cli("generate -o lhcb.parquet --jobs 400")
    for table in (
        "large.csv",
        "small.csv --by site --kernel uniform",
        "small.csv --kernel hyperbola_quadratic --criterion stepss",
        "small.csv --method linear",
        "small.csv --method mle",
    ):
        for line in (f"fit {table} --target y -o m", "update m small.csv", "predict m small.csv"):
            cli(line)
    for log in ("log.csv", "lhcb.parquet"):
        for method in ("history", "linear", "kernel"):
            cli(f"fit {log} --method {method} -o m")
            for line in (f"update m {log}", f"predict m {log}", f"request m {log}"):
                cli(line)
            kernreg.load("m").predict({"user": "user1", "cpus": 2}, now=2_000_000_000)
            cli(f"replay {log} --method {method}")
        cli(f"analyze {log}")
    assert not wanted, wanted
