"""One kernel fit on many workers: the search stays here, and they score its candidates."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from distributed import Client, Future

from kernreg.distributed.tasks import unpack, upload
from kernreg.estimators.kernel.tuning.scoring import Passes


class ClusterScores:
    """Scores for one stage of a search, whose rows go to each worker once."""

    def __init__(self, client: Client, passes: Passes) -> None:
        self._client, self._chunks = client, upload(client, passes)
        self._scorers: dict[str | None, Future] = {}

    def __call__(self, weights: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
        workers = self._threads()[: len(bandwidths)]
        shares = np.array_split(np.arange(len(bandwidths)), len(workers))
        futures = [
            self._submit(worker, _Scorer.scores, self._scorer(worker), weights[s], bandwidths[s])
            for worker, s in zip(workers, shares, strict=True)
        ]
        return np.concatenate(self._client.gather(futures))

    def _threads(self) -> Sequence[str | None]:
        """A worker for each thread. Asked anew for every batch, as workers come and go."""
        threads = self._client.nthreads()
        self._scorers = {w: scorer for w, scorer in self._scorers.items() if w in threads}
        return [worker for worker in sorted(threads) for _ in range(threads[worker])] or [None]

    def _scorer(self, worker: str | None) -> Future:
        # A task of its own on each worker: Dask drops the idle copies of a shared result.
        if worker not in self._scorers:
            self._scorers[worker] = self._submit(worker, _Scorer.built, self._chunks)
        return self._scorers[worker]

    def _submit(self, worker: str | None, function: Any, *inputs: Any) -> Future:
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return self._client.submit(function, *inputs, pure=False, **place)


class _Scorer:
    """Lives on a worker. If Dask moves it, the index stays behind: it suits one processor only."""

    def __init__(self, passes: Passes, size: int) -> None:
        self._passes, self._size = passes, size
        self._scores = passes.scorer(1).scores

    @classmethod
    def built(cls, chunks: list[bytes]) -> Self:
        return cls(unpack(chunks), sum(map(len, chunks)))

    def scores(self, weights: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
        # Arrays off the wire may be read-only, for which Numba would compile anew.
        return self._scores(np.array(weights), np.array(bandwidths))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._passes, self._size)

    def __sizeof__(self) -> int:
        return 2 * self._size  # the rows and their index; Dask weighs this against a move
