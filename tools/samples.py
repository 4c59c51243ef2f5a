"""Inputs for a program that was given none. They are the same on every run."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, product

import numpy as np

from ..compiler.executable import Check, TensorSpec, every_step
from ..compiler.program import Program
from ..errors import RunError
from .arrays import Array, is_exact
from .command import UsageError

_MOST_STARTS = 64

_Bounds = tuple[int, int]
"""The least and the greatest value of an argument's integers."""


def sample_inputs(specs: Sequence[TensorSpec]) -> list[Array]:
    """Floats from -1 to 1, and integers from 0 to 255 at most. Each Dim is at its hint."""
    random = np.random.default_rng(0)

    def sample(spec: TensorSpec) -> Array:
        shape = [getattr(extent, "hint", extent) for extent in spec.shape]
        if is_exact(spec.dtype):
            most = _widest(spec)
            values: Array = random.integers(most, size=shape, dtype=np.uint8, endpoint=True)
        else:
            values = random.random(shape, np.float32) * 2 - 1
            if spec.dtype.kind == "c":
                values = values + 1j * (random.random(shape, np.float32) * 2 - 1)
        return np.asarray(values, spec.dtype)

    return [sample(spec) for spec in specs]


def _widest(spec: TensorSpec) -> int:
    return {"bool": 1, "int8": 127}.get(spec.dtype.name, 255)


def has_checks(program: Program) -> bool:
    return any(isinstance(step, Check) for step in every_step(program._executable.steps))


def valid_inputs(program: Program) -> list[Array]:
    """Samples that pass the program's own checks, such as those of indices and divisors.

    A saved program keeps no more of a check than its message, so this is a search by calls. It
    finds a constant, 0 or 1, for each integer argument, and then gives each in turn the widest
    range that passes. So token ids stay varied beside token types that can only be 0 or 1.
    """
    samples = sample_inputs(program.inputs)
    integers = [n for n, spec in enumerate(program.inputs) if is_exact(spec.dtype)]
    failures: list[RunError] = []

    def within(bounds: dict[int, _Bounds]) -> list[Array]:
        return [_folded(a, *bounds[n]) if n in bounds else a for n, a in enumerate(samples)]

    def passes(bounds: dict[int, _Bounds]) -> bool:
        try:
            donated = program._executable.donated
            program(*(a.copy() if n in donated else a for n, a in enumerate(within(bounds))))
        except RunError as failure:
            failures.append(failure)
            return False
        return True

    if not has_checks(program) or passes({}):
        return samples
    if (bounds := next(filter(passes, _starts(integers)), None)) is None:
        raise UsageError(
            f"the program refuses the inputs that were made up for it: {failures[0]}\n"
            "note: give it real ones, as .npy files or one .npz"
        )
    for position in integers:
        bounds = _widened(bounds, position, _widest(program.inputs[position]), passes)
    return within(bounds)


def _starts(positions: Sequence[int]) -> Iterator[dict[int, _Bounds]]:
    """0 is an index into anything, and 1 divides anything. All alike first, and then mixed."""
    count = len(positions)
    mixed = (values for values in product((0, 1), repeat=count) if len(set(values)) > 1)
    for values in chain([(0,) * count, (1,) * count], islice(mixed, _MOST_STARTS)):
        yield {position: (n, n) for position, n in zip(positions, values, strict=True)}


def _widened(
    bounds: dict[int, _Bounds],
    position: int,
    most: int,
    passes: Callable[[dict[int, _Bounds]], bool],
) -> dict[int, _Bounds]:
    least = bounds[position][0]
    while most > least:
        if passes(wider := bounds | {position: (least, most)}):
            return wider
        most //= 2
    return bounds


def _folded(sample: Array, least: int, most: int) -> Array:
    return np.asarray(least + sample.astype(np.int16) % (most - least + 1), sample.dtype)
