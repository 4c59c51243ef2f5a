"""Modules and exported programs, each as one program whose weights are constants."""

import io
from collections.abc import Mapping, Sequence
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from ....dialects.context import mlir_context
from ....dialects.elements import DTYPES
from ....errors import CompileError
from ...examples import read_example
from ..model import Argument, Imported, Model, Signature
from ..source import Source
from .eager_strides import CORRECTIONS
from .records import Fallback
from .source import import_nodes, lowering_of, op_name
from .specs import Spec, Unsupported, element_name
from .static import location_of, spec_of, static_graph

_GIVE_EXAMPLES = "pass example_inputs: a list of the arguments, or a dictionary by name"


def open_model(source: Any, example_inputs: Any, _: Any) -> Model:
    if isinstance(source, Source):
        source = _load(source)
    elif isinstance(source, torch.nn.Module):
        source, example_inputs = _export(source, example_inputs)
    elif not isinstance(source, ExportedProgram):
        hint = "pass a torch.nn.Module or an ExportedProgram"
        raise CompileError(f"cannot compile a {type(source).__name__}", hint=hint)
    program = _Program(source)
    examples = program.match(example_inputs)
    return Model(lambda: program.lower(examples), examples=examples, signature=program.signature)


def _load(source: Source) -> ExportedProgram:
    try:
        return torch.export.load(io.BytesIO(source.data))
    except Exception as failure:  # The loader has no error type of its own.
        hint = "save it with torch.export.save, in this version of PyTorch"
        raise CompileError(f"{source.name} is no .pt2 file: {_gist(failure)}", hint=hint) from None


def _export(module: torch.nn.Module, examples: Any) -> tuple[ExportedProgram, Any]:
    if examples is None:
        raise CompileError("a torch module cannot be traced without examples", hint=_GIVE_EXAMPLES)
    if not isinstance(examples, Mapping | list | tuple):
        examples = [examples]
    traced = tree_map_only(np.ndarray, _as_tensor, examples)
    args, kwargs = ((), dict(traced)) if isinstance(traced, Mapping) else (tuple(traced), {})
    try:
        with torch.no_grad():
            program = torch.export.export(module, args, kwargs)
    except Exception as failure:  # It runs the user's code.
        message = f"torch.export cannot trace this {type(module).__name__}: {_gist(failure)}"
        hint = 'check the examples, or use torch.compile(model, backend="ongrain")'
        raise CompileError(message, hint=hint) from failure
    return program, [leaf for leaf in tree_leaves(examples) if hasattr(leaf, "shape")]


def _composites() -> dict[Any, Any]:
    """Eager mode runs these as other ops, some in place, which export must make functional."""
    whole = torch.ops.aten.linear.default, torch.ops.aten.matmul.default
    table = torch.export.default_decompositions()
    found = {op: each for op, each in table.items() if op._can_decompose() and op not in whole}
    return found | CORRECTIONS


def _as_tensor(given: Any) -> torch.Tensor:
    """Only its type matters."""
    return _example_spec(given, "an example").empty()


def _example_spec(given: Any, label: str) -> Spec:
    if isinstance(given, torch.Tensor):
        return Spec(tuple(given.shape), given.stride(), given.dtype, given.device)
    example = read_example(given, label)
    dtype = getattr(torch, example.dtype.name, None)
    if dtype is None:
        raise CompileError(f"{label} is of {example.dtype}, which PyTorch does not have")
    plain = torch.empty(example.shape, device="meta").stride()
    strides = example.strides if example.strides and min(example.strides) >= 0 else plain
    return Spec(example.shape, strides, dtype, torch.device("cpu"))


def _gist(failure: Exception) -> str:
    return str(failure).strip().partition("\n")[0]


class _Program:
    """Arguments are the user's tensors, then the buffers that change. Results are the user's,
    then the new value of each argument that changes, which is donated."""

    def __init__(self, program: ExportedProgram) -> None:
        try:
            self._program = program = program.run_decompositions(_composites())
        except Exception as failure:
            message = f"PyTorch cannot make this program functional: {_gist(failure)}"
            raise CompileError(message, hint="export it with strict=True") from failure
        specs = program.graph_signature
        self._inputs = dict(
            zip(program.graph.find_nodes(op="placeholder"), specs.input_specs, strict=True)
        )
        changed = [out.target for out in specs.output_specs if out.kind != OutputKind.USER_OUTPUT]
        names = {node: spec.target or spec.arg.name for node, spec in self._inputs.items()}
        given = [node for node, spec in self._inputs.items() if spec.kind == InputKind.USER_INPUT]
        given = [node for node in given if isinstance(node.meta["val"], torch.Tensor)]
        state = [node for node in names if names[node] in changed and node not in given]
        self._arguments = {node: names[node] for node in (*given, *state)}
        self._given = len(given)

    @property
    def signature(self) -> Signature:
        arguments = []
        for node, name in self._arguments.items():
            traced = node.meta["val"]
            shape = tuple(size if isinstance(size, int) else None for size in traced.shape)
            try:
                arguments.append(Argument(name, shape, DTYPES[element_name(traced.dtype)]))
            except Unsupported as refusal:
                raise CompileError(f"argument {name!r}: {refusal}") from None
        return Signature(arguments, list(self._results(self._program.graph)))

    def match(self, examples: Any) -> list[Any]:
        """An example or None for each argument."""
        names = list(self._arguments.values())
        if isinstance(examples, Mapping):
            if unknown := [key for key in examples if key not in (*names, *range(len(names)))]:
                message = f"example_inputs names {unknown[0]!r}, which is no argument"
                raise CompileError(message, hint=f"its arguments are {', '.join(names)}")
            return [examples.get(name, examples.get(at)) for at, name in enumerate(names)]
        leaves = [] if examples is None else tree_leaves(examples)
        found = [leaf for leaf in leaves if not isinstance(leaf, int | float | str)]
        if found and len(found) not in (self._given, len(names)):
            message = f"example_inputs has {len(found)} arrays, and the program takes {self._given}"
            raise CompileError(message, hint=f"its arguments are {', '.join(names)}")
        return found + [None] * (len(names) - len(found))

    def lower(self, examples: Sequence[Any]) -> Imported:
        program, sizes = self._program, dict[Any, int]()
        given = dict(zip(self._arguments, examples, strict=True))
        described = [self._describe(node, given.get(node), sizes) for node in self._inputs]
        try:
            graph = static_graph(program.graph_module, described)
        except RuntimeError as failure:
            raise CompileError(f"the examples do not suit: {_gist(failure)}") from None
        new = dict(zip(self._inputs, graph.find_nodes(op="placeholder"), strict=True))
        stored = {**program.state_dict, **program.constants}
        weights = {
            new[node]: stored[spec.target]
            for node, spec in self._inputs.items()
            if spec.target in stored and node not in self._arguments and new[node].users
        }
        by_name = {name: new[node] for node, name in self._arguments.items()}
        results = self._results(graph)
        changed = {name: by_name[name[4:]] for name in results if name.startswith("new_")}
        outputs = [(node, _boundary(changed.get(name, node))) for name, node in results.items()]
        nodes = [node for node in graph.nodes if node.op == "call_function"]
        with mlir_context():
            _refuse_eager_ops(nodes)
            return import_nodes(
                nodes,
                list(by_name.values()),
                weights,
                outputs,
                input_names=list(by_name),
                output_names=list(results),
                donate=[at for at, name in enumerate(by_name) if f"new_{name}" in changed],
            )

    def _results(self, graph: Graph) -> dict[str, Node]:
        specs = self._program.graph_signature.output_specs
        pairs = list(zip(specs, graph.output_node().args[0], strict=True))
        own = [node for spec, node in pairs if spec.kind == OutputKind.USER_OUTPUT]
        tensors = [
            n for n in own if isinstance(n, Node) and isinstance(n.meta["val"], torch.Tensor)
        ]
        changes = {
            f"new_{spec.target}": n for spec, n in pairs if spec.kind != OutputKind.USER_OUTPUT
        }
        return {f"result{position}": node for position, node in enumerate(tensors)} | changes

    def _describe(self, node: Node, example: Any, sizes: dict[Any, int]) -> Any:
        traced, label = node.meta["val"], f"argument {self._arguments.get(node, node.name)!r}"
        if not isinstance(traced, torch.Tensor):
            if isinstance(traced, torch.SymInt):
                raise CompileError(f"{label} is a dynamic integer", hint="pass it as a tensor")
            return traced
        if example is None:
            if not all(isinstance(size, int) for size in traced.shape):
                raise CompileError(f"{label} has a dynamic shape", hint=_GIVE_EXAMPLES)
            return Spec.of(traced)
        spec = _example_spec(example, f"the example for {label}")
        fits = len(spec.shape) == traced.ndim and all(
            self._allows(size, extent, sizes)
            for size, extent in zip(traced.shape, spec.shape, strict=True)
        )
        if not fits or spec.dtype != traced.dtype:
            raise CompileError(
                f"the example for {label} is {spec}, and the program was exported for "
                f"{traced.dtype}{list(traced.shape)}",
                hint=f"export it again for this example; sizes: {self._program.range_constraints}",
            )
        return Spec(spec.shape, spec.strides, spec.dtype, traced.device)

    def _allows(self, size: Any, extent: int, sizes: dict[Any, int]) -> bool:
        """Export takes every dynamic size to be at least 2, though 1 will do as well."""
        if isinstance(size, int):
            return size == extent
        bounds = self._program.range_constraints.get(symbol := size.node.expr)
        is_inside = bounds is None or bounds.lower <= max(extent, 2) <= bounds.upper
        return bool(is_inside) and sizes.setdefault(symbol, extent) == extent


def _boundary(node: Node) -> Spec:
    """A result has memory of its own, in eager's order, but without a view's gaps and repeats."""
    spec: Spec = spec_of(node)
    if spec.is_dense or (node.op == "placeholder" and not spec.may_overlap):
        return spec
    packed = torch.empty_like(torch.empty_strided(spec.shape, spec.strides, device="meta"))
    return Spec(spec.shape, packed.stride(), spec.dtype, spec.device)


def _refuse_eager_ops(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if node.target is not getitem and isinstance(refusal := lowering_of(node), Unsupported):
            error = Fallback(op_name(node), str(refusal), location_of(node)).as_error()
            if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
                error.message = f"{op_name(node)} needs torch's random generator"
                error.hint = 'call model.eval(), or use torch.compile(model, backend="ongrain")'
            raise error
