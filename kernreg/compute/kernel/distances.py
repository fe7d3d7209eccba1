"""The distance matrix."""

import numpy as np

from kernreg.compute.jit import compiled, read_only
from kernreg.compute.kernel.blocks import (
    Query,
    Scale,
    Space,
    arrange,
    pack_in_order,
    set_factors,
    squared_distances,
)
from kernreg.compute.kernel.rows import Rows
from kernreg.compute.simd import LANES, sqrt, store
from kernreg.compute.threads import run_chunks, spans

_CHUNK_PAIRS = 1 << 21


def fill_distances(
    left: np.ndarray,
    right: np.ndarray,
    space: Space,
    weights: np.ndarray,
    out: np.ndarray,
    n_jobs: int | None,
) -> None:
    """Write D between each row of `left` and of `right` to `out` (len(left), len(right))."""
    space = space.with_missing_from(right)._replace(farthest=np.inf)
    blocks = pack_in_order(Rows.unmerged(right, np.zeros(len(right))), space, Scale(0.0, 1.0))
    left, packed = read_only(left), weights[space.order]
    direct = out.dtype == np.float64 and out.flags.c_contiguous

    def fill(span: tuple[int, int]) -> None:
        rows = slice(*span)
        part = np.asarray(out[rows]) if direct else np.empty(out[rows].shape)
        _fill(left[rows], blocks, space, packed, part)
        if not direct:
            out[rows] = part

    run_chunks(fill, spans(len(left), max(1, _CHUNK_PAIRS // len(right))), n_jobs)


@compiled
def _fill(
    left: np.ndarray, blocks: np.ndarray, space: Space, weights: np.ndarray, out: np.ndarray
) -> None:
    m, width = len(weights), out.shape[1]
    values, factors, last = np.empty(m), np.empty(2 * m), np.empty(LANES)
    set_factors(space, weights, 1.0, False, factors)
    for i in range(len(left)):
        query = Query(values, factors, arrange(left, i, space, values), space.numeric, -1, 0.0, 0.0)
        for block in range(len(blocks)):
            distances = sqrt(squared_distances(blocks, block, query))
            if (block + 1) * LANES <= width:
                store(out, i * width + block * LANES, distances)
            else:
                store(last, 0, distances)
                for j in range(block * LANES, width):
                    out[i, j] = last[j % LANES]
