"""`kernreg forget`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kernreg.cli.job_options import conditions
from kernreg.cli.output import progress_bar, say
from kernreg.common.files import locked
from kernreg.common.text import counted


def forget(
    model: Annotated[Path, Argument(help="A model of a job log; it is replaced.")],
    where: Annotated[
        list[str],
        Option(metavar="COLUMN=A,B", help="Jobs with one of these values. Repeat it to narrow."),
    ],
) -> None:
    """Take the jobs of a user, account, production or site out of a model."""
    from kernreg.loading import load_job_model
    from kernreg.service.forgetting import scrub

    labels = conditions(where, {})
    model.stat()  # a wrong path must not leave a lock file
    with locked(model), progress_bar():
        predictor = load_job_model(model)
        before = len(predictor.records())
        left = len(predictor.forget(**labels).records())
        scrub(model, predictor)
        predictor.save(model)
    say(f"Forgot {counted(before - left, 'record')}, and learnt again from the {left:,} left.")
    say("What remains: their share in the calibration, and hashes that keep them from coming back.")
