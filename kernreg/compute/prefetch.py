"""Ask the processor for memory ahead of its use, so that waiting overlaps with arithmetic."""

from typing import Any

import numpy as np

from kernreg.common.lazy import cached_property
from kernreg.common.optional import numba
from kernreg.compute.jit import Kernel

_READ, _SECOND_LEVEL, _DATA = 0, 2, 1


class _Prefetch(Kernel):
    @cached_property
    def callee(self) -> Any:
        hint = numba.extending.intrinsic(_typed)
        return numba.njit(forceinline=True, no_cpython_wrapper=True)(
            lambda array, offset: hint(array, offset)
        )


def _typed(_: Any, array: Any, offset: Any) -> Any:
    from llvmlite import ir
    from numba.core import cgutils, types

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        arguments = [address, *map(ir.IntType(32), (_READ, _SECOND_LEVEL, _DATA))]
        prototype = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        hint = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(hint, arguments)

    return types.void(array, types.intp), generate


@_Prefetch
def prefetch(array: np.ndarray, offset: int) -> None:
    """Fetch the cache line at a flat offset. It is only a hint, so any offset is safe."""
