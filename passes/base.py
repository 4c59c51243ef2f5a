"""What every pass is."""

from abc import ABC, abstractmethod
from typing import ClassVar

from ..dialects.mlir import ir


class Pass(ABC):
    """A named step from valid IR to valid IR.

    Subclasses are frozen dataclasses whose fields are the pass's options: `max_size` is
    `--name="max-size=3"` to ongrain-opt. The docstring's first line is the help text.
    A pass refuses its input by raising `error_at(...)`.
    """

    name: ClassVar[str]

    @abstractmethod
    def run(self, module: ir.Module) -> None: ...
