"""A graph in which each node knows what it makes, and arithmetic on sizes is folded away."""

import contextlib
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter, getitem
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._pytree import tree_leaves, tree_map_only

from ....dialects.algebra.size import Polynomial, Undecided
from ....dialects.algebra.symbols import Contradiction
from ....dialects.support.mlir import ir
from ....dialects.support.sizes import current_symbols, refusing_sizes
from ....errors import CompileError, SourceLocation
from .specs import Call, Spec, Unsupported, gist, infer, specs_of
from .symbolic import Formula, symints

aten = torch.ops.aten

UNKNOWN = object()
"""Stands for what only the data can tell, such as a float's `item`."""

FOUND = "ongrain_found"
"""In a node's meta: the symbol that takes the value of its operand."""

_SPEC = "ongrain_spec"
_STATIC_CHECKS = {
    aten._assert_scalar.default,
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
}
TORCH = f"{torch.__path__[0]}/"
_NOT_THE_USERS = TORCH, "<", contextlib.__file__, inspect.__file__
_DYNAMOS_SPELLING = re.compile(r"^[LG]\['\w+'\]|\b_modules\b")
_FRAME = re.compile(r'File "(.*)", line (\d+)')


def shaped_graph(
    module: GraphModule, inputs: Sequence[Any], found: Mapping[Node, str] = {}
) -> Graph:
    """An input is a Spec, a number or UNKNOWN. Each keeps its placeholder.

    `found` names the symbol that each of some items is. With symbolic sizes, call it in `settled`.
    """
    graph, given = Graph(module), iter(inputs)
    values: dict[Node, Any] = {}
    for old in module.graph.nodes:
        node = values[old] = graph.node_copy(old, values.__getitem__)
        if old in found:
            node.meta[FOUND], values[old] = found[old], current_symbols().values[found[old]]
            made = None
        elif node.op == "placeholder":
            made = _current(next(given))
        elif node.op == "get_attr":
            made = specs_of(attrgetter(node.target)(module))
        elif node.op == "call_function":
            with blaming(node):
                made = _evaluate(node)
        else:
            made = None
        set_spec(node, made)
        is_number = isinstance(made, int | float | Polynomial | Formula)
        if is_number:
            values[old] = made
        if node.op == "call_function" and (is_number or _is_passed_check(node)):
            graph.erase_node(node)
    return graph


def _current(given: Any) -> Any:
    current = current_symbols().current
    if isinstance(given, Spec):
        return given.with_sizes(current)
    return current(given) if isinstance(given, Polynomial) else given


@contextlib.contextmanager
def blaming(node: Node) -> Iterator[None]:
    """An error about sizes names the node, and the user's line."""
    try:
        yield
    except (Undecided, Contradiction):
        place = location_of(node)
        location = ir.Location.file(place.file, place.line, 1) if place else ir.Location.unknown()
        with refusing_sizes(op_name(node), location):
            raise


def op_name(node: Node) -> str:
    is_named = hasattr(node.target, "_schema") or isinstance(node.target, str)
    return str(node.target if is_named else node.target.__name__)


def spec_of(node: Node) -> Any:
    """A Spec, a nest of them, None or UNKNOWN."""
    return node.meta[_SPEC]


def set_spec(node: Node, spec: Any) -> None:
    node.meta[_SPEC] = spec


def call_of(node: Node) -> Call:
    return Call(node.target, map_arg(node.args, spec_of), map_arg(node.kwargs, spec_of))


def tensor_operands(node: Node) -> list[Node]:
    nodes = (leaf for leaf in tree_leaves((node.args, node.kwargs)) if isinstance(leaf, Node))
    return [operand for operand in nodes if isinstance(spec_of(operand), Spec)]


def has_known_operands(node: Node) -> bool:
    return all(spec_of(operand) is not UNKNOWN for operand in node.all_input_nodes)


def is_random(node: Node) -> bool:
    """Attention is tagged as random for its dropout, even where it has none."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    declared = node.target._schema.arguments
    given = {each.name: each.default_value for each in declared} | dict(node.kwargs)
    given |= {each.name: value for each, value in zip(declared, node.args, strict=False)}
    return not any(given.get(name) == 0 for name in ("dropout", "dropout_p", "train", "training"))


def location_of(node: Node) -> SourceLocation | None:
    """The user's line, or PyTorch's if the model is all its own."""
    trace = node.meta.get("stack_trace") or ""
    return innermost_line(trace, (TORCH,)) or innermost_line(trace, ())


def module_path(node: Node) -> str:
    """Of the innermost module that made it, as `named_modules` spells it."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return ".".join(re.findall(r"\w+", _DYNAMOS_SPELLING.sub("", paths[-1]))) if paths else ""


def innermost_line(trace: str, skipped: tuple[str, ...] = _NOT_THE_USERS) -> SourceLocation | None:
    frames = (
        frame for frame in reversed(_FRAME.findall(trace)) if not frame[0].startswith(skipped)
    )
    return next((SourceLocation(file, int(line), 1) for file, line in frames), None)


def _is_passed_check(node: Node) -> bool:
    return node.target in _STATIC_CHECKS and has_known_operands(node)


def _evaluate(node: Node) -> Any:
    if not has_known_operands(node):
        return _as_traced(node)
    if node.target is getitem:
        return spec_of(node.args[0])[node.args[1]]
    if node.target in _STATIC_CHECKS and node.target is not aten._assert_scalar.default:
        return None
    if node.target is aten._assert_scalar.default and isinstance(node.args[0], Formula):
        symints().expressions.require(node.args[0].expression, "as the graph checks")
        return symints().check_is_current()
    # The arguments of other callables, such as a branch's subgraphs, make no key.
    evaluate = infer if isinstance(node.target, torch._ops.OpOverload) else infer.__wrapped__
    try:
        return evaluate(call_of(node))
    except Exception as failure:  # Fake tensors fail in many ways, as may a custom op's code.
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default  # It was traced with other strides.
            return _evaluate(node)
        if isinstance(failure, Undecided | Contradiction):
            raise
        if node.target is aten._assert_scalar.default:
            message, hint = f"the inputs fail a check: {gist(failure)}", "pass ones that meet it"
            raise CompileError(message, location_of(node), hint) from None
        return _as_traced(node)


def _as_traced(node: Node) -> Any:
    traced = node.meta.get("val")
    leaves = [leaf for leaf in tree_leaves(traced) if leaf is not None]
    if not leaves or not all(isinstance(leaf, torch.Tensor) for leaf in leaves):
        return UNKNOWN
    try:
        return (
            UNKNOWN
            if has_free_symbols(leaves)
            else tree_map_only(torch.Tensor, _static_spec, traced)
        )
    except Unsupported:
        return UNKNOWN


def _static_spec(traced: torch.Tensor) -> Spec:
    return Spec.of(traced, int)
