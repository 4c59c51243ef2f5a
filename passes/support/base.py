"""What every pass is."""

from abc import ABC, abstractmethod
from contextlib import closing
from typing import ClassVar

from ...dialects.support.memo import memo_scope
from ...dialects.support.mlir import ir
from ...dialects.support.outlined import each_function
from ...dialects.support.sizes import refusing_sizes, symbols_of


class Pass(ABC):
    """A named step from valid IR to valid IR.

    Subclasses are frozen dataclasses whose fields are the pass's options: `max_size` is
    `--name="max-size=3"` to ongrain-opt. The docstring's first line is the help text.
    A pass refuses its input by raising `error_at(...)`.
    """

    name: ClassVar[str]

    @abstractmethod
    def run(self, module: ir.Module) -> None:
        """Works on the module's entry function."""

    def apply(self, module: ir.Module) -> None:
        """Runs on the entry, and on each body of a loop or a branch as if it were one."""
        with memo_scope(), symbols_of(module), closing(each_function(module)) as modules:
            for own in modules:
                with refusing_sizes(f"the pass {self.name}"):
                    self.run(own)
