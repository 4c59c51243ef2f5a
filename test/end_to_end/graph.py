"""A StableHLO graph whose every value knows what it should hold.

So any value can be made a result or an argument, and a graph shrinks without being evaluated again.
"""

import re
from dataclasses import dataclass, field, replace
from itertools import count

import ml_dtypes
import numpy as np

BOOL, BF16 = np.dtype(bool), np.dtype(ml_dtypes.bfloat16)
F32, F64 = np.dtype("f4"), np.dtype("f8")
FLOATS = [np.dtype("f2"), BF16, F32, F64]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FP8S = [np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)]
INT4S = [np.dtype(ml_dtypes.int4), np.dtype(ml_dtypes.uint4)]
NAMES = {BOOL: "i1", BF16: "bf16"} | dict(
    zip([*FP8S, *INT4S], ["f8E4M3FN", "f8E5M2", "i4", "ui4"], strict=True)
)


def is_float(dtype):
    return "float" in dtype.name


@dataclass(frozen=True, eq=False)
class Op:
    text: str
    """With `$0`, `$1`... for the operands."""
    operands: tuple = ()
    results: int = 1
    functions: str = ""
    """The text of those that it calls."""
    age: int = field(default_factory=count().__next__)


@dataclass(frozen=True, eq=False)
class Value:
    dtype: np.dtype
    ideal: np.ndarray
    """For floats, in f64 and without the roundings that the compiler may leave out."""
    error: np.ndarray | None = None
    """How far from ideal each element may be. None if it must be equal."""
    op: Op | None = None
    """None for an argument."""
    position: int = 0

    @property
    def shape(self):
        return self.ideal.shape

    @property
    def rank(self):
        return self.ideal.ndim

    @property
    def size(self):
        return self.ideal.size

    @property
    def is_float(self):
        return is_float(self.dtype)

    @property
    def bound(self):
        return np.broadcast_to(0.0, self.shape) if self.error is None else self.error

    @property
    def type(self):
        return tensor_type(self.shape, self.dtype)

    def array(self):
        return np.array(self.ideal, self.dtype, order="C")

    def mismatch(self, actual):
        """What is wrong with `actual`, or None."""
        if (actual.shape, actual.dtype) != (self.shape, self.dtype):
            return f"is {tensor_type(actual.shape, actual.dtype)}, not {self.type}"
        actual = actual.astype(self.ideal.dtype)
        right = actual == self.ideal
        if self.is_float:
            right &= np.signbit(actual) == np.signbit(self.ideal)
            right |= np.isnan(actual) & np.isnan(self.ideal)
        if self.error is not None:
            with np.errstate(invalid="ignore"):
                right |= (self.error > 0) & (abs(actual - self.ideal) <= self.error)
        if right.all():
            return None
        first = tuple(np.argwhere(~right)[0].tolist())
        return (
            f"differs in {(~right).sum()} elements of {self.type}: {list(first)} is "
            f"{actual[first]}, not {self.ideal[first]} ± {self.bound[first]:.2g}"
        )


@dataclass(frozen=True)
class Graph:
    arguments: tuple[Value, ...]
    """Also values that an op made, which are then passed in instead."""
    results: tuple[Value, ...]
    fusion: str = "tiled"
    input_layouts: dict = field(default_factory=dict)
    output_layouts: dict = field(default_factory=dict)
    constants: tuple[Value, ...] = ()
    donate: tuple[Value, ...] = ()

    def values(self):
        """Those that the results depend on, latest first."""
        seen, waiting = {}, list(self.results)
        while waiting:
            value = waiting.pop()
            if value not in seen and value not in self.arguments:
                waiting += value.op.operands
            seen[value] = None
        return sorted(seen, key=lambda value: -value.op.age if value.op else 1)

    def without_unused_arguments(self):
        used = self.values()
        return replace(self, arguments=tuple(each for each in self.arguments if each in used))

    def text(self, symbol="main"):
        made = [value.op for value in self.values() if value not in self.arguments]
        ops = {op: f"%{number}" for number, op in enumerate(dict.fromkeys(reversed(made)))}

        def name(value):
            if value in self.arguments:
                return f"%arg{self.arguments.index(value)}"
            return ops[value.op] + f"#{value.position}" * (value.op.results > 1)

        def line(op):
            text = re.sub(r"\$(\d+)", lambda match: name(op.operands[int(match[1])]), op.text)
            return f"  {ops[op]}{f':{op.results}' * (op.results > 1)} = {text}\n"

        arguments = ", ".join(f"{name(each)}: {each.type}" for each in self.arguments)
        return (
            f"{''.join(op.functions for op in ops)}"
            f"func.func @{symbol}({arguments}) -> ({types_of(self.results)}) {{\n"
            f"{''.join(map(line, ops))}"
            f"  return {', '.join(map(name, self.results))} : {types_of(self.results)}\n}}\n"
        )

    def options(self):
        """For `ongrain.compile`."""
        arguments, results = list(enumerate(self.arguments)), list(enumerate(self.results))
        inputs, outputs = self.input_layouts, self.output_layouts
        options = {
            "fusion": self.fusion,
            "input_layouts": {i: inputs[each] for i, each in arguments if each in inputs},
            "output_layouts": {i: outputs[each] for i, each in results if each in outputs},
            "constants": {i: each.array() for i, each in arguments if each in self.constants},
            "donate": [i for i, each in arguments if each in self.donate],
        }
        return {name: option for name, option in options.items() if option}

    def cases(self):
        """The graphs with static shapes to run it as, each after the words that name it."""
        return [("", self)]

    def arrays(self):
        """For a call."""
        return [each.array() for each in self.arguments if each not in self.constants]

    def mismatch(self, outputs, arrays=()):
        """What is wrong with the outputs, or with the call's `arrays` that were not donated."""
        passed = (each for each in self.arguments if each not in self.constants)
        for number, (argument, array) in enumerate(zip(passed, arrays, strict=False)):
            if argument not in self.donate and array.tobytes() != argument.array().tobytes():
                return f"array {number} was changed"
        for number, (result, output) in enumerate(zip(self.results, outputs, strict=True)):
            if mismatch := result.mismatch(output):
                return f"result {number} {mismatch}"
        return None


def tensor_type(shape, dtype):
    element = NAMES.get(dtype) or f"{dtype.kind.replace('u', 'ui')}{8 * dtype.itemsize}"
    return f"tensor<{'x'.join([*map(str, shape), element])}>"


def types_of(values):
    return ", ".join(value.type for value in values)
