"""The back end of torch.compile.

AOTAutograd makes Dynamo's graph functional, derives the backward one, and restores aliasing around
both. It is given next to no decompositions, so that strides are eager's, and a fallback is the
user's own op. Each graph compiles when it is called, once for each set of shapes.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import CompileContext, TracingContext
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from ....errors import CompileError
from .eager_kernels import eager_kernels
from .eager_strides import CORRECTIONS
from .freezing import Frozen
from .plan import make_plan
from .records import Compilation, Watch
from .settings import Settings
from .specs import Spec
from .static import UNKNOWN

_WATCHES: dict[int | None, Watch] = {}
"""By Dynamo's number for the Python function."""


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    try:
        settings = Settings.read(options, mode)
    except CompileError as error:
        return partial(_raise, error)  # Raised here, it would come wrapped in one of Dynamo's.
    names = [_name_of(node) for node in module.graph.find_nodes(op="placeholder")]
    compiler = partial(_Graph, settings, _watch(), names)
    trace = aot_autograd(
        inference_compiler=partial(compiler, "inference"),
        fw_compiler=partial(compiler, "forward"),
        bw_compiler=partial(compiler, "backward"),
        decompositions=CORRECTIONS,
        keep_inference_input_mutations=True,
    )
    with eager_kernels():
        return trace(module, example_inputs)  # type: ignore[no-any-return]


def _raise(error: CompileError, *_: Any) -> None:
    raise error


def _name_of(placeholder: torch.fx.Node) -> str:
    """Dynamo calls the argument x `l_x_`."""
    return str(placeholder.name).removeprefix("l_").removesuffix("_")


def _watch() -> Watch:
    context, current = TracingContext.try_get(), CompileContext.current_compile_id()
    traced = context.traced_code if context else []
    function = traced[0].co_qualname if traced else "a graph"
    frame = current.frame_id if current else None
    if frame not in _WATCHES or not (current and current.frame_compile_id):
        _WATCHES[frame] = Watch(function)
    return _WATCHES[frame]


class _Graph:
    def __init__(
        self,
        settings: Settings,
        watch: Watch,
        names: Sequence[str],
        kind: str,
        module: GraphModule,
        _: Sequence[Any],
    ) -> None:
        self._settings, self._watch, self._kind, self._module = settings, watch, kind, module
        inputs = module.graph.find_nodes(op="placeholder")
        is_named = len(names) == len(inputs) and kind != "backward"
        self._names = names if is_named else [node.name for node in inputs]
        self._varying = [at for at, node in enumerate(inputs) if _varies(node.meta.get("val"))]
        self._sees_offsets = any("as_strided" in str(node.target) for node in module.graph.nodes)
        if self._sees_offsets:
            self._varying = list(range(len(inputs)))
        self._constant = self._constant_positions() if settings.freeze else []
        self._instances: dict[tuple[int, ...], Frozen] = {}
        self._compiling = threading.Lock()
        self._boxed_call = True  # Tells AOTAutograd to pass a list.

    def __call__(self, inputs: list[Any]) -> Any:
        frozen = self._frozen(inputs)
        key = tuple([self._describe(inputs[position]) for position in self._varying])
        if key not in frozen.plans:
            with self._compiling:
                if key not in frozen.plans:
                    frozen.plans[key] = self._compile(inputs, frozen.positions)
        return frozen.plans[key](*inputs)

    def _constant_positions(self) -> list[int]:
        if self._kind != "inference":
            message = "freeze is ignored where gradients are recorded; use torch.no_grad()."
            self._watch.warn("freeze", message)
            return []
        facts = TracingContext.get().fw_metadata
        return [at for at in facts.static_input_indices if not facts.input_info[at].mutates_data]

    def _frozen(self, inputs: Sequence[Any]) -> Frozen:
        identity = tuple([id(inputs[position]) for position in self._constant])
        frozen = self._instances.get(identity)
        if frozen is None or not frozen.is_current(inputs):
            is_same = frozen is not None and frozen.is_alive
            frozen = (
                frozen.renewed(inputs) if frozen and is_same else Frozen(inputs, self._constant)
            )
            alive = {key: other for key, other in self._instances.items() if other.is_alive}
            self._instances = alive | {identity: frozen}
        return frozen

    def _describe(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            spec = Spec.of(value)
            return spec if self._sees_offsets or not spec.offset else replace(spec, offset=0)
        return value if isinstance(value, int | float) else UNKNOWN

    def _compile(self, inputs: Sequence[Any], constant: Sequence[int]) -> Callable[..., Any]:
        described = [self._describe(value) for value in inputs]
        frozen = {position: inputs[position] for position in constant}
        shown = [str(each) if each is not UNKNOWN else "an object" for each in described]
        for position, tensor in frozen.items():
            version = 0 if tensor.is_inference() else tensor._version
            shown[position] = f"version {version} of frozen data at {tensor.data_ptr():#x}"
        record = Compilation(
            self._watch.function, self._kind, dict(zip(self._names, shown, strict=True))
        )
        with torch._C._DisableAutocast():  # The graph has its casts already.
            plan = make_plan(self._module, described, frozen, self._settings, record)
        self._watch.note(record)
        return plan


def _varies(traced: Any) -> bool:
    """Dynamo guards whatever it traced as static."""
    is_symbolic = isinstance(traced, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool)
    return is_symbolic and bool(has_free_symbols(traced))
