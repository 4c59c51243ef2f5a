"""Object files, linked into this process. That takes LLVM, but nothing of MLIR."""

import ctypes
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from ...errors import RunError
from . import perf_map


class Library:
    """The addresses of functions, whose code is mapped while this object lives."""

    def __init__(self, objects: Iterable[tuple[bytes, Sequence[str]]]) -> None:
        """Each object comes with the names that it defines."""
        binding = _llvm()
        # The default linker maps code and constants apart, and aborts if 2 GiB come between them.
        self._jit = binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        self._linked: dict[str, Any] = {}
        for code, names in objects:
            builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name in names:
                builder.export_symbol(name)
            try:
                linked = builder.link(self._jit, f"library of {names[0]}")
            except RuntimeError as error:
                raise RunError(f"kernel {names[0]!r} cannot be loaded: {error}") from None
            self._linked |= dict.fromkeys(names, linked)
            if perf_map.is_wanted():
                self._announce(code, names)

    def _announce(self, code: bytes, names: Sequence[str]) -> None:
        """All of an object's code goes by the name of the function that it starts with."""
        sections = _llvm().ObjectFileRef.from_data(code).sections()
        size, first = (
            sum(x.size() for x in sections if x.is_text()),
            min(names, key=self.__getitem__),
        )
        perf_map.announce(first, self[first], size)

    def __getitem__(self, name: str) -> int:
        return int(self._linked[name][name])

    def keep_forever(self) -> None:
        """Not even the interpreter's shutdown will unmap the code."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))


def host_object(text: str) -> bytes:
    return object_for(text, _llvm().get_process_triple())


def object_for(text: str, triple: str) -> bytes:
    """Compiles LLVM's IR for any processor of a family."""
    binding = _llvm()
    target = binding.Target.from_triple(triple)
    machine = target.create_target_machine(opt=1, reloc="pic", codemodel="small")
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        return bytes(machine.emit_object(module))


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    return binding
