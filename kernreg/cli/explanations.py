"""`JobPredictor.explain` for people, as comments below a request."""

from collections.abc import Iterator
from typing import Any

from kernreg.cli.output import figure, note, say
from kernreg.common.text import listed, quoted
from kernreg.common.units import readable_duration, readable_size
from kernreg.jobs.resources import RESOURCES

_READABLE = {"s": readable_duration, "B": readable_size}
_SAID = ("estimate", "request", "margin", "risk", "support", "basis", "rules")
_MAX_ITEMS = 5


def print_explanation(job_id: str, explanation: dict[str, Any], syntax: str) -> None:
    """A JDL has no comments, so there it goes to standard error."""
    for line in _lines(job_id, explanation):
        if syntax.startswith("dirac"):
            note(line)
        else:
            # A backslash could join the next line, or be an escape to Groovy.
            say(f"{'//' if syntax == 'nextflow' else '#'} {line}".rstrip().replace("\\", "/"))


def _lines(job_id: str, explanation: dict[str, Any]) -> Iterator[str]:
    yield ""
    yield f"Why job {quoted(job_id)} gets that, by the {explanation['method']} method"
    for key in ("used", "ignored"):
        if explanation[key]:
            yield f"  {key}: {listed(explanation[key])}"
    for target, found in explanation["targets"].items():
        readable = _READABLE.get(RESOURCES[target].unit, figure)
        if found["request"] is None or found["margin"] is None:
            yield f"  {target}: no request of ours"
        else:
            yield (
                f"  {target}: {readable(found['estimate'])} expected, x {found['margin']:.3g} is "
                f"{readable(found['request'])} at a risk of {100 * found['risk']:g}%, from about "
                f"{found['support']:,.0f} {found['basis']} jobs"
            )
        yield from (f"    {_text(rule)}" for rule in found["rules"])
        for key, value in found.items():
            if key in _SAID or value in (None, [], {}, ()):
                continue
            if isinstance(value, list) and isinstance(value[0], dict):
                yield f"    {key}:"
                yield from (f"      {_text(item)}" for item in value[:_MAX_ITEMS])
            else:
                yield f"    {key}: {_text(value)}"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{figure(key)}={_text(v)}" for key, v in value.items() if v is not None)
    return ", ".join(map(_text, value)) if isinstance(value, list | tuple) else figure(value)
