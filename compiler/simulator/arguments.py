"""From a caller's values to the bytes of a kernel's parameters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import RunError
from .lanes import Array
from .layout import EXTENTS
from .memory import SPACING, Extent, Memory
from .spaces import Buffers, LaunchBuffer
from .syntax import TYPES, Variable
from .tensor_maps import TensorMap


class LaunchError(Exception):
    """A launch is refused. The caller adds the kernel's name."""


def map_arrays(arguments: Sequence[Any], memory: Memory) -> list[Any]:
    """Replaces each array by the extent of its memory. An array passed twice is mapped once."""
    extents: dict[tuple[int, int], Extent] = {}

    def pointer(index: int, array: Array) -> Extent:
        in_memory_order = array.transpose(np.argsort([-s for s in array.strides], kind="stable"))
        if not in_memory_order.flags.c_contiguous or array.dtype.hasobject:
            raise LaunchError(f"argument {index} is not dense in memory; pass a contiguous array")
        if not array.dtype.isnative:
            raise LaunchError(f"argument {index} is not in this machine's byte order")
        key = array.ctypes.data, array.nbytes
        if key not in extents:
            data = np.asarray(in_memory_order).reshape(-1).view(np.uint8)
            extents[key] = Extent(memory.map(data), array.nbytes)
        return extents[key]

    def mapped(index: int, argument: Any) -> Any:
        if isinstance(argument, TensorMap):
            return replace(argument, base=mapped(index, argument.base))
        return pointer(index, argument) if isinstance(argument, np.ndarray) else argument

    return [mapped(index, argument) for index, argument in enumerate(arguments)]


def bind(
    parameters: list[Variable], values: Sequence[Any], memory: Memory, buffers: Buffers
) -> dict[Variable, bytes]:
    """Each extent becomes a buffer at an address of its own, far from its neighbours in memory."""
    if len(values) != len(parameters):
        raise LaunchError(f"expected {len(parameters)} arguments, but got {len(values)}")
    addresses: dict[Extent, int] = {}

    def place(extent: Extent, name: str) -> int:
        if extent not in addresses:
            addresses[extent] = EXTENTS + len(addresses) * SPACING + extent.address % 256
            region = replace(memory.region(*extent), address=addresses[extent])
            buffers.add(LaunchBuffer(name, region, extent=extent))
        return addresses[extent]

    contents = {}
    for index, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
        name = f"argument {index}"
        is_pointer = parameter.size == 8 and parameter.type != "f64"
        if isinstance(value, Extent) and is_pointer:
            value = place(value, name)
        elif isinstance(value, list) and any(isinstance(item, Extent) for item in value):
            # Parameters packed into one array: pointers, and the sizes among them.
            words = [
                place(x, f"{name}[{n}]") if isinstance(x, Extent) else x
                for n, x in enumerate(value)
            ]
            value = np.array(words, "<u8").tobytes()
        elif isinstance(value, int) and is_pointer:
            buffers.name_allocation(value, name)
        elif isinstance(value, TensorMap):
            base = place(value.base, name) if isinstance(value.base, Extent) else value.base
            try:
                value = replace(value, base=base).encode()
            except RunError as error:
                raise LaunchError(f"{name}: {error}") from None
        encoded = _encode(value, parameter)
        if encoded is None or len(encoded) != parameter.size:
            found = "an array" if isinstance(value, Extent) else f"{value!r:.60}"
            expected = f"'{parameter.name}' is {parameter.size} bytes of .{parameter.type}"
            raise LaunchError(f"{name} cannot be {found}: {expected}")
        contents[parameter] = encoded
    return contents


def _encode(value: Any, parameter: Variable) -> bytes | None:
    """A `.b` parameter takes either kind of number: LLVM declares floats so."""
    size, is_float = parameter.size, parameter.type in ("f16", "bf16", "f32", "f64")
    is_integer = isinstance(value, int | np.integer | np.bool_)
    if isinstance(value, bytes):
        return value
    if is_integer and not is_float:
        fits = size > 0 and -(1 << 8 * size - 1) <= int(value) < 1 << 8 * size
        return (int(value) % (1 << 8 * size)).to_bytes(size, "little") if fits else None
    if parameter.type[0] in "su":
        return None
    if isinstance(value, np.generic) and not is_integer and value.itemsize == size:
        return value.tobytes()
    if (is_integer or isinstance(value, float | np.floating)) and size in (4, 8):
        return np.array(value, TYPES[f"f{8 * size}"]).tobytes()
    return None
