"""NVIDIA's library of elementary functions, which comes as LLVM bitcode."""

from functools import cache, lru_cache
from pathlib import Path

import llvmlite.binding as binding

from ...errors import CompileError
from .llvm import run_once

PREFIX = "__nv_"


def link_libdevice(
    module: binding.ModuleRef, context: binding.ContextRef, machine: binding.TargetMachine
) -> None:
    """Defines the functions of libdevice that the module calls, if it calls any."""
    called = tuple(sorted(f.name for f in module.functions if f.name.startswith(PREFIX)))
    if not called:
        return
    module.link_in(binding.parse_bitcode(_excerpt(called, machine), context))
    for name in called:
        module.get_function(name).linkage = binding.Linkage.internal


@lru_cache(maxsize=64)
def _excerpt(names: tuple[str, ...], machine: binding.TargetMachine) -> bytes:
    """Bitcode for these functions and what they need. The whole library is slow to link."""
    with _library().clone() as library:
        library.triple, library.data_layout = machine.triple, str(machine.target_data)
        for function in library.functions:
            if not function.is_declaration and function.name not in names:
                function.linkage = binding.Linkage.internal
        passes = binding.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        options = binding.create_pipeline_tuning_options()
        run_once(passes, library, binding.create_pass_builder(machine, options))
        return bytes(library.as_bitcode())


@cache
def _library() -> binding.ModuleRef:
    try:
        from cuda.pathfinder import find_bitcode_lib  # There is no wheel for macOS.

        bitcode = Path(find_bitcode_lib("device")).read_bytes()
    except (ImportError, OSError, RuntimeError) as error:
        raise CompileError(
            "cannot find libdevice, which elementary functions need on a CUDA target",
            hint="run `pip install nvidia-nvvm cuda-pathfinder`, or set CUDA_HOME to a toolkit",
        ) from error
    return binding.parse_bitcode(bitcode, binding.create_context())
