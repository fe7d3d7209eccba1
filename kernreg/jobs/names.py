"""What a job's name says about the script that it runs."""

import re
from functools import lru_cache

# What schedulers and habit call any job: two jobs of such a name need have nothing in common.
_GENERIC = re.compile(
    r"(?:.*/)?\(?(?:wrap|sbatch|srun|salloc|qsub|stdin|interactive|allocation|null|none|bash|t?csh"
    r"|z?sh|python[\d.]*|rscript|jobs?|jobscript|script|run|submit|test|slurm|main)\)?"
    r"(?:\.(?:sh|py|slurm|sbatch|pbs|sub|job))?",
    re.IGNORECASE,
)
# A hash or a UUID, or a number with the one or two letters around it, as in the sample L2F5.
_SAMPLE = re.compile(
    r"(?<![a-z])(?=[a-f]*\d)[\da-f]{8,}(?:-[\da-f]{4,})*"
    r"|(?:(?<![a-z])[a-z]{1,2})?\d+(?:[a-z]{1,2}(?![a-z]))?",
    re.IGNORECASE,
)
_SAMPLES = re.compile(r"#(?:[-_.]?#)+")
_WORD = re.compile(r"[^\W\d_]{3}")
_LONGEST = 256


def is_generic(name: str) -> bool:
    """Whether the name is one such as `wrap` or `bash`."""
    return _GENERIC.fullmatch(name[-_LONGEST:]) is not None


@lru_cache(maxsize=2**16)
def script_of(name: str) -> str | None:
    """The name with `#` for its numbers and samples, as in `Sample_#_breseq.sh`.

    None if no word is left, as of a number or a UUID.
    """
    script = _SAMPLES.sub("#", _SAMPLE.sub("#", name[:_LONGEST]))
    return script if _WORD.search(script) else None
