"""Other compilers and libraries: run to be timed, or compiled for a GPU to be counted."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from ongrain.compiler.executable import TensorSpec
from ongrain.errors import Error
from ongrain.tools.arrays import Array

from ..cases import Case

OURS = "ongrain"

Call = Callable[[], Any]


class PeerError(Error):
    """A peer is absent, or cannot do what it is asked."""


class Peer(Protocol):
    name: str
    description: str
    """Its version and its settings."""


class Prepared(NamedTuple):
    results: tuple[Array, ...]
    new_call: Callable[[], Call]
    """Each call that it makes has its own copy of the arguments on the device."""


class Runner(Peer, Protocol):
    def prepare(self, case: Case, inputs: Sequence[Array]) -> Prepared: ...


class Launch(NamedTuple):
    ptx: str
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    constants: tuple[int, ...] = ()
    """The parameters that follow its pointers."""


class Compiled(NamedTuple):
    launches: list[Launch | None]
    """None stands for a call of a library, a copy or a fill."""
    temp_bytes: int


class Compiler(Peer, Protocol):
    def compile(
        self, case: Case, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> Compiled: ...


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)
