"""DequantizePacked, for GGUF's formats that need no large codebook.

Each takes the bytes of its blocks, [block, byte], and gives their elements in f32.
"""

from collections.abc import Callable
from math import prod

import numpy as np

from .....dialects.support.elements import element_type
from .....errors import CompileError
from .....passes.importing import tensors
from ..node import Node, Result, rule
from ..tensor import Tensor, agree, apply, built, concatenate, constant, iota
from .indexing import take

_F32, _BYTE = np.dtype(np.float32), np.dtype(np.uint8)
_NONLINEAR = -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
_TWICE_E2M1 = [sign * n for sign in (1, -1) for n in (0, 1, 2, 3, 4, 6, 8, 12)]


def _as(x: Tensor, start: int, stop: int, dtype: type) -> Tensor:
    """These bytes as numbers of a type, in f32."""
    part, wanted = x.slice(1, range(start, stop)), np.dtype(dtype)
    part = part.with_axis(1, (stop - start) // 2, 2) if wanted.itemsize == 2 else part
    return built(tensors.bitcast(part.value, element_type(wanted))).astype(_F32)


def _half(x: Tensor, start: int) -> Tensor:
    return _as(x, start, start + 2, np.float16)


def _fields(x: Tensor, start: int, stop: int, bits: int, run: int) -> Tensor:
    """Each run of bytes gives the lowest field of all its bytes, then the next of all."""
    runs = x.slice(1, range(start, stop)).with_axis(1, (stop - start) // run, 1, run)
    shifted = apply("shift_right_logical", runs, iota([8 // bits, 1], 0, _BYTE) * bits)
    return (shifted & (1 << bits) - 1).reshape(x.shape[0], (stop - start) * 8 // bits)


def _nibbles(x: Tensor, start: int) -> Tensor:
    return _fields(x, start, start + 16, 4, 16)


def _five_bits(x: Tensor, start: int) -> Tensor:
    return (_fields(x, start, start + 4, 1, 1) * 16 + _nibbles(x, start + 4)).astype(_F32)


def _looked_up(table: object, indices: Tensor) -> Tensor:
    return take(constant(table, _F32), 0, indices.astype(np.int32))


def _in_groups(x: Tensor, levels: Tensor) -> Tensor:
    """Eight groups of 32, each with a scale and a minimum of 6 bits."""

    def six_bits(start: int, nibble: int) -> Tensor:
        own = x.slice(1, range(start, start + 4))
        low = _fields(x, 12, 16, 4, 4).slice(1, range(4 * nibble, 4 * nibble + 4))
        later = low | apply("shift_right_logical", own, 6) * 16
        return concatenate([own & 63, later], 1).astype(_F32)

    scales, minima = _half(x, 0) * six_bits(4, 0), _half(x, 2) * six_bits(8, 1)
    return levels.astype(_F32).with_axis(1, 8, 32) * scales.unsqueeze(2) - minima.unsqueeze(2)


def _q2_k(x: Tensor) -> Tensor:
    scales, minima = _fields(x, 0, 16, 4, 16).astype(_F32).split(1, [16, 16])
    levels = _fields(x, 16, 80, 2, 32).astype(_F32).with_axis(1, 16, 16)
    return levels * (_half(x, 80) * scales).unsqueeze(2) - (_half(x, 82) * minima).unsqueeze(2)


def _q3_k(x: Tensor) -> Tensor:
    levels = (_fields(x, 0, 32, 1, 32) * 4 + _fields(x, 32, 96, 2, 32)).astype(_F32) - 4
    scales = (_fields(x, 96, 104, 4, 8) + _fields(x, 104, 108, 2, 4) * 16).astype(_F32) - 32
    return levels.with_axis(1, 16, 16) * (_half(x, 108) * scales).unsqueeze(2)


def _q6_k(x: Tensor) -> Tensor:
    levels = (_fields(x, 0, 128, 4, 64) + _fields(x, 128, 192, 2, 32) * 16).astype(_F32) - 32
    return levels.with_axis(1, 16, 16) * (_half(x, 208) * _as(x, 192, 208, np.int8)).unsqueeze(2)


def _mxfp4(x: Tensor) -> Tensor:
    scale = _looked_up(2.0 ** np.arange(-128, 128), x.slice(1, range(1)))
    return _looked_up(_TWICE_E2M1, _nibbles(x, 1)) * scale


_FORMATS: dict[str, tuple[int, int, Callable[[Tensor], Tensor]]] = {
    "q4_0": (32, 18, lambda x: (_nibbles(x, 2).astype(_F32) - 8) * _half(x, 0)),
    "q4_1": (32, 20, lambda x: _nibbles(x, 4).astype(_F32) * _half(x, 0) + _half(x, 2)),
    "q5_0": (32, 22, lambda x: (_five_bits(x, 2) - 16) * _half(x, 0)),
    "q5_1": (32, 24, lambda x: _five_bits(x, 4) * _half(x, 0) + _half(x, 2)),
    "q8_0": (32, 34, lambda x: _as(x, 2, 34, np.int8) * _half(x, 0)),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda x: _in_groups(x, _fields(x, 16, 144, 4, 32))),
    "q5_k": (
        256,
        176,
        lambda x: _in_groups(x, _fields(x, 16, 48, 1, 32) * 16 + _fields(x, 48, 176, 4, 32)),
    ),
    "q6_k": (256, 210, _q6_k),
    "iq4_nl": (32, 18, lambda x: _looked_up(_NONLINEAR, _nibbles(x, 2)) * _half(x, 0)),
    "mxfp4": (32, 17, _mxfp4),
}
"""With a block's elements and bytes."""


@rule("DequantizePacked")
def _dequantize_packed(node: Node) -> Result:
    (name, shape), dtype = (
        node.attributes("format", "shape").values(),
        node.dtype("output_dtype", _F32),
    )
    formats = {f"gguf:{key}": each for key, each in _FORMATS.items()}
    if name not in formats and node.is_constant:
        return node.folded()[0]
    elements, size, decode = node.choice("format", formats)
    blocks = prod(shape) // elements
    if shape[-1] % elements or not agree(node[0].size, blocks * size):
        raise CompileError(f"{node[0].size} bytes are not the {name} blocks of shape {shape}")
    y: Tensor = decode(node[0].reshape(blocks, size))
    return y.reshape(*shape).astype(dtype)
