"""What limits a fit on many cores, from one fit on one thread."""

import sys
import time
from contextlib import ExitStack
from unittest import mock

from kernreg.compute import threads
from kernreg.compute.jit import Kernel


def serial_share(fit):
    """Shares of the CPU time of `fit`, which must use one thread.

    `outside` is not cut into chunks. `longest` is the longest chunk of each batch, for which other
    cores would wait. `python` is spent in the other chunks but in no Numba kernel: at most that
    holds the GIL, since NumPy releases it for large arrays.
    """
    spent = {"chunks": 0.0, "longest": 0.0, "python": 0.0, "kernels": 0.0}
    run_chunks, inside = threads.run_chunks, []

    def timed_kernel(kernel):
        def call(*arguments):
            start = time.process_time()
            result = kernel(*arguments)
            spent["kernels"] += time.process_time() - start
            return result

        return call

    def timed_chunks(function, chunks, *options):
        if inside:
            return run_chunks(function, chunks, *options)
        batch = []

        def timed(chunk):
            start, kernels = time.process_time(), spent["kernels"]
            result = function(chunk)
            seconds = time.process_time() - start
            batch.append((seconds, seconds - (spent["kernels"] - kernels)))
            return result

        inside.append(True)
        results = run_chunks(timed, chunks, *options)
        inside.clear()
        batch.sort(reverse=True)
        spent["chunks"] += sum(seconds for seconds, _ in batch)
        spent["longest"] += sum(seconds for seconds, _ in batch[:1])
        spent["python"] += sum(python for _, python in batch[1:])
        return results

    with ExitStack() as patches:
        for module in [one for name, one in sys.modules.items() if name.startswith("kernreg.")]:
            for name, value in list(vars(module).items()):
                if value is run_chunks or isinstance(value, Kernel):
                    wrapped = timed_chunks if value is run_chunks else timed_kernel(value)
                    patches.enter_context(mock.patch.object(module, name, wrapped))
        start = time.process_time()
        fit()
        whole = time.process_time() - start
    shares = {name: spent[name] / whole for name in ("longest", "python")}
    return shares | {"outside": 1 - spent["chunks"] / whole, "seconds": whole}
