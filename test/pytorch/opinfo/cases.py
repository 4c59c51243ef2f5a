"""PyTorch's OpInfo samples, each in several modes.

A mode is a dtype and any of "backward", "strided", "inplace", "inference" and "symbolic", joined
by plus signs. A case is one sample in one mode, and has a name such as "float32+strided addmm 3".
"""

import random
from dataclasses import dataclass, replace
from functools import cache
from math import inf, nan

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_flatten, tree_unflatten

OPS = {op.full_name: op for op in database.op_db}

# The original seeds the generator around each call, which a graph would not repeat.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


@dataclass(frozen=True, eq=False)
class Case:
    mode: str
    op: str
    number: int
    leaves: list
    """Those of (input, args, kwargs), which `nest` puts together."""
    nest: object
    has_edges: bool = False
    is_grown: bool = False

    @property
    def name(self):
        changes = " grown" * self.is_grown + " edges" * self.has_edges
        return f"{self.mode} {self.op} {self.number}{changes}"

    @property
    def tensors(self):
        return [leaf for leaf in self.leaves if torch.is_tensor(leaf)]

    @property
    def function(self):
        info = OPS[self.op]
        return info.inplace_variant if "inplace" in self.mode else info.op

    def arguments(self, tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        first, args, kwargs = tree_unflatten(leaves, self.nest)
        return (first, *args), kwargs

    def __call__(self, *tensors):
        args, kwargs = self.arguments(tensors)
        return self.function(*args, **kwargs)

    def inputs(self):
        """Copies, with the same strides and offsets, and the same memory around and between."""
        memories = {}

        def copy(tensor):
            if tensor.layout != torch.strided:
                return tensor.detach().clone()
            old = tensor.untyped_storage()
            new = memories.setdefault(old.data_ptr() or id(tensor), old.clone())
            layout = tensor.storage_offset(), tensor.shape, tensor.stride()
            return torch.empty(0, dtype=tensor.dtype).set_(new, *layout)

        return [copy(each).requires_grad_(each.requires_grad) for each in self.tensors]

    def converted(self, convert):
        """With each dense tensor changed."""

        def change(leaf):
            if not torch.is_tensor(leaf) or leaf.layout != torch.strided:
                return leaf
            return convert(leaf.detach()).requires_grad_(leaf.requires_grad)

        return replace(self, leaves=list(map(change, self.leaves)))

    def in_float64(self):
        wider = dict.fromkeys([torch.half, torch.bfloat16, torch.float32], torch.float64)
        wider[torch.complex64] = torch.complex128
        wide = self.converted(lambda each: each.to(wider.get(each.dtype, each.dtype)))
        leaves = [wider.get(x, x) if isinstance(x, torch.dtype) else x for x in wide.leaves]
        return replace(wide, leaves=leaves)

    def grown(self):
        """With two more along each dimension that can be symbolic. Eager mode may refuse it."""

        def grow(tensor):
            for axis, extent in enumerate(tensor.shape):
                if extent > 1:
                    tensor = torch.cat([tensor, tensor.narrow(axis, 0, 2).flip(axis)], axis)
            return tensor

        return replace(self.converted(grow), is_grown=True)

    def with_edges(self):
        """The same call, where a quarter of the elements are ties, zeros and extremes."""
        chance, copies = random.Random(self.name), iter(self.inputs())
        leaves = [next(copies) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        twin = replace(self, leaves=leaves, has_edges=True)
        for position, tensor in enumerate(twin.tensors):
            is_data = tensor.is_floating_point() or (position == 0 and not tensor.is_complex())
            if is_data and tensor.layout == torch.strided and tensor.numel():
                memory = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
                edges = _edges(tensor.dtype, "backward" in self.mode)
                for _ in range(min(1 + len(memory) // 4, 40)):
                    memory[chance.randrange(len(memory))] = chance.choice(edges)
        return twin


def _edges(dtype, is_backward):
    if dtype == torch.bool:
        return False, True
    if not dtype.is_floating_point:
        return 0, 1, torch.iinfo(dtype).max, torch.iinfo(dtype).min + 1
    if is_backward:  # Where activations have their corners.
        return 0.0, 0.0, 1.0, 1.0, -1.0, 0.5, 3.0, -3.0, 6.0
    return nan, inf, -inf, 0.0, -0.0, 1.0, 1.0, -1.0


def cases_of(mode, op):
    """In a shuffled order, so that the first few are of several sorts."""
    name, *variations = mode.split("+")
    info, dtype, is_backward = OPS[op], getattr(torch, name), "backward" in variations
    dtypes = info.supported_backward_dtypes if is_backward else info.supported_dtypes
    if dtype not in dtypes("cpu") or (is_backward and not info.supports_autograd):
        return []
    if "inplace" in variations and not info.inplace_variant:
        return []
    cases = []
    for number, sample in enumerate(_samples(op, dtype, is_backward)):
        case = Case(mode, op, number, *tree_flatten((sample.input, sample.args, sample.kwargs)))
        if "strided" in variations:
            case = case.converted(_with_gaps if number % 2 else _column_major)
        cases.append(case)
    random.Random(mode + op).shuffle(cases)
    return cases


@cache
def _samples(op, dtype, requires_grad):
    torch.manual_seed(0)
    return list(OPS[op].sample_inputs("cpu", dtype, requires_grad=requires_grad))


def _column_major(tensor):
    order = list(reversed(range(tensor.ndim)))
    return tensor.permute(order).contiguous().permute(order)


def _with_gaps(tensor):
    return torch.stack([torch.ones_like(tensor), tensor], -1)[..., 1]
