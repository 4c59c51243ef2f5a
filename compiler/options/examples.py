"""What example inputs say: shapes, element types, layouts, and where the program will run."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import index
from typing import Any

import numpy as np

from ...dialects.targets import CPU, DEFAULT_TARGET, SM_80, SM_90, Target, find_target
from ...errors import CompileError, RunError
from ..runtime import driver
from ..runtime.arrays import describe

_CHOSEN_HERE = ("auto", "cuda")


@dataclass(frozen=True)
class Example:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None = None
    """In elements, if it has memory in which they are whole."""
    device: str | None = None
    """Only a framework's tensor says where to run: NumPy's have nowhere else to be."""


def read_example(given: Any, label: str) -> Example:
    """Takes an array, or anything with a shape and a dtype."""
    try:
        shape, dtype, strides, device = describe(given)
    except RunError:
        return _read_placeholder(given, label)
    is_numpy = isinstance(given, np.ndarray | np.generic)
    return Example(shape, dtype, strides, None if is_numpy else device)


def _read_placeholder(given: Any, label: str) -> Example:
    hint = "pass an array, or an object with a dtype and a shape of known sizes"
    try:
        shape = tuple(map(index, given.shape))
        name = str(given.dtype)
        dtype = np.dtype(name.removeprefix("torch.") if name.startswith("torch.") else given.dtype)
    except (AttributeError, TypeError, ValueError):
        raise CompileError(
            f"{label} is a {type(given).__name__}, not an array", hint=hint
        ) from None
    if not all(0 <= extent < 2**63 for extent in shape):
        raise CompileError(f"{label} has the impossible shape {shape}", hint=hint)
    return Example(shape, dtype.newbyteorder("="))


def check_target(name: object) -> None:
    if not isinstance(name, str):
        hint = 'pass a string, such as "auto", "cuda" or "cpu"'
        raise CompileError(f"target cannot be {name!r}", hint=hint)
    if name not in _CHOSEN_HERE:
        find_target(name)


def choose_target(name: str, examples: Iterable[Example]) -> Target:
    if name not in _CHOSEN_HERE:
        return find_target(name)
    devices = {example.device for example in examples}
    needs_gpu = name == "cuda" or "cuda" in devices
    if not needs_gpu and "cpu" in devices:
        return CPU
    architecture = driver.visible_architecture()
    if architecture is None:
        return DEFAULT_TARGET if needs_gpu else CPU
    # The driver compiles PTX for any GPU at least as new as the one that it was written for.
    for target in (SM_90, SM_80):
        if _capability(architecture) >= _capability(target.architecture):
            return target
    if needs_gpu:
        raise CompileError(
            f"the GPU is {architecture}, and ongrain needs sm_80 or newer",
            hint='use target="cpu", or name the GPU to compile for, as in target="cuda:sm_80"',
        )
    return CPU


def _capability(architecture: str) -> int:
    return int(architecture.removeprefix("sm_"))
