"""Random graphs of data movement, built as IR and as NumPy side by side."""

import random
from math import prod

import numpy as np
import pytest


def kind(shape):
    return f"tensor<{''.join(f'{extent}x' for extent in shape)}i32>"


class Graph:
    """Values are pairs of a name and an array."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.arguments, self.lines, self.values = [], [], []
        self.argument([self.random.randint(1, 6) for _ in range(self.random.randint(1, 3))])
        steps = [self.transpose, self.reshape, self.slice, self.roll, self.concat, self.pad]
        for step in self.random.choices([*steps, self.insert, self.insert, self.double], k=9):
            step(*self.random.choice(self.values[-2:]))
        self.results = [self.values[-1], self.random.choice(self.values)]

    def text(self):
        arguments = ", ".join(f"{name}: {kind(array.shape)}" for name, array in self.arguments)
        names = ", ".join(name for name, _ in self.results)
        kinds = ", ".join(kind(array.shape) for _, array in self.results)
        body = "\n".join([*self.lines, f"return {names} : {kinds}"])
        return f"func.func @main({arguments}) -> ({kinds}) {{\n{body}\n}}"

    def argument(self, shape):
        number = len(self.arguments)
        array = np.arange(prod(shape), dtype=np.int32).reshape(shape) + 10_000 * number + 1
        self.arguments.append((f"%a{number}", array))
        self.values.append(self.arguments[-1])
        return self.values[-1]

    def emit(self, array, op):
        self.values.append((f"%v{len(self.lines)}", array))
        self.lines.append(f"{self.values[-1][0]} = {op} {kind(array.shape)}")
        return self.values[-1]

    def view(self, name, x, result, coordinates):
        loops = ", ".join(f"d{axis}" for axis in range(result.ndim))
        index_map = f"affine_map<({loops}) -> ({', '.join(coordinates)})>"
        self.emit(result, f'"layout.view"({name}) {{map = {index_map}}} : ({kind(x.shape)}) ->')

    def box(self, shape):
        starts = [self.random.choice([0, self.random.randrange(n)]) for n in shape]
        steps = [self.random.choice([1, 1, 1, 2, 3]) for _ in shape]
        room = [len(range(*span)) for span in zip(starts, shape, steps, strict=True)]
        sizes = [self.random.choice([n, self.random.randint(1, n)]) for n in room]
        spans = zip(starts, sizes, steps, strict=True)
        return tuple(slice(a, a + n * s, s) for a, n, s in spans), f"{starts} {sizes} {steps}"

    def transpose(self, name, x):
        order = self.random.sample(range(x.ndim), x.ndim)
        self.view(name, x, x.transpose(order), [f"d{order.index(n)}" for n in range(x.ndim)])

    def reshape(self, name, x):
        rows = self.random.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
        shape = [rows, x.size // rows]
        self.lines.append(f"{name}_{len(self.lines)} = arith.constant dense<{shape}> : {kind([2])}")
        operands = f"{name}({self.lines[-1].split()[0]}) : ({kind(x.shape)}, {kind([2])})"
        self.emit(x.reshape(shape), f"tensor.reshape {operands} ->")

    def slice(self, name, x, box=None):
        where, text = box or self.box(x.shape)
        return self.emit(x[where], f"tensor.extract_slice {name}{text} : {kind(x.shape)} to")

    def roll(self, name, x):
        axis, pieces = self.random.randrange(x.ndim), []
        seam = self.random.randint(0, x.shape[axis])
        for start, stop in (seam % x.shape[axis], x.shape[axis]), (0, seam):
            where = [slice(0, extent) for extent in x.shape]
            where[axis] = slice(start, stop)
            text = f"{[s.start for s in where]} {[s.stop - s.start for s in where]} {[1] * x.ndim}"
            pieces.append(self.slice(name, x, (tuple(where), text)))
        self.join(axis, pieces)

    def concat(self, name, x):
        axis = self.random.randrange(x.ndim)
        rest = np.delete(x.shape, axis).tolist()
        fitting = [v for v in self.values if v[1].ndim == x.ndim and 0 not in v[1].shape]
        fitting = [v for v in fitting if np.delete(v[1].shape, axis).tolist() == rest]
        fitting.append(self.argument([*rest[:axis], 2, *rest[axis:]]))
        self.join(axis, [(name, x), *self.random.choices(fitting, k=self.random.randint(1, 2))])

    def join(self, axis, pieces):
        names, arrays = zip(*pieces, strict=True)
        kinds = ", ".join(kind(array.shape) for array in arrays)
        op = f"tensor.concat dim({axis}) {', '.join(names)} : ({kinds}) ->"
        self.values.append(self.emit(np.concatenate(arrays, axis), op))

    def pad(self, name, x):
        low, high = ([self.random.choice([0, 0, 1, 2]) for _ in x.shape] for _ in range(2))
        indices = ", ".join(f"%i{axis}: index" for axis in range(x.ndim))
        body = f"^bb0({indices}): %c = arith.constant -1 : i32 tensor.yield %c : i32"
        padded = np.pad(x, list(zip(low, high, strict=True)), constant_values=-1)
        self.emit(padded, f"tensor.pad {name} low{low} high{high} {{{body}}} : {kind(x.shape)} to")

    def insert(self, name, x):
        for _ in range(self.random.randint(1, 4)):
            (where, text), x = self.box(x.shape), x.copy()
            piece, x[where] = self.argument(x[where].shape)
            op = f"tensor.insert_slice {piece} into {name}{text} : {kind(x[where].shape)} into"
            name, _ = self.emit(x, op)

    def double(self, name, x):
        self.emit(x + x, f"arith.addi {name}, {name} :")


@pytest.mark.parametrize("seed", range(60))
def test_data_movement(normalize, seed):
    graph = Graph(seed)
    found = normalize(graph.text())(*(array for _, array in graph.arguments))
    for result, (_, expected) in zip(found, graph.results, strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
