"""`kernreg demo`."""

import contextlib
import shlex
import shutil
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from kernreg.cli.output import say


def demo(
    folder: Annotated[Path, Option(help="Where to put the files.")] = Path("kernreg-demo"),
) -> None:
    """Run a short tour of the commands, and keep the files that they write."""
    from kernreg.compiling import compiling_elsewhere, run_steps

    folder.mkdir(parents=True, exist_ok=True)
    can_plot = find_spec("matplotlib") is not None
    with contextlib.chdir(folder):
        with resources.as_file(resources.files("kernreg") / "data/machine-states.csv") as states:
            shutil.copyfile(states, "states.csv")
        with compiling_elsewhere(["productions"]):
            say("1. Run time from a machine's state: 280 measured runs of a test application.")
            _run("fit states.csv --target runtime -o states.kr")
            say("\nIts estimate if the machine that was measured were loaded as this one is now:")
            _run("predict states.kr --here")
            run_steps(["production_answers"])  # instead of waiting for the other process

        say("\n2. A synthetic LHCb year, each job predicted from those that had ended before it.")
        _run("generate -o synthetic.parquet --jobs 30000")
        report = " --report report.html" if can_plot else ""
        _run(f"replay synthetic.parquet --method linear --method mle --every 100{report}")

        say("\n3. A request for one more synthetic job, at a risk of 5%.")
        _run("fit synthetic.parquet -o synthetic.kr")
        job = "--set production=12003 --set events=15000 --set file_size=900M"
        _run(f"request synthetic.kr --format dirac {job}")
    if can_plot:
        say(f"\nOpen {folder / 'report.html'} in a browser.")
    else:
        say("\nWith matplotlib installed (the extra `plot`), the demo also writes a report.")


def _run(arguments: str) -> None:
    from kernreg.cli.app import build_app

    say(f"\n$ kernreg {arguments}")
    build_app()(shlex.split(arguments), prog_name="kernreg", standalone_mode=False)
