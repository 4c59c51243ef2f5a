"""Lowering on any target: each distinct kernel becomes a module, and each use a launch."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from ...dialects.support.attributes import from_attribute
from ...dialects.support.entry import entry_function, target_of
from ...dialects.support.mlir import ir
from ...dialects.support.ops import attributes_of, body_of, create, name_of, types_of
from ...dialects.support.outlined import each_function, kernel_prefix
from ...dialects.support.sizes import symbols_of
from ...dialects.targets import Target
from ..support.base import Pass
from .names import kernel_name


class Lowering(Pass):
    @abstractmethod
    def emit(self, kernel: ir.OpView, name: str, target: Target) -> Mapping[str, Any]:
        """Creates, at the insertion point, a module of the given name for a tile.kernel.

        It returns attributes for the launches, in place of the kernel's. Its `symbols` name
        those whose values it takes after its buffers.
        """

    def run(self, module: ir.Module) -> None:
        self._lower(module, lambda _: None)

    def stream(self, module: ir.Module, take: Callable[[ir.OpView], None]) -> None:
        """As `apply`, but hands over each kernel's module as soon as it is made."""
        with symbols_of(module), closing(each_function(module)) as modules:
            for own in modules:
                self._lower(own, take)

    def _lower(self, module: ir.Module, take: Callable[[ir.OpView], None]) -> None:
        function, launches = entry_function(module), dict[object, dict[str, Any]]()
        for kernel in [op for op in body_of(function) if name_of(op) == "tile.kernel"]:
            key = code_key(kernel)
            if key not in launches:
                symbol = kernel_prefix(function) + kernel_name(kernel, len(launches))
                blocks = sum(stage.blocks for stage in body_of(kernel))
                launches[key] = {"kernel": ir.FlatSymbolRefAttr.get(symbol), "blocks": blocks}
                with ir.InsertionPoint(function), ir.Location.unknown():
                    launches[key] |= self.emit(kernel, symbol, target_of(module))
                take(ir.SymbolTable(module.operation)[symbol])
            _replace_by_launch(kernel, attributes_of(kernel) | launches[key])


def _replace_by_launch(kernel: ir.OpView, attributes: Mapping[str, Any]) -> None:
    with ir.InsertionPoint(kernel), kernel.location:
        launch = create("tile.launch", kernel.operands, types_of(kernel.results), **attributes)
    for old, new in zip(kernel.results, launch.results, strict=True):
        old.replace_all_uses_with(new)
    kernel.erase()


def overlapping(kernel: ir.OpView) -> tuple[bool, ...]:
    """For each parameter, whether the plan of memory gives it a buffer that is also written."""
    inputs, count = len(kernel.operands), len(kernel.operands) + len(kernel.results)
    if "buffers" not in kernel.attributes:
        return (False,) * count
    buffers = from_attribute(kernel.attributes["buffers"])
    written = set(buffers[inputs:])
    return tuple(buffer in written and buffers.count(buffer) > 1 for buffer in buffers)


def code_key(kernel: ir.OpView) -> object:
    """Equal for kernels with the same code, such as those of repeated layers."""
    stages = (op.get_asm(use_local_scope=True, assume_verified=True) for op in body_of(kernel))
    flags = tuple(kernel.attributes)  # By name. Some are marks that change the code.
    return flags, kernel.threads.value, len(kernel.operands), overlapping(kernel), *stages
