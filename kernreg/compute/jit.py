"""The one way in which kernels are compiled."""

import os
from collections.abc import Callable
from typing import Any, TypeVar, overload

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted
from numpy.typing import ArrayLike, DTypeLike

from kernreg.compute.cache import attach_cache

Function = TypeVar("Function", bound=Callable[..., Any])

# Full fast-math assumes that there is no NaN, and NaN means missing here.
_SAFE_FASTMATH = {"reassoc", "contract", "arcp", "nsz", "afn"}

# A child forked while another thread compiles or loads a kernel would inherit Numba's lock, held
# for ever. So a fork waits for that kernel.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@overload
def compiled(function: Function, /) -> Function: ...
@overload
def compiled(*, fastmath: bool = False, inline: bool = False) -> Callable[[Function], Function]: ...
def compiled(function: Any = None, /, *, fastmath: bool = False, inline: bool = False) -> Any:
    """Compile on first call, without the GIL, and cache on disk where that is possible."""

    def decorate(function: Any) -> Any:
        kernel = _njit(function, fastmath=_SAFE_FASTMATH if fastmath else False, forceinline=inline)
        if is_jitted(kernel):
            attach_cache(kernel)
        return kernel

    return decorate if function is None else decorate(function)


def inner(function: Function) -> Function:
    """A part of a hot loop, callable from kernels only. It cannot allocate or return arrays.

    In exchange it counts no references, which threads sharing an array would fight over.
    """
    return _njit(function, fastmath=False, no_cpython_wrapper=True, _nrt=False)


def inlined(function: Function) -> Function:
    """As `inner`, for a part that takes or returns vectors, which must stay in registers."""
    return _njit(function, fastmath=False, no_cpython_wrapper=True, _nrt=False, forceinline=True)


def _njit(function: Function, **options: Any) -> Function:
    return numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)


def read_only(array: ArrayLike, dtype: DTypeLike = np.float64) -> np.ndarray:
    """A C-ordered view that cannot be written: Numba compiles anew for every other flavour."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view
