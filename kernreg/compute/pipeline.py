"""A compiler pipeline that optimises and emits machine code only for what Python calls.

Numba optimises every function and emits its machine code, then links it into each caller and does
both again, so a function four calls deep is compiled five times. Avoiding that takes Numba's
private interface: under another release than the one checked here, Numba's own way is used.
"""

import gc
from typing import Any

import numba
from llvmlite import binding

_CHECKED_RELEASE = (0, 68)


def compile_options() -> dict[str, Any]:
    """Further options for `numba.njit`."""
    return {"pipeline_class": _Pipeline} if _IS_CHECKED else {}


def call_through(kernel: Any, callee: Any) -> None:
    """Let other kernels call `callee`, a twin of `kernel` that Python cannot call."""
    if _IS_CHECKED:
        kernel.__class__, kernel.callee = _Kernel, callee


def prepare_to_load(context: Any, code: bytes) -> None:
    """Define the symbols that cached machine code needs.

    `refresh` also imports all that Numba can compile, with SciPy: half a second of every command.
    """
    if _IS_CHECKED and b"_numba_hashsecret" not in code:
        rtsys.initialize(context)
    else:
        context.refresh()


if _IS_CHECKED := numba.version_info.short == _CHECKED_RELEASE:
    from numba.core.codegen import JITCodeLibrary
    from numba.core.compiler import Compiler
    from numba.core.registry import CPUDispatcher
    from numba.core.runtime import rtsys
    from numba.core.targetconfig import ConfigStack

    class _Kernel(CPUDispatcher):
        @property
        def _numba_type_(self) -> Any:
            return self.callee._numba_type_

    class _Library(JITCodeLibrary):
        _final_module: Any
        _link_only = False

        def get_pointer_to_function(self, name: str) -> int:
            if not self._finalized:  # Numba asks for Python's entry even where there is none
                self._link_only = all(name != one.name for one in self._final_module.functions)
            return int(super().get_pointer_to_function(name))

        def _optimize_functions(self, module: Any) -> None:
            module.data_layout = self._codegen._data_layout
            for function in module.functions:
                if not function.is_declaration:
                    manager, builder = self._codegen._function_pass_manager()
                    manager.run(function, builder)

        def _optimize_final_module(self) -> None:
            if not self._link_only:
                super()._optimize_final_module()

        def _finalize_final_module(self) -> None:
            if self._link_only:
                self._finalized = True
                code = self._get_module_for_linking()
                # Numba stores a pointer in each of these variables, so they alone are emitted.
                names = (str(one) for one in code.global_variables if "NumbaEnv" in one.name)
                self._final_module = binding.parse_assembly("\n".join(names))
                self._final_module.triple = code.triple
            super()._finalize_final_module()

    class _Pipeline(Compiler):
        def define_pipelines(self) -> Any:
            # `min`, `np.empty` and the like are compiled again for each set of a caller's flags.
            flags = ConfigStack().top()
            flags.forceinline, flags.no_cpython_wrapper = False, True
            return super().define_pipelines()

        def compile_extra(self, function: Any) -> Any:
            # Numba's lock is held, so no other compilation sees this library class.
            codegen, collecting = self.state.targetctx.codegen(), gc.isenabled()
            usual, codegen._library_class = codegen._library_class, _Library
            gc.disable()  # the collector would walk the growing syntax trees again and again
            try:
                return super().compile_extra(function)
            finally:
                codegen._library_class = usual
                if collecting:
                    gc.enable()
