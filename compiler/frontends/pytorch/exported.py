"""An exported program as one program of ours, whose weights are constants.

Its arguments are the user's tensors, then the buffers that it changes. Its results are the user's,
then the new value of each argument that it changes, which is donated.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from operator import getitem
from typing import Any

import torch
from torch._export.utils import (
    _collect_all_valid_cia_ops_for_aten_namespace,
    _get_shape_env_from_gm,
)
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.memory_layout import MemoryLayout
from ....dialects.algebra.size import hint, is_symbolic
from ....dialects.context import mlir_context
from ....dialects.support.sizes import refusing_sizes
from ....errors import CompileError, all_at_once
from ....isolation import exclusive
from ....passes.importing.extents import current
from ...options import read_arguments, read_dims
from ..model import Argument, Imported, Model, Signature
from .counting import count_first, is_found_size
from .eager_kernels import eager_kernels
from .eager_strides import CORRECTIONS
from .exported_sizes import declare_shapes, misfit
from .exporting import as_exported, by_position, check_plain, example_spec
from .functions import lowering_of
from .records import Fallback
from .shaped import UNKNOWN, has_known_operands, is_random, shaped_graph, spec_of
from .source import import_nodes
from .specs import Spec, Unsupported, gist, numpy_dtype, sizes_in
from .symbolic import new_symbols, settled, size_oblivious

_NEW = "new_"
_FOUND_HINT = 256


def open_model(source: Any, example_inputs: Any, constants: Any, dynamic_shapes: Any) -> Model:
    program, guards, given, dynamic_shapes = as_exported(source, example_inputs, dynamic_shapes)
    for node, name in _user_tensors(program).items():
        check_plain(node.meta["val"], f"argument {name!r}")
    weights = [each for each in _stored(program).values() if isinstance(each, torch.Tensor)]
    for device in {each.device for each in weights if each.is_cuda}:
        torch.cuda.current_stream(device).synchronize()  # Another thread reads them.
    examples = by_position(given, list(_user_tensors(program).values()))
    specs = {at: example_spec(each, f"example {at}") for at, each in examples.items()}

    @exclusive()  # PyTorch's tracers share the state of the process.
    def lower() -> Imported:
        return _Functional(program).lower(guards, specs, constants, dynamic_shapes)

    return Model(
        lower,
        _identity(program, guards, specs),
        examples,
        lambda: _Functional(program).signature(),
    )


def _stored(program: ExportedProgram) -> dict[str, Any]:
    return {**program.state_dict, **program.constants}


def _inputs(program: ExportedProgram) -> dict[Node, Any]:
    placeholders = program.graph.find_nodes(op="placeholder")
    return dict(zip(placeholders, program.graph_signature.input_specs, strict=True))


def _user_tensors(program: ExportedProgram) -> dict[Node, str]:
    return {
        node: spec.arg.name
        for node, spec in _inputs(program).items()
        if spec.kind == InputKind.USER_INPUT and isinstance(node.meta["val"], torch.Tensor)
    }


def _identity(
    program: ExportedProgram, guards: Sequence[Any], examples: Mapping[int, Spec]
) -> object:
    """None if it has an op from outside PyTorch, which its name does not define."""
    graphs = (m.graph for m in program.graph_module.modules() if isinstance(m, GraphModule))
    spaces = {getattr(node.target, "namespace", "aten") for g in graphs for node in g.nodes}
    if spaces - {"aten", "prims", "higher_order"}:
        return None
    code = program.graph_module.print_readable(False, include_stride=True, include_device=True)
    facts = program.graph_signature, program.range_constraints, guards, examples
    return str(torch.__version__), code, repr((facts, torch.get_default_dtype())), _stored(program)


def _composites() -> dict[Any, Any]:
    """Eager mode runs these as other ops, some in place, which export must make functional."""
    whole = torch.ops.aten.linear.default, torch.ops.aten.matmul.default
    table = torch.export.default_decompositions()
    return {op: each for op, each in table.items() if op._can_decompose() and op not in whole}


@contextmanager
def _listed_anew() -> Iterator[None]:
    """Export keeps a list of the composite ops, and our kernels change which ones are."""
    _collect_all_valid_cia_ops_for_aten_namespace.cache_clear()
    try:
        yield
    finally:
        _collect_all_valid_cia_ops_for_aten_namespace.cache_clear()


def _forget_derived_ranges(program: ExportedProgram) -> None:
    """Loading gives a size such as `2*s0` a range, where tracing expects only symbols."""
    if shapes := _get_shape_env_from_gm(program.graph_module):
        for size in [size for size in shapes.var_to_range if not size.is_Symbol]:
            del shapes.var_to_range[size]


def _may_be_small(program: ExportedProgram) -> bool:
    """Whether it was traced without taking its dynamic sizes to be at least 2."""
    shapes = (node.meta["val"].shape for node in _user_tensors(program))
    sizes = (size.node for shape in shapes for size in shape if isinstance(size, torch.SymInt))
    return any(size.shape_env.bound_sympy(size.expr).lower < 2 for size in sizes)


class _Functional:
    def __init__(self, program: ExportedProgram) -> None:
        _forget_derived_ranges(program)
        try:
            with eager_kernels() as kernels, _listed_anew(), size_oblivious(_may_be_small(program)):
                table = _composites() | CORRECTIONS | kernels
                self._program = program = program.run_decompositions(table)
        except Exception as failure:  # PyTorch asserts.
            message = f"PyTorch cannot make this program functional: {gist(failure)}"
            raise CompileError(message, hint="export it with strict=True") from failure
        count_first(program.graph_module)
        self._inputs = _inputs(program)
        changed = {spec.target for spec in program.graph_signature.output_specs} - {None}
        state = {node: spec.target for node, spec in self._inputs.items() if spec.target in changed}
        self._arguments = _user_tensors(program) | state
        stored = _stored(program)
        for node, name in state.items():
            check_plain(node.meta["val"], f"changed buffer {name!r}")
        for node, spec in self._inputs.items():
            if node.users and isinstance(weight := stored.get(spec.target), torch.Tensor):
                check_plain(weight, f"weight {spec.target!r}")
                if weight.is_meta:
                    message = f"weight {spec.target!r} is on the meta device, and has no values"
                    raise CompileError(message, hint="load the model's weights first")

    def signature(self) -> Signature:
        arguments = []
        for node, name in self._arguments.items():
            traced = node.meta["val"]
            shape = tuple(size if isinstance(size, int) else None for size in traced.shape)
            arguments.append(Argument(name, shape, numpy_dtype(traced.dtype)))
        return Signature(arguments, list(self._results(self._program.graph)))

    def lower(
        self,
        guards: Sequence[Any],
        examples: Mapping[int, Spec],
        constants: Any,
        dynamic_shapes: Any,
    ) -> Imported:
        signature = self.signature()
        shapes = {position: each.shape for position, each in examples.items()}
        shapes |= read_arguments(signature, None, constants)[0]
        dims = read_dims(signature, shapes, dynamic_shapes)
        traced = {name: node.meta["val"] for node, name in self._arguments.items()}
        names = list(traced)
        given = {node: examples.get(position) for position, node in enumerate(self._arguments)}
        with mlir_context(), new_symbols() as symbols, refusing_sizes("the exported program"):
            declared = declare_shapes(
                self._program,
                guards,
                traced,
                {names[at]: shape for at, shape in shapes.items() if at < len(names)},
                {names[at]: axes for at, axes in dims.items()},
            )
            inputs = [self._describe(node, given.get(node), declared) for node in self._inputs]
            items = filter(is_found_size, self._program.graph.nodes)
            counts = {node: symbols.declare_found("count", _FOUND_HINT) for node in items}
            imported = settled(lambda: self._import(inputs, counts))
            found = [
                tuple(None if is_symbolic(n) else n for n in current(declared[x])) for x in names
            ]
        arguments = [replace(x, shape=y) for x, y in zip(signature.arguments, found, strict=True)]
        # This refuses an axis that the user named, and that an op has fixed since.
        read_dims(replace(signature, arguments=arguments), shapes, dynamic_shapes)
        return imported

    def _import(self, described: Sequence[Any], found: Mapping[Node, str]) -> Imported:
        program = self._program
        graph = shaped_graph(program.graph_module, described, found)
        new = dict(zip(self._inputs, graph.find_nodes(op="placeholder"), strict=True))
        stored = _stored(program)
        weights = {
            new[node]: stored[spec.target]
            for node, spec in self._inputs.items()
            if spec.target in stored and node not in self._arguments and new[node].users
        }
        arguments = {name: new[node] for node, name in self._arguments.items()}
        results = self._results(graph)
        homes = {_NEW + name: node for name, node in arguments.items() if _NEW + name in results}
        nodes = [node for node in graph.nodes if node.op == "call_function"]
        _refuse_eager_ops(nodes)
        return import_nodes(
            nodes,
            list(arguments.values()),
            weights,
            [(node, _boundary(homes.get(name, node))) for name, node in results.items()],
            shows_complex=True,
            input_names=list(arguments),
            output_names=list(results),
            donate=[at for at, name in enumerate(arguments) if _NEW + name in homes],
        )

    def _results(self, graph: Graph) -> dict[str, Node]:
        specs = self._program.graph_signature.output_specs
        own, changes = list[Node](), {}
        for spec, node in zip(specs, graph.output_node().args[0], strict=True):
            if spec.kind != OutputKind.USER_OUTPUT:
                changes[f"{_NEW}{spec.target}"] = node
            elif isinstance(node, Node) and isinstance(node.meta["val"], torch.Tensor):
                check_plain(node.meta["val"], f"result {len(own)}")
                own.append(node)
        return {f"result{position}": node for position, node in enumerate(own)} | changes

    def _describe(self, node: Node, example: Spec | None, shapes: Mapping[str, Shape]) -> Any:
        traced, name = node.meta["val"], self._arguments.get(node, node.name)
        if isinstance(traced, torch.SymInt):
            raise CompileError(f"argument {name!r} is a dynamic integer", hint="make it a tensor")
        if not isinstance(traced, torch.Tensor):
            return traced
        if node not in self._arguments:
            return Spec.of(traced) if node.users else UNKNOWN
        if example and example.dtype != traced.dtype:
            raise misfit(self._program, name, example, traced)
        like = example or Spec.of(traced, _hint)
        if like.shape == shapes[name]:
            return replace(like, device=traced.device)
        return _dense(replace(like, shape=shapes[name], device=traced.device))


def _hint(size: Any) -> int:
    return size if isinstance(size, int) else size.node.hint or 2


def _dense(spec: Spec) -> Spec:
    """In the order of its strides, if it has no repeats."""
    order = sorted(range(len(spec.shape)), key=lambda axis: (hint(spec.strides[axis]), -axis))
    layout = MemoryLayout.dense(spec.shape, None if 0 in spec.strides else order)
    return replace(spec, strides=layout.strides, offset=0)


def _boundary(node: Node) -> Spec:
    """A result has memory of its own, in eager's order, but without a view's gaps and repeats."""
    spec: Spec = spec_of(node)
    if spec.is_dense or (node.op == "placeholder" and not spec.may_overlap):
        return spec
    usual = spec.with_sizes(lambda size: max(hint(size), 2) if is_symbolic(size) else size)
    packed = torch.empty_like(torch.empty_strided(usual.shape, usual.strides, device="meta"))
    found = Spec(spec.shape, packed.stride(), spec.dtype, spec.device)
    return _dense(found) if sizes_in(found) else found


def _refuse_eager_ops(nodes: Sequence[Node]) -> None:
    errors = []
    for node in nodes:
        if node.target is getitem or not isinstance(refusal := lowering_of(node), Unsupported):
            continue
        if is_random(node):
            error = Fallback.of(node, Unsupported("it needs torch's random generator")).as_error()
            error.hint = 'call model.eval(), or use torch.compile(model, backend="ongrain")'
            errors.append(error)
        elif has_known_operands(node):  # The others only follow one whose size depends on data.
            errors.append(Fallback.of(node, refusal).as_error())
    if errors:
        raise all_at_once(errors)
