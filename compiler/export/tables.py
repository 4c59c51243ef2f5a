"""The C source that describes one program to the rest of its library: library.h's `program`."""

import os
from collections.abc import Iterable, Mapping

from ...dialects.targets.processors import Processor
from ..executable import Executable, TensorSpec
from ..runtime.dlpack import CODES
from ..runtime.plan import Plan
from .weights import Weights


def tables(executable: Executable, plan: Plan, weights: Weights, cpu: Processor) -> str:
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
        "arena_bytes": executable.arena_bytes,
        "plan.instructions": _array("int64_t", plan.instructions.flat),
        "plan.places": _array("int64_t", plan.places.flat),
        "plan.kernels": _array("void *const", (f"kernel{n}" for n in range(len(plan.objects)))),
        "end": plan.end,
        "failures": _array(
            "char *const", (_string(x) if isinstance(x, str) else 0 for x in failures)
        ),
        "most_buffers": plan.most_buffers,
        "counters": plan.counters,
        "most_threads": plan.most_threads,
        "scratch_stride": plan.scratch_stride,
        "weights_name": _string(os.fsencode(weights.name)),
        "weights_start": _string(weights.start),
        "weights_start_bytes": len(weights.start),
        "weights_bytes": weights.size,
        "constant_offsets": _array("size_t", weights.offsets),
        "processor": _string(cpu.name),
        "features": _string(f",{','.join(sorted(cpu.enabled))},"),
    }
    lines = ['#include "library.h"']
    lines += (f"void kernel{n}(void) __asm__({_string(x)});" for n, x in enumerate(plan.objects))
    return "\n".join([*lines, f"const struct Program program = {_struct(program)};\n"])


def _spec(spec: TensorSpec, is_donated: bool = False, donor: int = -1) -> str:
    fields = {
        "name": _string(spec.name),
        "dtype": f"{{{CODES[spec.dtype]}, {8 * spec.dtype.itemsize}, 1}}",
        "ndim": len(spec.shape),
        "shape": _array("int64_t", spec.shape),
        "strides": _array("int64_t", spec.strides),
        "is_donated": int(is_donated),
        "donor": donor,
    }
    return _struct(fields)


def _struct(fields: Mapping[str, object]) -> str:
    return "{\n" + "".join(f".{name} = {value},\n" for name, value in fields.items()) + "}"


def _array(element: str, items: Iterable[object]) -> str:
    """C has no empty array."""
    return f"(const {element}[]){{{', '.join(map(str, items)) or '0'}}}"


def _string(text: str | bytes) -> str:
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    return '"' + "".join(f"\\{byte:03o}" for byte in data) + '"'
