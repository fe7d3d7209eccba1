"""Explicit vectors for Numba kernels.

A vector holds LANES floats: four registers, so that four dependency chains overlap. LLVM splits it
for whatever processor is at hand. Arithmetic and comparisons work as on scalars, and a scalar
operand is broadcast. Its auto-vectoriser cannot do this job, because the loop over features, whose
count is known only at run time, lies inside the loop to be vectorised.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from kernreg.compute.jit import use_machine_code

use_machine_code()  # plain Python cannot run a kernel that has vectors
Vector = Any  # exists in compiled code only
Mask = Any


def _lanes() -> int:
    features = vars(numba.config)["CPU_FEATURES"]
    return 64 if "+avx512f" in (get_host_cpu_features() if features is None else features) else 32


LANES = _lanes()

_INDEX = ir.IntType(32)
_ELEMENTS = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"kernreg.Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = _ELEMENTS.get(vector.dtype, ir.IntType(1))
        super().__init__(manager, vector, ir.VectorType(element, LANES))


_MASK = VectorType(types.boolean)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, wanted: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(
        empty, context.cast(builder, value, given, wanted.dtype), _INDEX(0)
    )
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INDEX, LANES), None))


def _lanewise(emit: Callable[..., Any], *operands: Any, result: Any = None) -> Any:
    """Signature and code for an operation on vectors of one precision, masks and scalars."""
    vector = next(kind for kind in operands if isinstance(kind, VectorType) and kind != _MASK)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, vector) for pair in pairs))

    return (vector if result is None else result)(*operands), generate


def _call(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        prototype = ir.FunctionType(kind, [kind] * len(values))
        function = cgutils.get_or_insert_function(builder.module, prototype, full_name)
        return builder.call(function, values)

    return emit


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        while (half := value.type.count // 2) >= 1:
            picks = (
                ir.Constant(ir.VectorType(_INDEX, half), list(range(start, start + half)))
                for start in (0, half)
            )
            value = combine(builder, *(builder.shuffle_vector(value, value, p) for p in picks))
        return builder.extract_element(value, _INDEX(0))

    return emit


def _define_operator(symbol: Any, emit: Callable[..., Any], result: Any = None) -> None:
    """Typed and lowered directly: an overload would be a compilation for each pair of types."""

    @type_callable(symbol)
    def typing(_: Any) -> Any:
        def result_type(a, b):  # type: ignore[no-untyped-def]
            if isinstance(a, VectorType) or isinstance(b, VectorType):
                return _lanewise(emit, types.unliteral(a), types.unliteral(b), result=result)[0]
            return None

        return result_type

    @lower_builtin(symbol, VectorType, VectorType)
    @lower_builtin(symbol, VectorType, types.Number)
    @lower_builtin(symbol, VectorType, types.Boolean)
    @lower_builtin(symbol, types.Number, VectorType)
    def lowering(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lanewise(emit, *signature.args)[1](context, builder, signature, values)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _MASK)
_define_operator(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), _MASK)
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _MASK)
_define_operator(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), _MASK)
_define_operator(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), _MASK)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(data, [values[1]], inbounds=True)


@intrinsic
def peek(_: Any, array: Any, offset: Any) -> Any:
    """One element of a C-ordered array, by its flat offset."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values))

    return array.dtype(array, types.intp), generate


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """LANES elements of a C-ordered array, from a flat offset."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        address = _address(context, builder, signature, values)
        return builder.load(builder.bitcast(address, pointer), align=4)

    return VectorType(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=4)

    return types.void(array, types.intp, VectorType(array.dtype)), generate


@intrinsic
def filled(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, in the precision of the array or vector `like`."""
    vector = VectorType(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[1], signature.args[1], vector)

    return vector(like, value), generate


@intrinsic
def lane_numbers(_: Any, like: Any) -> Any:
    numbers = ir.Constant(ir.VectorType(_ELEMENTS[like.dtype], LANES), [*map(float, range(LANES))])
    return VectorType(like.dtype)(like), lambda *_: numbers


@intrinsic
def is_single(_: Any, like: Any) -> Any:
    """Whether an array or vector is float32: a constant, so the other branch is not emitted."""
    return types.boolean(like), lambda *_: ir.IntType(1)(like.dtype == types.float32)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c."""
    return _lanewise(_call("fmuladd"), a, b, c)


@intrinsic
def sqrt(_: Any, a: Any) -> Any:
    return _lanewise(_call("sqrt"), a)


@intrinsic
def select(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return _lanewise(ir.IRBuilder.select, mask, chosen, otherwise)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """Gives `b` where either is NaN."""
    return _lanewise(_lesser, a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """Gives `b` where either is NaN."""
    return _lanewise(_greater, a, b)


@intrinsic
def total(_: Any, a: Any) -> Any:
    return _lanewise(_fold(ir.IRBuilder.fadd), a, result=a.dtype)


@intrinsic
def least(_: Any, a: Any) -> Any:
    return _lanewise(_fold(_lesser), a, result=a.dtype)


@intrinsic
def greatest(_: Any, a: Any) -> Any:
    return _lanewise(_fold(_greater), a, result=a.dtype)


@intrinsic
def as_exponent(_: Any, a: Any) -> Any:
    """The float whose exponent field is the lowest bits of `a`."""
    width, shift = (32, 23) if a.dtype == types.float32 else (64, 52)
    integers = ir.VectorType(ir.IntType(width), LANES)

    def emit(builder: Any, value: Any) -> Any:
        moved = builder.shl(builder.bitcast(value, integers), integers([shift] * LANES))
        return builder.bitcast(moved, value.type)

    return _lanewise(emit, a)


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, lane 0 in the lowest bit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def first_lane(_: Any, lanes: Any) -> Any:
    """The lowest lane set in `bits(mask)`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate
