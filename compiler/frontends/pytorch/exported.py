"""An exported program as one program of ours, whose weights are constants.

Its arguments are the user's tensors, then the buffers that it changes. Its results are the user's,
then the new value of each argument that it changes, which is donated.
"""

from collections.abc import Mapping, Sequence
from operator import getitem
from typing import Any

import torch
from torch._export.utils import _get_shape_env_from_gm
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node

from ....dialects.context import mlir_context
from ....dialects.support.elements import DTYPES
from ....errors import CompileError, all_at_once
from ....isolation import exclusive
from ..model import Argument, Imported, Model, Signature
from .eager_kernels import eager_kernels
from .eager_strides import CORRECTIONS
from .exporting import GIVE_EXAMPLES, as_exported, by_position, check_plain, example_spec
from .functions import lowering_of
from .records import Fallback
from .source import import_nodes
from .specs import Spec, Unsupported, as_real, element_name, gist
from .static import UNKNOWN, has_known_operands, is_random, spec_of, static_graph

_NEW = "new_"


def open_model(source: Any, example_inputs: Any, _: Any, dynamic_shapes: Any) -> Model:
    program, given = as_exported(source, example_inputs)
    for node, name in _user_tensors(program).items():
        check_plain(node.meta["val"], f"argument {name!r}")
    weights = [each for each in _stored(program).values() if isinstance(each, torch.Tensor)]
    for device in {each.device for each in weights if each.is_cuda}:
        torch.cuda.current_stream(device).synchronize()  # Another thread reads them.
    examples = by_position(given, list(_user_tensors(program).values()))
    specs = {at: example_spec(each, f"example {at}") for at, each in examples.items()}

    @exclusive()  # PyTorch's tracers share the state of the process.
    def lower() -> Imported:
        return _Functional(program).lower(specs)

    return Model(
        lower,
        _identity(program, specs),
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


def _identity(program: ExportedProgram, examples: Mapping[int, Spec]) -> object:
    """None if it has an op from outside PyTorch, which its name does not define."""
    graphs = (m.graph for m in program.graph_module.modules() if isinstance(m, GraphModule))
    spaces = {getattr(node.target, "namespace", "aten") for g in graphs for node in g.nodes}
    if spaces - {"aten", "prims", "higher_order"}:
        return None
    code = program.graph_module.print_readable(False, include_stride=True, include_device=True)
    facts = program.graph_signature, program.range_constraints, examples, torch.get_default_dtype()
    return str(torch.__version__), code, repr(facts), _stored(program)


def _composites() -> dict[Any, Any]:
    """Eager mode runs these as other ops, some in place, which export must make functional."""
    whole = torch.ops.aten.linear.default, torch.ops.aten.matmul.default
    table = torch.export.default_decompositions()
    return {op: each for op, each in table.items() if op._can_decompose() and op not in whole}


def _forget_derived_ranges(program: ExportedProgram) -> None:
    """Loading gives a size such as `2*s0` a range, where tracing expects only symbols."""
    if shapes := _get_shape_env_from_gm(program.graph_module):
        for size in [size for size in shapes.var_to_range if not size.is_Symbol]:
            del shapes.var_to_range[size]


class _Functional:
    def __init__(self, program: ExportedProgram) -> None:
        _forget_derived_ranges(program)
        try:
            with eager_kernels() as kernels:
                table = _composites() | CORRECTIONS | kernels
                self._program = program = program.run_decompositions(table)
        except Exception as failure:  # PyTorch asserts.
            message = f"PyTorch cannot make this program functional: {gist(failure)}"
            raise CompileError(message, hint="export it with strict=True") from failure
        self._inputs = _inputs(program)
        changed = {spec.target for spec in program.graph_signature.output_specs} - {None}
        state = {node: spec.target for node, spec in self._inputs.items() if spec.target in changed}
        self._arguments = _user_tensors(program) | state
        stored = _stored(program)
        for node, name in state.items():
            check_plain(node.meta["val"], f"changed buffer {name!r}")
        for node, spec in self._inputs.items():
            if node.users and isinstance(weight := stored.get(spec.target), torch.Tensor):
                check_plain(as_real(weight), f"weight {spec.target!r}")
                if weight.is_meta:
                    message = f"weight {spec.target!r} is on the meta device, and has no values"
                    raise CompileError(message, hint="load the model's weights first")

    def signature(self) -> Signature:
        arguments = []
        for node, name in self._arguments.items():
            traced = node.meta["val"]
            shape = tuple(size if isinstance(size, int) else None for size in traced.shape)
            arguments.append(Argument(name, shape, DTYPES[element_name(traced.dtype)]))
        return Signature(arguments, list(self._results(self._program.graph)))

    def lower(self, examples: Mapping[int, Spec]) -> Imported:
        program, sizes = self._program, dict[Any, int]()
        given = {node: examples.get(position) for position, node in enumerate(self._arguments)}
        described = [self._describe(node, given.get(node), sizes) for node in self._inputs]
        graph = static_graph(program.graph_module, described)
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
        with mlir_context():
            _refuse_eager_ops(nodes)
            return import_nodes(
                nodes,
                list(arguments.values()),
                weights,
                [(node, _boundary(homes.get(name, node))) for name, node in results.items()],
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

    def _describe(self, node: Node, example: Spec | None, sizes: dict[Any, int]) -> Any:
        traced, name = node.meta["val"], self._arguments.get(node, node.name)
        if isinstance(traced, torch.SymInt):
            raise CompileError(f"argument {name!r} is a dynamic integer", hint="make it a tensor")
        if not isinstance(traced, torch.Tensor):
            return traced
        if not node.users and node not in self._arguments:
            return UNKNOWN
        if example is None:
            if not all(isinstance(size, int) for size in traced.shape):
                raise CompileError(f"argument {name!r} has a dynamic shape", hint=GIVE_EXAMPLES)
            return Spec.of(traced)
        fits = len(example.shape) == traced.ndim and all(
            self._allows(size, extent, sizes)
            for size, extent in zip(traced.shape, example.shape, strict=True)
        )
        if not fits or example.dtype != traced.dtype:
            ranges = self._program.range_constraints
            raise CompileError(
                f"the example for argument {name!r} is {example}, and the program was exported "
                f"for {traced.dtype}{list(traced.shape)}{f', with {ranges}' if ranges else ''}",
                hint="export it again for this example",
            )
        return Spec(example.shape, example.strides, example.dtype, traced.device)

    def _allows(self, size: Any, extent: int, sizes: dict[Any, int]) -> bool:
        """Export takes every dynamic size to be at least 2, though 1 will do as well."""
        if isinstance(size, int):
            return size == extent
        bounds = self._program.range_constraints.get(symbol := size.node.expr)
        is_inside = bounds is None or bounds.lower <= max(extent, 2) <= bounds.upper
        if len(symbol.free_symbols) == 1 and not symbol.is_Symbol:  # Such as 2*s0 + 1.
            [root] = symbol.free_symbols
            slope, start = symbol.coeff(root), symbol.subs(root, 0)
            if symbol == slope * root + start:
                symbol, (extent, rest) = root, divmod(extent - int(start), int(slope))
                is_inside = is_inside and not rest
        return bool(is_inside) and sizes.setdefault(symbol, extent) == extent


def _boundary(node: Node) -> Spec:
    """A result has memory of its own, in eager's order, but without a view's gaps and repeats."""
    spec: Spec = spec_of(node)
    if spec.is_dense or (node.op == "placeholder" and not spec.may_overlap):
        return spec
    packed = torch.empty_like(torch.empty_strided(spec.shape, spec.strides, device="meta"))
    return Spec(spec.shape, packed.stride(), spec.dtype, spec.device)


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
