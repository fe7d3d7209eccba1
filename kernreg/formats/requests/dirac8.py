"""Attributes for a job description (JDL) of DIRAC 8, and of DIRAC 9 up to 9.0.12."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernreg.common.units import GIB, MIB
from kernreg.formats.requests import dirac
from kernreg.jobs.requests.making import Request, round_up

SCHEDULER = dirac.SCHEDULER

_SMALLEST_MEMORY_TAG = 2  # No queue offers "1GB", so a job that asked for it would never start.


def settings(request: Request) -> dict[str, int | str]:
    return with_max_ram(dirac.settings(request))


def with_max_ram(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Today's attributes, but memory is MaxRAM in GiB, from which DIRAC 8 makes a tag."""
    gibibytes = max(round_up(attributes.get("MinRAM", 0) * MIB, GIB), _SMALLEST_MEMORY_TAG)
    return dict(
        ("MaxRAM", gibibytes) if name == "MinRAM" else (name, value)
        for name, value in attributes.items()
    )


def document(requests: Sequence[Request]) -> str:
    """A block of attributes for each job."""
    return dirac.document(requests, settings)
