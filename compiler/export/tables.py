"""The C source that describes one program to the rest of its library. c/'s headers explain it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from ...dialects.algebra.size import Size, is_symbolic
from ...dialects.targets.processors import Processor
from ..executable import Executable, Kernel, TensorSpec
from ..launch_traits import may_start_early, persistent_blocks
from ..runtime.dlpack import CODES
from ..runtime.plan import Plan
from ..runtime.pool import most_threads
from ..size_table import OPERATIONS
from ..sizing import Sizing
from ..tensor_maps import MapParameter, tensor_maps_of
from .weights import Weights

_MAP_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
"""The driver's numbers for a tensor map's unsigned integers and its swizzle, by their bytes."""
_TF32 = 11
_ESCAPES = {byte: f"\\{byte:03o}" for byte in (*range(32), *b'"?\\', *range(127, 256))}


def cpu_tables(executable: Executable, weights: Weights, cpu: Processor) -> str:
    kernels = executable.kernels
    numbers = _numbers(kernels)
    on_cpu = {
        "most_threads": most_threads(kernels),
        "scratch_bytes": executable.sizing.table.operand(executable.sizing.scratch_bytes),
        "processor": _string(cpu.name),
        "features": _string(f",{','.join(sorted(cpu.enabled))},"),
    }
    return _lines(
        '#include "cpu.h"',
        *(f"void kernel{n}(void) __asm__({_string(name)});" for name, n in numbers.items()),
        f"const struct CpuProgram on_cpu = {_struct(on_cpu)};",
        _program(executable, weights, [f"kernel{numbers[kernel.name]}" for kernel in kernels]),
    )


def gpu_tables(executable: Executable, weights: Weights) -> str:
    kernels, architecture = executable.kernels, executable.target.rpartition("_")[2]
    numbers = _numbers(kernels)
    largest = {kernel.name: kernel for kernel in sorted(kernels, key=lambda k: k.shared_bytes)}
    maps = [tensor_maps_of(kernel.code, executable.symbols) for kernel in kernels]
    *first_maps, map_count = accumulate(map(len, maps), initial=0)
    on_gpu = {
        "architecture": architecture.removesuffix("a"),
        "is_only_for_it": int(architecture.endswith("a")),
        "map_count": map_count,
        "function_count": len(numbers),
        "functions": _array("Function", (_function(largest[name]) for name in numbers)),
    }
    launches = [
        f"&(const Launch){_launch(kernel, numbers[kernel.name], own, first, executable.sizing)}"
        for kernel, own, first in zip(kernels, maps, first_maps, strict=True)
    ]
    return _lines(
        '#include "gpu.h"',
        f"const struct GpuProgram on_gpu = {_struct(on_gpu)};",
        _program(executable, weights, launches),
    )


def _numbers(kernels: Sequence[Kernel]) -> dict[str, int]:
    return {name: n for n, name in enumerate(dict.fromkeys(kernel.name for kernel in kernels))}


def _program(executable: Executable, weights: Weights, kernels: Sequence[str]) -> str:
    plan = Plan(executable)
    inputs, outputs, donations = executable.inputs, executable.outputs, executable.donations
    specs = [_spec(spec, is_donated=n in executable.donated) for n, spec in enumerate(inputs)]
    specs += (_spec(spec, donor=donations.get(n, -1)) for n, spec in enumerate(outputs))
    failures = (plan.stops.get(position) for position in range(plan.end))
    program = {
        "inputs": len(inputs),
        "outputs": len(outputs),
        "constants": len(executable.constants),
        "specs": _array("OngrainSpec", specs),
        "is_donor": _array("bool", (int(n in donations.values()) for n in range(len(inputs)))),
        "arena_bytes": executable.sizing.table.operand(executable.arena_bytes),
        "sizing": _sizing(executable.sizing),
        "plan.instructions": _array("int64_t", plan.instructions.flat),
        "plan.places": _array("int64_t", plan.places.flat),
        "plan.kernels": _array("void *const", kernels),
        "end": plan.end,
        "failures": _array(
            "char *const", (_string(x) if isinstance(x, str) else 0 for x in failures)
        ),
        "most_buffers": plan.most_buffers,
        "counters": plan.counters,
        "weights_name": _string(os.fsencode(weights.name)),
        "weights_start": _string(weights.start),
        "weights_start_bytes": len(weights.start),
        "weights_bytes": weights.size,
        "constant_offsets": _array("size_t", weights.offsets),
    }
    return f"const struct Program program = {_struct(program)};"


def _sizing(sizing: Sizing) -> str:
    table, codes = sizing.table, list(OPERATIONS)

    def symbol(size: Size) -> str:
        inputs = dict.fromkeys(sizing.specs[each.argument].name for each in sizing.sources(size))
        sources = " and ".join(f"input '{name}'" for name in inputs)
        return _braces([table.positions[size], _string(str(size)), _string(sources)])

    axes = (axis for spec in sizing.specs for axis in zip(spec.shape, spec.strides, strict=True))
    conditions = ([table.positions[size], _string(why)] for size, why in sizing.conditions)
    fields = {
        "length": table.length,
        "measure_count": len(sizing.measures),
        "constant_count": len(table.constants),
        "symbol_count": len(sizing.symbols),
        "condition_count": len(sizing.conditions),
        "measures": _array("Measure", (_braces(map(int, each)) for each in sizing.measures)),
        "constants": _array("int64_t", table.constants),
        "rows": _array("Row", (_braces([codes.index(name), a, b]) for name, a, b in table.rows)),
        "symbols": _array("Symbol", (symbol(each.size) for each in sizing.symbols)),
        "conditions": _array("Condition", map(_braces, conditions)),
        "geometries": _array("int64_t", (table.operand(size) for axis in axes for size in axis)),
    }
    return _struct(fields)


def _public(sizes: Iterable[Size]) -> str:
    return _array("int64_t", ("ONGRAIN_DYNAMIC" if is_symbolic(size) else size for size in sizes))


def _spec(spec: TensorSpec, is_donated: bool = False, donor: int = -1) -> str:
    fields = {
        "name": _string(spec.name),
        "dtype": f"{{{CODES[spec.dtype]}, {8 * spec.dtype.itemsize}, 1}}",
        "ndim": len(spec.shape),
        "shape": _public(spec.shape),
        "strides": _public(spec.strides),
        "is_donated": int(is_donated),
        "donor": donor,
    }
    return _struct(fields)


def _function(kernel: Kernel) -> str:
    return _braces([_string(kernel.name), _string(kernel.code), kernel.shared_bytes])


def _launch(
    kernel: Kernel, function: int, maps: Sequence[MapParameter], first_map: int, sizing: Sizing
) -> str:
    fields = {
        "function": function,
        "buffers": len(kernel.buffers),
        "map_count": len(maps),
        "first_map": first_map,
        "block": _braces(kernel.block),
        "shared_bytes": kernel.shared_bytes,
        "resident": persistent_blocks(kernel.code),
        "may_start_early": int(may_start_early(kernel.code)),
        "maps": _array("TensorMap", (_tensor_map(each, sizing) for each in maps)),
    }
    return _struct(fields)


def _tensor_map(parameter: MapParameter, sizing: Sizing) -> str:
    buffer, view = parameter.buffer, parameter.view.with_sizes(sizing.table.operand)
    lower, upper, steps = ([window[n] for window in view.windows] for n in range(3))
    fields = {
        "buffer": buffer,
        "offset": view.offset,
        "data_type": _TF32 if view.is_tf32 else _MAP_TYPES[view.element_bytes],
        "swizzle": _SWIZZLES[view.swizzle],
        "rank": len(view.extents),
        "extents": _braces(view.extents),
        "strides": _braces(view.strides),
        "box": _braces(view.box),
        "steps": _braces([1, *steps, 1] if steps else [1] * len(view.extents)),
        "has_windows": int(bool(steps)),
        "lower": _braces(lower),
        "upper": _braces(upper),
    }
    return _struct(fields)


def _lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)


def _struct(fields: Mapping[str, object]) -> str:
    return "{\n" + "".join(f".{name} = {value},\n" for name, value in fields.items()) + "}"


def _array(element: str, items: Iterable[object]) -> str:
    return f"(const {element}[]){_braces(items)}"


def _braces(items: Iterable[object]) -> str:
    """C has no empty list."""
    return f"{{{', '.join(map(str, items)) or '0'}}}"


def _string(text: str | bytes) -> str:
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    return f'"{data.decode("latin-1").translate(_ESCAPES)}"'
