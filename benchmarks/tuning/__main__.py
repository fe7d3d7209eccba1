"""`python -m benchmarks.tuning [PART ...]` tunes the `history` method on the logs in KERNREG_DATA.

It rewrites the package's constants, and beside this file those that each log had no say in. The
parts are estimate, request, memory and rules; each builds on those before it.
"""

import json
import os
import sys
from pathlib import Path

from benchmarks.tuning import parts
from benchmarks.tuning.logs import LEFT_OUT, LOGS, WITH_MEMORY, load, prepare
from kernreg.jobs.methods.history import constants

_PARTS = {
    "estimate": (parts.tune_estimate, "runtime", LOGS),
    "request": (parts.tune_request, "runtime", LOGS),
    "memory": (parts.tune_memory, "memory", WITH_MEMORY),
    "rules": (parts.tune_rules, "runtime", LOGS),
}


def save(found):
    """Put one part's constants to use, and into the two files."""
    constants.CONSTANTS.update(found.pop(parts.ALL))
    lines = [f'"""{constants.__doc__}"""\n', "CONSTANTS: dict[str, dict[str, float]] = {"]
    for part, values in constants.CONSTANTS.items():
        lines += [
            f'    "{part}": {{',
            *(f'        "{k}": {v},' for k, v in values.items()),
            "    },",
        ]
    Path(constants.__file__).write_text("\n".join([*lines, "}\n"]), encoding="utf-8")
    left_out = json.loads(LEFT_OUT.read_text(encoding="utf-8")) if LEFT_OUT.exists() else {}
    for name, values in found.items():
        left_out.setdefault(name, {}).update(values)
    lines = [f"{json.dumps(name)}: {json.dumps(values)}" for name, values in left_out.items()]
    LEFT_OUT.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main(chosen):
    if not os.environ.get("KERNREG_DATA") or not {*chosen} <= {*_PARTS}:
        sys.exit(__doc__)
    folder, prepared = Path(os.environ["KERNREG_DATA"]), {}
    for part in chosen:
        tune, target, names = _PARTS[part]
        if target not in prepared:
            prepared[target] = {name: prepare(load(folder, name), target) for name in names}
        found = tune(prepared[target])
        print(part, found[parts.ALL], flush=True)
        save(found)


if __name__ == "__main__":
    main(sys.argv[1:] or [*_PARTS])
