"""Ask the processor for memory ahead of its use, so that waiting overlaps with arithmetic."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, overload

_READ, _SECOND_LEVEL, _DATA = (ir.IntType(32)(flag) for flag in (0, 2, 1))


def prefetch(array: np.ndarray, offset: int) -> None:
    """Fetch the cache line at a flat offset. It is only a hint, so any offset is safe."""


@intrinsic
def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        arguments = [address, _READ, _SECOND_LEVEL, _DATA]
        prototype = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        hint = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(hint, arguments)

    return types.void(array, types.intp), generate


@overload(prefetch, jit_options={"forceinline": True})
def _compiled_prefetch(array: np.ndarray, offset: int) -> Any:
    def call(array: np.ndarray, offset: int) -> None:
        _prefetch(array, offset)

    return call
