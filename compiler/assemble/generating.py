"""The code of a module's kernels: out of the cache, from a worker, or generated here.

The cache knows a kernel without its name, which is only its place in one model. So models that
differ in their weights, or in some of their layers, share the rest.
"""

from collections.abc import Sequence

from ...dialects.support.entry import target_of
from ...dialects.support.mlir import ir
from ...dialects.support.ops import name_of
from ..backends.code import Code, follows_from_text, from_text, generate
from ..children import Child
from ..progress import Progress
from ..storage.cache import Cache
from ..storage.keys import key_of
from .workers import generate_in

_NAMELESS = "\0"


def emit_code(
    module: ir.Module, progress: Progress, cache: Cache | None = None, workers: Sequence[Child] = ()
) -> dict[str, Code]:
    """For each distinct kernel, by name."""
    target = target_of(module)
    kernels = {
        op.attributes["sym_name"].value: op
        for op in module.body
        if name_of(op) in ("gpu.module", "builtin.module")
    }
    cache = cache if follows_from_text(target) else None
    texts = {
        name: op.get_asm(use_local_scope=True, assume_verified=True)
        for name, op in (kernels.items() if cache or workers else ())
    }
    machine = target.name if target.is_gpu else target.cpu
    keys = {name: key_of(machine, text.replace(name, _NAMELESS)) for name, text in texts.items()}
    code: dict[str, Code] = {}
    for name, key in keys.items():
        if cache and key and (text := cache.find_kernel(key)):
            code[name] = from_text(text.replace(_NAMELESS, name), target)
    new = [name for name in kernels if name not in code]

    def show_progress() -> None:
        progress.step(
            f"generating kernel {len(code) + 1} of {len(kernels)}", len(code), len(kernels)
        )

    for name, made in generate_in(workers, {x: texts[x] for x in new if workers}, target):
        show_progress()
        code[name] = made
    for name in new:
        if name not in code:
            show_progress()
            code[name] = generate(kernels[name], target, target.cpu)
    if cache:
        cache.keep_kernels(
            {key: code[x].text.replace(x, _NAMELESS) for x in new if (key := keys[x])}
        )
    return {name: code[name] for name in kernels}
