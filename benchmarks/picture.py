"""`python -m benchmarks.picture` draws docs/picture.png, from a synthetic LHCb year."""

from pathlib import Path

import kernreg
from kernreg.common.files import replacing
from kernreg.report import plot_accumulated_error

PICTURE = Path(__file__).parent.parent / "docs" / "picture.png"

if __name__ == "__main__":
    jobs = kernreg.synthetic_jobs(20_000)
    # The two methods of the LHCb paper, with hs06 among the features as it has.
    result = kernreg.replay(jobs, method=["mle", "linear"], node_columns=True)
    with replacing(PICTURE) as file:
        plot_accumulated_error(result).savefig(file, format="png", dpi=160)
    print(f"Wrote {PICTURE}")
