"""Constant tensors as NumPy arrays, and back, without ever printing one.

A small constant is copied into a dense attribute, where upstream's folders can read it. A large
one is a resource that borrows the array's memory, and reading it gives that memory back.

A resource must be row-major, so a transposed weight takes a copy. A compile that prints no IR
needs none: its resource is memory that nothing touches, and reading it gives the strided array.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..algebra.gather import Array as Array
from .diagnostics import error_at
from .elements import dtype_of, is_narrow
from .mlir import ir, rewrite
from .ops import create, name_of, tensor_type

_USE_DENSE = "write the constant as dense<...>"
_SMALL_BYTES = 1 << 14

_BORROWED: WeakValueDictionary[tuple[int, str], Array] = WeakValueDictionary()
"""The memory behind our resources, which the bindings can lend to MLIR but not read back."""
_DEFERS_COPIES = ContextVar("defers_copies", default=False)
_ALIGNMENT = 64


class _Deferred(np.ndarray[Any, Any]):
    """Memory for a copy of `elements` that has not been made."""

    elements: Array


class _Fresh(np.ndarray[Any, Any]):
    """Memory that the compiler allocated for one constant."""


@contextmanager
def deferring_copies() -> Iterator[None]:
    """Constants that are made meanwhile must never be printed, nor read by upstream's passes."""
    token = _DEFERS_COPIES.set(True)
    try:
        yield
    finally:
        _DEFERS_COPIES.reset(token)


def fresh_array(size: int, dtype: np.dtype[Any]) -> Array:
    """To be filled and made a constant. It is aligned, so that a program can keep it as it is."""
    memory = np.asarray(_Fresh(size * dtype.itemsize + _ALIGNMENT, np.uint8))
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size * dtype.itemsize].view(dtype)


def is_fresh(array: Any) -> bool:
    while isinstance(array, np.ndarray) and not isinstance(array, _Fresh):
        array = array.base
    return isinstance(array, _Fresh)


def constant_array(op: ir.OpView) -> Array:
    """The value of a constant op of tensor type. It is read-only, and a splat has no strides."""
    value, tensor = op.attributes["value"], op.result.type
    dtype, shape = dtype_of(tensor.element_type), tuple(tensor.shape)
    if 0 in shape:
        return np.empty(shape, dtype)
    if not isinstance(value, ir.DenseElementsAttr):
        if (bits := _BORROWED.get(_resource_key(value))) is not None:
            return (
                (bits.elements if isinstance(bits, _Deferred) else bits).view(dtype).reshape(shape)
            )
        blob = _resource_bytes(op)
        if len(blob) != prod(shape) * dtype.itemsize:
            raise error_at(
                op,
                f"the data of this {tensor} constant is missing or of the wrong size",
                f"save the module with its resources, not elided; or {_USE_DENSE}",
            )
        return _bits(np.frombuffer(blob, dtype)).view(dtype).reshape(shape)
    if isinstance(tensor.element_type, ir.BF16Type) or is_narrow(tensor.element_type):
        # Python has no buffer format for these.
        width = tensor.element_type.width
        for name, size in ("arith.bitcast", width), ("arith.extui", 8 * dtype.itemsize):
            integers = tensor_type(shape, ir.IntegerType.get_signless(size))
            if value.type != integers:
                [value] = fold(name, [value], [integers], {})
    return np.asarray(value).view(dtype)


def create_constant(array: Array, element_type: ir.Type, may_defer: bool = False) -> ir.Value:
    """An arith.constant at the current insertion point. The array holds that type's bits.

    It may be borrowed, so it must not change while the module is in use.
    """
    value = constant_attribute(array, element_type, may_defer and _DEFERS_COPIES.get())
    return create("arith.constant", [], [value.type], value=value).result


def constant_attribute(array: Array, element_type: ir.Type, defers: bool = False) -> ir.Attribute:
    if array.nbytes <= _SMALL_BYTES:
        return dense_attribute(array, element_type)
    return _resource_attribute(array, element_type, defers)


def dense_attribute(array: Array, element_type: ir.Type) -> ir.DenseElementsAttr:
    bits = _bits(np.ascontiguousarray(array))
    return ir.DenseElementsAttr.get(bits, type=element_type, shape=array.shape)


def fold(
    name: str,
    operands: Sequence[ir.Attribute],
    result_types: Sequence[ir.Type],
    attributes: Mapping[str, ir.Attribute],
) -> list[ir.Attribute | None]:
    """What MLIR's folder makes of an op on constants: None for each result that it leaves."""
    scratch = ir.Module.create()
    with ir.InsertionPoint(scratch.body):
        constants = [create("arith.constant", [], [v.type], value=v).result for v in operands]
        user = create("func.return", create(name, constants, result_types, **attributes).results)
    rewrite.apply_patterns_and_fold_greedily(scratch, rewrite.RewritePatternSet().freeze())
    folded = [value.owner for value in user.operands]
    return [op.attributes["value"] if name_of(op) == "arith.constant" else None for op in folded]


def _bits(array: Array) -> Array:
    """Any byte but 0 is a true bool, and MLIR knows only 1."""
    bits: Array = array.view(f"u{array.itemsize}")
    return np.minimum(bits, 1) if array.dtype == np.bool_ and bits.max(initial=0) > 1 else bits


def _resource_attribute(array: Array, element_type: ir.Type, defers: bool) -> ir.Attribute:
    bits: Array
    if defers and not array.flags.c_contiguous:
        bits = _Deferred(array.size, f"u{array.itemsize}")
        bits.elements = _bits(array)
    else:
        bits = _bits(np.require(array, requirements=["C", "A"]).reshape(-1))
    bits.flags.writeable = False
    tensor = tensor_type(array.shape, element_type)
    value = ir.DenseResourceElementsAttr.get_from_buffer(bits, "weights", tensor, array.itemsize)
    _BORROWED[_resource_key(value)] = bits
    return value


def _resource_key(value: ir.Attribute) -> tuple[int, str]:
    """A resource prints as its name and type, and a context never gives out a name twice."""
    return id(value.context), str(value)


def _resource_bytes(op: ir.OpView) -> bytes:
    """Python cannot see a resource, but the bytecode writer hands over its blob in one piece."""
    try:
        ir.DenseResourceElementsAttr(op.attributes["value"])
    except ValueError:
        raise error_at(op, "this kind of constant is not supported", _USE_DENSE) from None
    scratch = ir.Module.create()
    op.operation.clone(ir.InsertionPoint(scratch.body))
    chunks: list[bytes] = []
    scratch.operation.write_bytecode(SimpleNamespace(write=chunks.append))
    # The strings and the properties follow, each as a header and a body. Without a blob, the
    # header of an empty section stands in its place, right after the table of resources.
    before, blob = chunks[-6:-4]
    return b"" if blob == b"\x05\x01" and before.endswith(b"\x00") else blob
