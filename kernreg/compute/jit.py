"""The one way in which kernels are compiled, or run as plain Python where that answers sooner."""

import math
import os
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, update_wrapper
from importlib.util import find_spec
from typing import Any, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kernreg.common.lazy import cached_property
from kernreg.common.optional import needed, numba
from kernreg.compute.cache import DiskCache, NotCached, only_cached

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

HAS_NUMBA = bool(getattr(find_spec("numba"), "origin", None))  # a mere folder has no origin
# Full fast-math assumes that there is no NaN, and NaN means missing here.
_SAFE_FASTMATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
_ALWAYS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

# The seconds that this process may still spend in plain Python before it waits for the compiler.
_patience = 3.0 if HAS_NUMBA else math.inf
_interpreting = ContextVar("interpreting", default=False)


class Kernel:
    """A function that Numba compiles on its first call, and is imported for only then."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function)
        self._function, self._options = function, options
        cached = HAS_NUMBA and "_nrt" not in options
        self._cache = DiskCache(function) if cached else None
        self._callee_cache = DiskCache(function, "-callee") if cached else None

    @cached_property
    def dispatcher(self) -> Any:
        """For calls from Python."""
        return self._jitted(self._options, self._cache)

    @cached_property
    def callee(self) -> Any:
        """For calls from other kernels, which need no code to unpack Python's objects."""
        return self._jitted(self._options | {"no_cpython_wrapper": True}, self._callee_cache)

    @property
    def _numba_type_(self) -> Any:
        return numba.typeof(self.callee)

    def _jitted(self, options: dict[str, Any], cache: DiskCache | None) -> Any:
        _guard_forks()
        dispatcher = numba.njit(**_ALWAYS, **options)(self._function)
        if cache and dispatcher is not self._function:
            cache.attach(dispatcher)
        return dispatcher

    def __call__(self, *arguments: Any) -> Any:
        global _patience
        if _interpreting.get():
            return self._function(*arguments)
        if not only_cached.get():
            dispatcher, _patience = self.dispatcher, 0.0
            return dispatcher(*arguments)
        if _patience <= 0:
            only_cached.set(False)
            return self.dispatcher(*arguments)
        if self._cache and self._cache.may_hold_code:
            try:
                return self.dispatcher(*arguments)
            except NotCached:
                self._cache.may_hold_code = False
        start, outside = time.perf_counter(), _interpreting.set(True)
        try:
            with np.errstate(all="ignore"):  # as in machine code
                return self._function(*arguments)
        finally:
            _interpreting.reset(outside)
            _patience -= time.perf_counter() - start


def lightly(function: Callable[..., Result], *arguments: Any) -> Result:
    """Do a little work without waiting for the compiler: what is not cached runs as plain Python.

    A process that has spent seconds that way, or has run any other kernel, gets machine code.
    """
    if _patience <= 0:
        return function(*arguments)
    outside = only_cached.set(True)
    try:
        return function(*arguments)
    finally:
        only_cached.reset(outside)


def use_machine_code() -> None:
    """From now on, for a host that would rather wait at its start than in the middle."""
    global _patience
    _patience = 0.0 if HAS_NUMBA else math.inf


@overload
def compiled(function: Function, /) -> Function: ...
@overload
def compiled(*, fastmath: bool = False, inline: bool = False) -> Callable[[Function], Function]: ...
def compiled(function: Any = None, /, *, fastmath: bool = False, inline: bool = False) -> Any:
    """Compile on first call, without the GIL, and cache on disk where that is possible."""

    def decorate(function: Any) -> Any:
        return Kernel(function, fastmath=_SAFE_FASTMATH if fastmath else False, forceinline=inline)

    return decorate if function is None else decorate(function)


def inner(function: Function) -> Function:
    """A part of a hot loop, callable from kernels only. It cannot allocate or return arrays.

    In exchange it counts no references, which threads sharing an array would fight over.
    """
    return cast(Function, Kernel(function, fastmath=False, _nrt=False))


def inlined(function: Function) -> Function:
    """As `inner`, for a part that takes or returns vectors, which must stay in registers."""
    return cast(Function, Kernel(function, fastmath=False, forceinline=True, _nrt=False))


@cache
def _guard_forks() -> None:
    """A child forked while another thread compiles or loads a kernel would inherit Numba's lock,
    held for ever. So a fork waits for that kernel."""
    lock = needed("numba.core.compiler_lock").global_compiler_lock
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )


def read_only(array: ArrayLike, dtype: DTypeLike = np.float64) -> np.ndarray:
    """A C-ordered view that cannot be written: Numba compiles anew for every other flavour."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view
