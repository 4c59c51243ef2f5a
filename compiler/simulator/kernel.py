"""A kernel, parsed and decoded once."""

import graphlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...errors import RunError
from .batch import BasicBlock
from .instructions import Needs, interleaves
from .ordering import DEEPEST_LOOP, NestingError
from .parser import parse
from .routine import build_routine
from .syntax import Function, MalformedError, Module

_parse = lru_cache(maxsize=16)(parse)


@dataclass(frozen=True, eq=False)
class ParsedKernel:
    module: Module
    function: Function
    routines: dict[Function, list[BasicBlock]]
    needs: Needs

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def parameter_sizes(self) -> tuple[int, ...]:
        return tuple(parameter.size for parameter in self.function.parameters)


@lru_cache(maxsize=512)
def parse_kernel(ptx: str, name: str) -> ParsedKernel:
    """The kernel of that name in a PTX module, ready to launch."""
    try:
        with np.errstate(all="ignore"):
            module = _parse(ptx)
            if name not in module.kernels:
                known = ", ".join(module.kernels) or "none"
                raise RunError(f"the PTX has no kernel '{name}'; its kernels are: {known}")
            return _decode(module, module.kernels[name])
    except MalformedError as error:
        raise RunError(f"kernel '{name}', {error}") from None
    except NestingError:
        raise RunError(f"kernel '{name}': its loops are over {DEEPEST_LOOP} deep") from None


def _decode(module: Module, kernel: Function) -> ParsedKernel:
    needs = Needs(variables=dict.fromkeys(kernel.parameters), interleaves=interleaves(kernel))
    routines: dict[Function, list[BasicBlock]] = {}
    work = [kernel]
    while work:
        if (function := work.pop()) not in routines:
            needs.calls[function] = []
            routines[function] = build_routine(function, needs)
            work += needs.calls[function]
    try:
        graphlib.TopologicalSorter(needs.calls).prepare()
    except graphlib.CycleError as cycle:
        problem = f"'{cycle.args[1][0].name}' is recursive, which the simulator does not support"
        raise RunError(f"kernel '{kernel.name}': {problem}") from None
    return ParsedKernel(module, kernel, routines, needs)
