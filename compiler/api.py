"""ongrain.compile()."""

import os
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeVar

from ..isolation import guarded, isolated
from .program import Program
from .strides import Strides

Layout = Sequence[int] | str | Strides
_Item = TypeVar("_Item")
PerTensor = Sequence[_Item | None] | Mapping[Any, _Item | None] | None
"""A list with a place for each argument or result, or a dictionary by index or name."""


@guarded
def compile(
    source: object,
    target: str = "auto",
    example_inputs: PerTensor[Any] = None,
    input_layouts: PerTensor[Layout] = None,
    output_layouts: PerTensor[Layout] = None,
    constants: Mapping[Any, Any] | None = None,
    donate: Iterable[int | str] = (),
    fusion: str = "tiled",
    precision: str = "exact",
    threads: int | None = None,
    tune: bool = False,
    cache: bool | str | os.PathLike[str] = True,
    *,
    dynamic_shapes: PerTensor[PerTensor[Any]] = None,
    propagate_panels: bool = True,
) -> Program:
    """Compiles a graph into a program that can be called.

    Args:
        source: A path, IR text or bytes; an ONNX model; a JAX Lowered or Exported; a torch module
            or ExportedProgram.
        target: "cuda", "cuda:sm_80", "cuda:sm_90", "cuda:sm_90a" or "cpu". "auto" is the examples'
            device if they are a framework's tensors, else a visible GPU, else the CPU.
        example_inputs: Arrays, or objects with a shape and a dtype. They fix the sizes that
            `dynamic_shapes` does not name, and the layouts that are not given otherwise. A dynamic
            size with no example stays symbolic.
        input_layouts: For each argument None, its dimensions from minor to major such as
            (1, 0, 2, 3), or a `Strides`.
        output_layouts: The same for each result, or "auto" to let the compiler choose.
        constants: {argument index or name: array}. These are folded, and left out of calls.
        donate: The indices or names of the arguments whose memory results may reuse.
        fusion: "tiled", "block", "blind" or "off".
        precision: "exact", or "tf32" to let a GPU round the operands of f32 products.
        threads: The most CPU threads that a call uses; by default one for each usable core.
        tune: Whether to time the cost model's best few plans here, and keep the fastest.
        cache: Whether to use the cache in the user's cache folder; or another folder.
        dynamic_shapes: {argument index or name: {axis: Dim}}, the sizes that vary from call to
            call. A list will do for either dictionary, and torch.export's Dim for ongrain's.
        propagate_panels: False keeps the result of each of a CPU's products in a plain layout, to
            measure what packed panels and chains save.

    Indices count the source's arguments, constants included.

    Raises:
        CompileError: The source or an option is wrong or unsupported.
    """
    # MLIR and LLVM load at the first compile, so that a process that only runs never needs them.
    isolated(import_module, ".compilation", __package__)
    from .compilation import compile_source
    from .options import Options
    from .progress import Progress
    from .storage.cache import open_cache

    options = Options(
        target, example_inputs, input_layouts, output_layouts, constants, donate,
        fusion, precision, threads, tune, propagate_panels, dynamic_shapes,
    )  # fmt: skip
    with Progress() as progress:
        return compile_source(source, options, open_cache(cache), progress)
