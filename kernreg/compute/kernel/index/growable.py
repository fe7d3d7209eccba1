"""An array that grows at its end without being copied each time."""

import numpy as np

from kernreg.compute.kernel.blocks import aligned


class GrowableArray:
    def __init__(self, values: np.ndarray) -> None:
        self._room, self._used = values, len(values)

    @property
    def values(self) -> np.ndarray:
        return self._room[: self._used]

    def __len__(self) -> int:
        return self._used

    def __reduce__(self) -> tuple[type["GrowableArray"], tuple[np.ndarray]]:
        return GrowableArray, (self.values,)

    def resize_tail(self, start: int, count: int) -> np.ndarray:
        """Drop all from `start` on, and return `count` places there to be filled."""
        if start + count > len(self._room) or not self._room.flags.writeable:
            shape = (start + count + start // 4, *self._room.shape[1:])
            room = aligned(shape, self._room.dtype)
            room[:start] = self._room[:start]
            self._room = room
        self._used = start + count
        return self._room[start : self._used]

    def put(self, start: int, values: np.ndarray) -> None:
        self.resize_tail(start, len(values))[:] = values
