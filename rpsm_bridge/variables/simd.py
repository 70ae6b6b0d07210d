"""Vector and prefetch instructions for kernels. Numba does not vectorise sums without fastmath.

Each operation is exact IEEE arithmetic per lane, so results do not depend on the processor. The
Python bodies run under NUMBA_DISABLE_JIT; compiled code uses the LLVM instructions below.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, type_callable

from rpsm_bridge.runtime.arrays import Floats, Ints

LANE_COUNT = 4
_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)
_LANES = [ir.IntType(32)(lane) for lane in range(LANE_COUNT)]


def pack_lanes(first: float, second: float, third: float, fourth: float) -> Floats:
    """Return a vector, which supports `+`, `-` and `*` with another vector."""
    return np.array([first, second, third, fourth])


def broadcast_value(value: float) -> Floats:
    """Return a vector with `value` in every lane."""
    return np.full(LANE_COUNT, value)


def unpack_lanes(vector: Floats) -> tuple[float, ...]:
    """Return the four lanes of `vector`."""
    return tuple(vector)


def sum_lanes(vector: Floats) -> float:
    """Return the sum of the lanes of `vector`, added from first to last."""
    return np.float64(vector[0] + vector[1] + vector[2] + vector[3])


def select_minimum(values: Floats, minimum: Floats) -> Floats:
    """Return the lesser value per lane, or `minimum` where `values` is NaN."""
    return np.where(values < minimum, values, minimum)


def select_maximum(values: Floats, maximum: Floats) -> Floats:
    """Return the greater value per lane, or `maximum` where `values` is NaN."""
    return np.where(values > maximum, values, maximum)


def mask_missing(values: Floats, result: Floats) -> Floats:
    """Return `result`, with 0 where `values` is NaN."""
    return np.where(np.isnan(values), 0.0, result)


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


def _emit_pack(builder: Any, *values: Any) -> Any:
    vector = ir.VectorType(values[0].type, len(values))(ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
    return vector


def _emit_unpack(builder: Any, vector: Any) -> Any:
    return cgutils.pack_array(builder, [builder.extract_element(vector, lane) for lane in _LANES])


def _emit_sum(builder: Any, vector: Any) -> Any:
    return reduce(builder.fadd, [builder.extract_element(vector, lane) for lane in _LANES])


def _emit_selection(comparison: str, builder: Any, values: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, values, other), values, other)


def _emit_mask(builder: Any, values: Any, result: Any) -> Any:
    return builder.select(builder.fcmp_ordered("ord", values, values), result, _LLVM_VECTOR(None))


def _register_operation(function: Any, signature: Any, emit: Callable[..., Any]) -> None:
    """Compile calls of `function` with `signature` to `emit(builder, *arguments)`."""
    infer_global(function)(type("Template", (ConcreteTemplate,), {"cases": [signature]}))
    lower_builtin(function, *signature.args)(
        lambda _context, builder, _signature, arguments: emit(builder, *arguments)
    )


_VECTOR = _VectorType("float64x4")
_register_operation(pack_lanes, _VECTOR(*[types.float64] * LANE_COUNT), _emit_pack)
_register_operation(
    broadcast_value,
    _VECTOR(types.float64),
    lambda builder, value: _emit_pack(builder, *[value] * LANE_COUNT),
)
_register_operation(unpack_lanes, types.UniTuple(types.float64, LANE_COUNT)(_VECTOR), _emit_unpack)
_register_operation(sum_lanes, types.float64(_VECTOR), _emit_sum)
for _function, _emit in (
    (operator.add, ir.IRBuilder.fadd),
    (operator.sub, ir.IRBuilder.fsub),
    (operator.mul, ir.IRBuilder.fmul),
    (select_minimum, partial(_emit_selection, "<")),
    (select_maximum, partial(_emit_selection, ">")),
    (mask_missing, _emit_mask),
):
    _register_operation(_function, _VECTOR(_VECTOR, _VECTOR), _emit)


def prefetch_element(array: Any, index: int | np.integer) -> None:
    """Start to load the element at the flat `index` of `array`, which may be out of bounds."""


def copy_with_offset(
    source: Ints, first: int | np.integer, target: Ints, start: int, offset: int
) -> None:
    """Store `source[first:first + 8] + offset` in `target[start:start + 8]`. Both are int32."""
    target[start : start + 8] = source[first : first + 8] + offset


def _get_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


type_callable(prefetch_element)(lambda _context: lambda array, index: types.none)
type_callable(copy_with_offset)(
    lambda _context: lambda source, first, target, start, offset: types.none
)


@lower_builtin(prefetch_element, types.Array, types.int64)
def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _get_address(context, builder, signature.args[0], *arguments)
    address = builder.bitcast(address, cgutils.voidptr_t)
    function_type = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    # The flags mean: for reading, into every cache level, as data.
    builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])
    return context.get_dummy_value()


@lower_builtin(copy_with_offset, types.Array, types.int64, types.Array, types.int64, types.int64)
def _emit_copy(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector_type = ir.VectorType(cgutils.int32_t, 8)
    source, target = (
        builder.bitcast(
            _get_address(context, builder, signature.args[k], *arguments[k : k + 2]),
            vector_type.as_pointer(),
        )
        for k in (0, 2)
    )
    offsets = _emit_pack(builder, *[builder.trunc(arguments[4], cgutils.int32_t)] * 8)
    builder.store(builder.add(builder.load(source, align=4), offsets), target, align=4)
    return context.get_dummy_value()
