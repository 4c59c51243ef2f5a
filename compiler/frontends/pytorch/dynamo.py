"""The back end of torch.compile.

AOTAutograd makes Dynamo's graph functional, derives the backward one, and restores aliasing around
both. It is given next to no decompositions, so that strides are eager's, and a fallback is the
user's own op. Each graph compiles when it is first called, with the symbols that Dynamo gave it. It
compiles again only for a call that breaks what its ops require of those.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.source import FSDPNNModuleSource
from torch._guards import CompileContext, TracingContext
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from ....errors import CompileError, InternalError, SourceLocation
from ....isolation import fork_safe_lock, isolated
from .aliasing import Aliasing, loses_an_alias
from .eager_kernels import eager_kernels
from .eager_strides import CORRECTIONS
from .freezing import Frozen
from .phases import Boxed, in_phases
from .plan import Plan, make_plan
from .records import WHOLE_GRAPH, Compilation, Fallback, Watch
from .saving import partition
from .seals import for_reading
from .settings import Settings
from .shaped import UNKNOWN, location_of
from .specs import Spec
from .varying import Varying

_WORTH_FREEZING = 1 << 20
"""In bytes. Fewer are left as arguments without a word."""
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
    watch, changes, lost = _watch(), list[bool](), list[bool]()
    if settings.freeze and any(map(_is_sharded, module.graph.find_nodes(op="placeholder"))):
        watch.warn("freeze", "freeze is ignored under FSDP, which frees the weights between calls.")
        settings = replace(settings, freeze=False)

    def compiler(kind: str, graph: GraphModule, _: Sequence[Any]) -> Boxed:
        if kind != "backward":
            facts = TracingContext.get().fw_metadata
            changes[:] = [each.mutates_data for each in facts.input_info]
            lost[:] = [loses_an_alias(graph.graph, facts)]
        is_named = (
            len(names) == len(graph.graph.find_nodes(op="placeholder")) and kind != "backward"
        )
        return in_phases(graph, partial(_Graph, settings, watch, names * is_named, kind))

    def overlap(conflict: Sequence[int]) -> str:
        sharers = " and ".join(names[at] for at in conflict)
        return f"{sharers} share memory in a way that PyTorch did not trace"

    def run_eagerly(hazard: str, *inputs: Any) -> Any:
        fallback = Fallback(WHOLE_GRAPH, f"it changes an input, and {hazard}", _first_line(module))
        if not settings.fallback:
            raise fallback.as_error("pass a copy")
        watch.note_once(fallback)
        return module(*inputs)

    trace = aot_autograd(
        inference_compiler=partial(compiler, "inference"),
        fw_compiler=partial(compiler, "forward"),
        bw_compiler=partial(compiler, "backward"),
        partition_fn=partition,
        decompositions=CORRECTIONS,
        keep_inference_input_mutations=True,
    )
    try:
        with eager_kernels():
            run = trace(module, example_inputs)
    except (AssertionError, RuntimeError) as failure:
        shared = Aliasing(example_inputs, [True] * len(names)).groups(example_inputs)
        if not (shared and "input mutations" in str(failure)):
            raise
        return partial(run_eagerly, overlap(shared[0]))  # It cannot merge views of two types.
    if any(lost):
        return partial(run_eagerly, "returns a view of it that autograd does not follow")
    if not any(changes):
        return run  # type: ignore[no-any-return]
    aliasing = Aliasing(example_inputs, changes)

    def run_checked(*inputs: Any) -> Any:
        conflict = aliasing.conflict(inputs)
        return run_eagerly(overlap(conflict), *inputs) if conflict else run(*inputs)

    return run_checked


def _first_line(module: GraphModule) -> SourceLocation | None:
    return next(filter(None, map(location_of, module.graph.nodes)), None)


def _raise(error: CompileError, *_: Any) -> None:
    raise error


def _name_of(placeholder: torch.fx.Node) -> str:
    """Dynamo calls the argument x `l_x_`."""
    return str(placeholder.name).removeprefix("l_").removesuffix("_")


def _is_sharded(placeholder: torch.fx.Node) -> bool:
    source = getattr(placeholder.meta.get("grapharg"), "source", None)
    while source and not isinstance(source, FSDPNNModuleSource):
        source = getattr(source, "base", None)
    return source is not None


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
        origins: Sequence[int | None],
    ) -> None:
        """`origins` are the inputs' positions in the whole graph, and so in `names`."""
        self._settings, self._watch, self._kind, self._module = settings, watch, kind, module
        inputs = module.graph.find_nodes(op="placeholder")
        pairs = zip(inputs, origins, strict=True)
        self._names = [names[at] if names and at is not None else node.name for node, at in pairs]
        self._varying = Varying(inputs)
        self._fixed: dict[str, str] = {}
        """The symbols for whose every value there is a plan, and why."""
        self._numbers = [at for at, node in enumerate(inputs) if _varies(node.meta.get("val"))]
        self._sees_offsets = any("as_strided" in str(node.target) for node in module.graph.nodes)
        self._constant = self._constant_positions(origins) if settings.freeze else []
        self._instances: dict[tuple[int, ...], Frozen] = {}
        self._compiling = fork_safe_lock()
        self._boxed_call = True  # Tells AOTAutograd to pass a list.

    def __call__(self, inputs: list[Any]) -> Any:
        frozen, values = self._frozen(inputs), self._varying.read(inputs)
        while not (found := self._find(inputs, values, frozen)):
            with self._compiling:
                if not self._find(inputs, values, frozen):
                    plan = self._compile(inputs, values, frozen)
                    frozen.plans.setdefault(self._key(inputs, values), []).append(plan)
        plan, sizes = found
        return plan.run(*sizes, *inputs)

    def _key(self, inputs: Sequence[Any], values: Sequence[int]) -> Hashable:
        numbers = [inputs[position] for position in self._numbers]
        if self._sees_offsets:
            numbers += [each.storage_offset() for each in inputs if _is_strided(each)]
        return self._varying.key(values, self._fixed), *numbers

    def _find(
        self, inputs: Sequence[Any], values: Sequence[int], frozen: Frozen
    ) -> tuple[Plan, Sequence[int]] | None:
        for plan in frozen.plans.get(self._key(inputs, values), ()):
            if (sizes := plan.bind(values)) is not None:
                return plan, sizes
        return None

    def _constant_positions(self, origins: Sequence[int | None]) -> list[int]:
        if self._kind != "inference":
            message = "freeze is ignored where gradients are recorded; use torch.no_grad()."
            self._watch.warn("freeze", message)
            return []
        facts = TracingContext.get().fw_metadata
        kept = {at for at in facts.static_input_indices if not facts.input_info[at].mutates_data}
        return [position for position, origin in enumerate(origins) if origin in kept]

    def _frozen(self, inputs: Sequence[Any]) -> Frozen:
        identity = tuple([id(inputs[position]) for position in self._constant])
        known = self._instances.get(identity)
        is_known = known is not None and known.is_alive
        frozen = known.updated(inputs) if known and is_known else Frozen(inputs, self._constant)
        if frozen is not known:
            alive = {key: other for key, other in self._instances.items() if other.is_alive}
            self._instances = alive | {identity: frozen}
            if sum(inputs[at].nbytes for at in frozen.exposed) >= _WORTH_FREEZING:
                self._watch.warn(
                    "exposed",
                    f"{self._names[frozen.exposed[0]]} is not frozen, nor is any other weight "
                    "whose memory is shared with NumPy, DLPack or another process, where a change "
                    "would not show. To freeze it, give it its own: p.data = p.data.clone().",
                )
        return frozen

    def _describe(self, value: Any) -> Any:
        if _is_strided(value):
            spec = Spec.of(value)
            return spec if self._sees_offsets or not spec.offset else replace(spec, offset=0)
        return value if isinstance(value, int | float) else UNKNOWN

    def _compile(self, inputs: Sequence[Any], values: Sequence[int], frozen: Frozen) -> Plan:
        """What cannot be compiled with a symbol is compiled for the value that it has now."""
        fixed, names = dict(self._fixed), self._varying.names
        static = [self._describe(value) for value in inputs]
        while True:
            key = self._varying.key(values, fixed)
            free = [name for name, value in zip(names, key, strict=True) if value is None]
            try:
                plan, record = self._plan(inputs, static, values, key, frozen)
            except (CompileError, InternalError) as error:
                if not free:
                    raise
                if isinstance(error, InternalError):
                    self._watch.warn("fault", f"sizes are fixed, after an {error}")
                reason = getattr(error, "message", "of an internal error")
                fixed |= dict.fromkeys(_blamed(error, free, self._varying.twins(static)), reason)
                continue
            if plan.bind(values) is None:
                fixed |= dict.fromkeys(free, "an op requires more of them than eager mode does")
                continue
            self._fixed = fixed
            self._watch.note(replace(record, symbols=plan.symbols, fixed=fixed))
            return plan

    def _plan(
        self,
        inputs: Sequence[Any],
        static: Sequence[Any],
        values: Sequence[int],
        key: Sequence[int | None],
        frozen: Frozen,
    ) -> tuple[Plan, Compilation]:
        weights = {position: for_reading(inputs[position]) for position in frozen.positions}
        record = Compilation(self._watch.function, self._kind, {})

        def declare() -> list[Any]:
            described = self._varying.declare(static, values, key)
            shown = [str(each) if each is not UNKNOWN else "an object" for each in described]
            for position, digest in frozen.digests.items():
                shown[position] = f"frozen data with digest {digest[:8]}"
            record.inputs.update(zip(self._names, shown, strict=True))
            return described

        settings = replace(self._settings, threads=torch.get_num_threads())
        names = self._varying.names
        return isolated(make_plan, self._module, declare, names, weights, settings, record), record


def _blamed(error: Exception, free: Sequence[str], twins: Sequence[Sequence[str]]) -> Sequence[str]:
    """A symbol that a requirement has made is named after the one that it replaces."""
    named = {name.partition("_")[0] for name in getattr(error, "symbols", ())}
    named.update(*[group for group in twins if not named.isdisjoint(group)])
    return [name for name in free if name in named] or free


def _is_strided(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _varies(traced: Any) -> bool:
    """Whether it is a float or a truth that Dynamo does not guard."""
    return isinstance(traced, torch.SymFloat | torch.SymBool) and bool(has_free_symbols(traced))
