"""Attributes for a job description (JDL) of DIRAC 8, and of DIRAC 9 up to 9.0.12."""

from collections.abc import Sequence

from kernreg.common.units import GIB
from kernreg.formats.requests import dirac
from kernreg.jobs.requests.making import Request, round_up

SCHEDULER = dirac.SCHEDULER

_SMALLEST_MEMORY_TAG = 2  # No queue offers "1GB", so a job that asked for it would never start.


def settings(request: Request) -> dict[str, int | str]:
    """As for today's DIRAC, but memory is MaxRAM in GiB, from which DIRAC 8 makes a tag."""
    gibibytes = max(round_up(request.memory or 0, GIB), _SMALLEST_MEMORY_TAG)
    return dict(
        ("MaxRAM", gibibytes) if name == "MinRAM" else (name, value)
        for name, value in dirac.settings(request).items()
    )


def document(requests: Sequence[Request]) -> str:
    """A block of attributes for each job."""
    return dirac.document(requests, settings)
