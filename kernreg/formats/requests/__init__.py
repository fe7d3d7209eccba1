"""Requests in each scheduler's syntax.

Every format is a module with `SCHEDULER` (what it means by a request), `settings(request)` (its own
keys, with amounts rounded up to its own units) and `document(requests)` (the text to paste, or an
InputError for what the syntax cannot hold).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from kernreg.common.errors import InputError
from kernreg.formats.requests import dirac, dirac8, htcondor, nextflow, slurm, snakemake
from kernreg.jobs.requests.making import Request, Scheduler, warn_about


class RequestFormat(Protocol):
    """The part that the format modules have in common."""

    SCHEDULER: Scheduler

    def settings(self, request: Request) -> Mapping[str, int | str]: ...

    def document(self, requests: Sequence[Request]) -> str: ...


FORMATS: dict[str, RequestFormat] = {
    "slurm": slurm,
    "htcondor": htcondor,
    "dirac": dirac,
    "dirac8": dirac8,
    "nextflow": nextflow,
    "snakemake": snakemake,
}


def as_records(requests: Sequence[Request], syntax: RequestFormat) -> list[dict[str, Any]]:
    """The requests for JSON: the prediction in seconds and bytes, and the scheduler's settings."""
    return [
        {
            "job_id": request.job_id,
            "name": request.name,
            **(request.group or {}),
            **request.prediction,
            "memory_is_virtual": request.memory_is_virtual,
            "high_memory": request.high_memory,
            "settings": syntax.settings(request),
        }
        for request in requests
    ]


def writable(requests: Sequence[Request], syntax: RequestFormat) -> list[Request]:
    """Leave out, with a warning, requests whose names the syntax cannot hold.

    One odd name in a site's history must not cost everyone else their suggestions.
    """
    kept = []
    refused: list[tuple[str, InputError]] = []
    for request in requests:
        try:
            syntax.document([replace(request, queue=None)])
        except InputError as error:
            refused.append((request.job_id, error))
        else:
            kept.append(request)
    if refused:
        warn_about([job_id for job_id, _ in refused], f"left out, because {refused[0][1]}")
    return kept
