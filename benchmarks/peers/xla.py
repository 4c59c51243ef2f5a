"""XLA, through JAX."""

import mmap
import os
import re
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ongrain.compiler.executable import TensorSpec
from ongrain.tools.arrays import Array

from ..cases import Case
from . import Compiled, Launch, PeerError, Prepared, as_tuple

_GPU = "NVIDIA H100 80GB HBM3"
_PLUGIN = "jax_plugins.xla_cuda13"
_UNTUNED: dict[str, object] = {"xla_gpu_autotune_level": 0}
"""With no GPU to time them on, it would still compile every variant of a kernel."""
_KERNEL = re.compile(
    r"kernel=(\w+),.*=blocks: \{(.*?)\}, threads/block: \{(.*?)\},.* shmem_bytes=(\d+)"
)


def _lower(jax: Any, case: Case, specs: Sequence[Array | TensorSpec], sharding: Any = None) -> Any:
    """By default XLA multiplies f32 as tf32, which ongrain does only on request."""
    arguments = [jax.ShapeDtypeStruct(s.shape, s.dtype, sharding=sharding) for s in specs]
    with jax.default_matmul_precision("tensorfloat32" if case.precision == "tf32" else "highest"):
        return jax.jit(case.in_jax()).lower(*arguments)


class Xla:
    """On JAX's default device."""

    name = "XLA"

    def __init__(self) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self._jax = jax = import_module("jax")
        self.on_gpu: bool = jax.default_backend() == "gpu"
        self.description = f"jax {jax.__version__}, {'autotuned' if self.on_gpu else 'by jax.jit'}"

    def prepare(self, case: Case, inputs: Sequence[Array]) -> Prepared:
        compiled = _lower(self._jax, case, inputs).compile()
        upload = partial(self._jax.device_put, may_alias=False)
        results = tuple(map(np.asarray, as_tuple(compiled(*inputs))))

        def finished(*arguments: Any) -> Any:
            return self._jax.block_until_ready(compiled(*arguments))

        # On a GPU, calls are queued, and the stopwatch waits for the last.
        call = compiled if self.on_gpu else finished
        return Prepared(results, lambda: partial(call, *map(upload, inputs)))


class XlaAheadOfTime:
    """XLA's CUDA plug-in compiles for a GPU that it is told about, and dumps what it made."""

    name = "XLA"

    def __init__(self) -> None:
        os.environ["JAX_PLATFORMS"] = "cpu"
        # Or its Triton pipeline spends tens of seconds in llvm-symbolizer, where that is installed.
        os.environ["LLVM_DISABLE_SYMBOLIZATION"] = "1"
        description = _describe_gpu()
        self._jax = jax = import_module("jax")
        self.description = f"jax {jax.__version__}, for an {_GPU}, not autotuned"
        describe = import_module("jax.experimental.topologies").get_topology_desc
        [device] = describe("h100", "cuda", target_config=description, topology="1x1x1").devices
        self._sharding = jax.sharding.make_single_device_sharding(device)

    def compile(
        self, case: Case, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> Compiled:
        with TemporaryDirectory() as folder:
            options = _UNTUNED | {"xla_dump_to": folder, "xla_dump_emitter_re": "ptx|llvm"}
            compiled = _lower(self._jax, case, inputs, self._sharding).compile(options)
            [thunks] = Path(folder).glob("*thunk_sequence.txt")
            modules = [path.read_text() for path in sorted(Path(folder).glob("*.ptx"))]
            launches = read_thunks(thunks.read_text(), modules)
        return Compiled(launches, compiled.memory_analysis().temp_size_in_bytes)


def read_thunks(thunks: str, modules: Sequence[str]) -> list[Launch | None]:
    code = {name: ptx for ptx in modules for name in re.findall(r"\.entry (\w+)", ptx)}
    launches: list[Launch | None] = []
    for kind, line in re.findall(r"(?m)^\s*\d+: (\w+)(.*)", thunks):
        if (found := _KERNEL.search(line)) and found[1] in code:
            grid, block = (tuple(map(int, found[n].split(","))) for n in (2, 3))
            launches.append(Launch(code[found[1]], found[1], grid, block, int(found[4])))
        elif kind not in ("kSequential", "kCommandBuffer"):
            launches.append(None)
    return launches


def _describe_gpu() -> str:
    """XLA's own description of the GPU, whose text is embedded in the plug-in."""
    spec = find_spec("jax_plugins") and find_spec(_PLUGIN)
    libraries = Path(spec.origin).parent.glob("*.so") if spec and spec.origin else ()
    for library in libraries:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            ending = f'device_description_str: "{_GPU}"'.encode()
            if (end := data.find(ending)) >= 0:
                return data[data.rfind(b"gpu_device_info {", 0, end) : end + len(ending)].decode()
    raise PeerError(
        "XLA needs jax, jax-cuda13-plugin and jax-cuda13-pjrt at 0.12 or later, "
        "which need Python 3.12"
    )
