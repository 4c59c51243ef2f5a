"""A quick look at a case: its decompositions run on real tensors, and nothing is compiled.

Eager mode stands in for the rules. So this finds where a decomposition differs from eager, thirty
times as fast as compiling would, and nothing else. What it suspects is then compiled.
"""

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._python_dispatch import TorchDispatchMode

from ongrain.compiler.frontends.pytorch.aten.table import DECOMPOSITIONS, RULES
from ongrain.compiler.frontends.pytorch.eager_kernels import eager_kernels

from .outcomes import difference_in_values, in_eager_mode, in_float64


class _Decomposing(TorchDispatchMode):
    def __torch_dispatch__(self, op, _, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_random = torch.Tag.nondeterministic_seeded in op.tags and op not in DECOMPOSITIONS
        if not (op in RULES or op.is_view or op._schema.is_mutable or is_random):
            for decompose in filter(None, [DECOMPOSITIONS.get(op), decomposition_table.get(op)]):
                with self:
                    if (results := decompose(*args, **kwargs)) is not NotImplemented:
                        return results
        return op(*args, **kwargs)


def is_suspect(case):
    try:
        eager = in_eager_mode(case)
    except Exception:
        return False
    try:
        with eager_kernels(), enable_python_dispatcher():
            ours = in_eager_mode(case, _Decomposing)
        return bool(
            difference_in_values(ours, eager)
            and difference_in_values(ours, eager, in_float64(case))
        )
    except Exception:
        return True
