"""The code of a module's kernels: out of the cache, from a worker, or generated here.

The cache knows a kernel without its name, which is only its place in one model. So models that
differ in their weights, or in some of their layers, share the rest.
"""

from collections.abc import Sequence

from ...dialects.support.entry import target_of
from ...dialects.support.mlir import ir
from ...dialects.support.ops import name_of
from ...dialects.targets import Target
from ..backends.code import Code, follows_from_text, from_text, generate
from ..children import Child
from ..progress import Progress
from ..storage.cache import Cache
from ..storage.keys import key_of
from .workers import WorkQueue

_NAMELESS = "\0"


class CodeGeneration:
    """Workers start on each kernel when it is added, while the next is still being lowered."""

    def __init__(
        self, target: Target, cache: Cache | None = None, workers: Sequence[Child] = ()
    ) -> None:
        self._target, self._cache = target, cache if follows_from_text(target) else None
        self._queue = WorkQueue(workers, target)
        self._kernels: dict[str, ir.OpView] = {}
        self._code: dict[str, Code] = {}
        self._missed: dict[str, str] = {}
        """The key of each kernel that the cache lacks."""

    def add(self, kernel: ir.OpView) -> None:
        """A kernel's module."""
        name = kernel.attributes["sym_name"].value
        self._kernels[name] = kernel
        if self._cache or self._queue.has_workers:
            text = kernel.get_asm(use_local_scope=True, assume_verified=True)
            if code := self._look_up(name, text):
                self._code[name] = code
            else:
                self._queue.put(name, text)
            self._code |= self._queue.exchange(0)

    def finish(self, progress: Progress) -> dict[str, Code]:
        """For each kernel, by name."""
        code, total = self._code, len(self._kernels)
        while len(code) < total:
            progress.step(f"generating kernel {len(code) + 1} of {total}", len(code), total)
            if self._queue.is_working:
                code |= self._queue.exchange()
            else:
                name = next(name for name in self._kernels if name not in code)
                code[name] = generate(self._kernels[name], self._target, self._target.cpu)
        if self._cache:
            texts = {key: code[x].text.replace(x, _NAMELESS) for x, key in self._missed.items()}
            self._cache.keep_kernels(texts)
        return {name: code[name] for name in self._kernels}

    def _look_up(self, name: str, text: str) -> Code | None:
        machine = self._target.name if self._target.is_gpu else self._target.cpu
        if self._cache and (key := key_of(machine, text.replace(name, _NAMELESS))):
            if found := self._cache.find_kernel(key):
                return from_text(found.replace(_NAMELESS, name), self._target)
            self._missed[name] = key
        return None


def emit_code(module: ir.Module) -> dict[str, Code]:
    """For each distinct kernel of a lowered module, by name."""
    generation = CodeGeneration(target_of(module))
    for op in module.body:
        if name_of(op) in ("gpu.module", "builtin.module"):
            generation.add(op)
    return generation.finish(Progress())
