"""`python -m benchmarks.regression.fit_alone ROWS` prints one fit's time and peak memory as JSON.

It is a process of its own, so that the peak is this fit's.
"""

import json
import sys
import time
from pathlib import Path

from benchmarks.regression.workloads import NOMINAL, lhcb_like_table
from kernreg import KernelRegressor


def peak_bytes():
    """Not getrusage, whose peak is inherited from the parent process."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


if __name__ == "__main__":
    model = KernelRegressor(nominal=NOMINAL, random_state=0).fit(*lhcb_like_table(600))
    loaded = peak_bytes()
    X, y = lhcb_like_table(int(sys.argv[1]))
    start = time.perf_counter()
    model.fit(X, y)
    figures = {"seconds": time.perf_counter() - start, "peak": peak_bytes(), "loaded": loaded}
    queries, truth = lhcb_like_table(20_000, seed=1)
    rmse = float(((model.predict(queries) - truth) ** 2).mean() ** 0.5)
    print(json.dumps({**figures, "input": X.nbytes + y.nbytes, "rmse": rmse}))
