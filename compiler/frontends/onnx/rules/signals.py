"""Fourier transforms. A last dimension of 2 holds the real and the imaginary parts."""

from .....errors import CompileError
from .....passes.importing import tensors
from .....passes.importing.fourier import Pair, fourier_transform, real_inverse
from .....passes.importing.stablehlo.windows import coordinates_in
from ..node import Node, Result, rule
from ..tensor import Tensor, built, iota, stack, where

_HAIR = 2.0**-100


def _pair(x: Tensor) -> Pair:
    if int(x.shape[-1]) not in (1, 2):
        raise CompileError(f"the last dimension of its signal is {x.shape[-1]}, and not 1 or 2")
    real, *imaginary = (x.widened().at(x.rank - 1, n).value for n in range(x.shape[-1]))
    return real, next(iter(imaginary), None)


def _resized(x: Tensor, axis: int, length: int) -> Tensor:
    after = [(length - x.shape[axis]) * (at == axis) for at in range(x.rank)]
    return x.pad(0, [0] * x.rank, after)


def _off_the_axis(imaginary: Tensor, axis: int, length: int) -> Tensor:
    """The first and the middle frequency of a real signal are real. This moves them by a hair.

    Exporters write an atan2 that fails if the imaginary part is exactly 0: it gives -pi where
    PyTorch gave pi, or NaN. Under ONNX Runtime that goes unseen, since its transform leaves
    rounding errors there unless the length is a power of two. Vocoders rely on their usual signs.
    """
    frequencies = iota(imaginary.shape, axis)
    moved = where((2 * frequencies).equals(length), -_HAIR, imaginary)
    return where(frequencies.equals(0), _HAIR, moved)


def _spectrum(x: Tensor, axis: int, is_onesided: bool, is_inverse: bool = False) -> Tensor:
    length = int(x.shape[axis])
    parts = fourier_transform(
        _pair(x), axis, is_inverse, length // 2 + 1 if is_onesided else length
    )
    real, imaginary = map(built, parts)
    if x.shape[-1] == 1 and length.bit_count() > 1:
        imaginary = _off_the_axis(imaginary, axis, length)
    y = stack([real, imaginary], -1)
    return (y / length if is_inverse else y).astype(x.dtype)


@rule("DFT")
def _dft(node: Node) -> Tensor:
    x, (is_inverse, is_onesided) = node[0], node.attributes("inverse", "onesided").values()
    axis = x.axis(node.known(2).item() if node.has(2) else node.attribute("axis", -2))
    if axis == x.rank - 1:
        raise CompileError("its last dimension holds the parts of a number, and cannot be its axis")
    gives_reals = is_inverse and is_onesided
    default = 2 * (x.shape[axis] - 1) if gives_reals else x.shape[axis]
    length = node.known(1).item() if node.has(1) else default
    if not gives_reals:
        return _spectrum(_resized(x, axis, length), axis, is_onesided, is_inverse)
    y = built(real_inverse(_pair(_resized(x, axis, length // 2 + 1)), axis, int(length)))
    return (y / length).unsqueeze(-1).astype(x.dtype)


@rule("STFT")
def _stft(node: Node) -> Tensor:
    x, step = node[0].unsqueeze(-1) if node[0].rank == 2 else node[0], node.known(1).item()
    length = node.known(3).item() if node.has(3) else node[2].size if node.has(2) else x.shape[1]
    shape = (x.shape[0], (x.shape[1] - length) // step + 1, length, x.shape[2])
    batch, frame, sample, part = coordinates_in(shape)
    frames = built(tensors.indexed_view(x.value, shape, [batch, frame * step + sample, part]))
    windowed = frames * node[2].unsqueeze(-1) if node.has(2) else frames
    return _spectrum(windowed, 2, node.attribute("onesided"))


@rule("MelWeightMatrix")
def _mel_weights(node: Node) -> Result:
    """A table, which follows from five numbers."""
    node.ignore("output_datatype")
    return node.folded()[0]
