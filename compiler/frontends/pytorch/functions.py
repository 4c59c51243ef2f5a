"""Nodes as the text of an MLIR function, in which each is a call. The pipeline inlines them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from operator import getitem
from pathlib import PurePath
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.utils._pytree import tree_leaves

from .aten import Lowered, lower
from .shaped import (
    FOUND,
    UNKNOWN,
    blaming,
    call_of,
    has_known_operands,
    location_of,
    module_path,
    op_name,
    shaped_graph,
    spec_of,
    tensor_operands,
)
from .specs import Call, Spec, Unsupported, infer
from .symbolic import Formula


def lowering_of(node: Node) -> Lowered | Unsupported:
    """Of a call that is no getitem. Needs an MLIR context."""
    if not has_known_operands(node) or spec_of(node) is UNKNOWN:
        return Unsupported("a size or a number in it depends on data")
    if FOUND in node.meta:
        return _find(node)
    if node.target in _CONTROL_FLOW:
        try:
            return _CONTROL_FLOW[node.target](*map_arg(node.args, spec_of))
        except Unsupported as refusal:
            return refusal
    if not isinstance(node.target, torch._ops.OpOverload):
        return Unsupported("it is not an ATen op")
    if node.target._schema.is_mutable:
        return Unsupported("it changes its operand")
    with blaming(node):
        lowered = lower(call_of(node))
    if isinstance(lowered, Lowered) and isinstance(results := spec_of(node), tuple | list):
        used = {user.args[1] for user in node.users if user.target is getitem and user.users}
        if any(results[position] is not None for position in used & lowered.missing):
            return Unsupported("only its first result can be compiled")
    return lowered


def write_function(
    name: str, arguments: Sequence[Node], nodes: Sequence[Node], results: Sequence[Node]
) -> dict[str, str]:
    """By name, its text and that of the functions that it calls."""
    values: dict[Node, Any] = {node: f"%arg{at}" for at, node in enumerate(arguments)}
    functions, lines = dict[str, str](), []
    for number, node in enumerate(nodes):
        if node.target is getitem:
            values[node] = values[node.args[0]].get(node.args[1])
            continue
        if isinstance(lowered := lowering_of(node), Unsupported):
            raise lowered
        functions |= lowered.functions
        specs = enumerate(tree_leaves(spec_of(node)))
        made = {at: spec for at, spec in specs if at not in lowered.missing}
        named = {at: f"%{number}#{count}" for count, at in enumerate(made)}
        values[node] = named[0] if isinstance(spec_of(node), Spec) else named
        operands = [(values[each], spec_of(each)) for each in tensor_operands(node)]
        lines.append(
            f"{_call(f'%{number}', lowered.name, operands, [*made.values()])} {_place(node)}"
        )
    declared, returned = ([(values[n], spec_of(n)) for n in side] for side in (arguments, results))
    return {name: _function(name, declared, lines, returned)} | functions


_Values = Sequence[tuple[str, Spec]]


def _numbered(prefix: str, specs: Sequence[Any]) -> _Values:
    tensors = (spec for spec in specs if isinstance(spec, Spec))
    return [(f"{prefix}{count}", spec) for count, spec in enumerate(tensors)]


def _names(values: _Values) -> str:
    return ", ".join(name for name, _ in values)


def _types(values: _Values) -> str:
    return ", ".join(spec.type for _, spec in values)


def _declared(values: _Values) -> str:
    return ", ".join(f"{name}: {spec.type}" for name, spec in values)


def _end(terminator: str, values: _Values) -> str:
    return f"{terminator} {_names(values)} : {_types(values)}" if values else terminator


def _call(result: str, callee: str, operands: _Values, results: Sequence[Spec]) -> str:
    call = f'func.call @"{callee}"({_names(operands)}) : ({_types(operands)})'
    call += f" -> ({', '.join(spec.type for spec in results)})"
    return f"{result}:{len(results)} = {call}" if results else call


def _function(name: str, arguments: _Values, lines: Sequence[str], results: _Values) -> str:
    head = f'func.func {"private " * (name != "main")}@"{name}"({_declared(arguments)})'
    return "\n".join([f"{head} -> ({_types(results)}) {{", *lines, _end("return", results), "}"])


def _place(node: Node) -> str:
    if not (place := location_of(node)):
        return ""  # The parser then gives it the line that names the op.
    line, path = f"{_quoted(place.file)}:{place.line}:{place.column}", module_path(node)
    return f"loc({_quoted(path)}({line}))" if path else f"loc({line})"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda found: f"\\{ord(found[0]):02X}", text) + '"'


def _named_by_content(name: str, functions: Mapping[str, str]) -> Lowered:
    """Renames the function "?", so that only equal ones share a name."""
    name += f".{sha256(functions['?'].encode()).hexdigest()[:16]}"
    others = {key: text for key, text in functions.items() if key != "?"}
    return Lowered(name, {name: functions["?"].replace('@"?"', f'@"{name}"', 1)} | others)


def _subgraph(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> tuple[Lowered, list[Spec]]:
    graph = shaped_graph(module, inputs)
    results = tree_leaves(graph.output_node().args)
    outside = [*graph.find_nodes(op="get_attr"), *graph.find_nodes(op="placeholder")]
    tensors = [node for node in outside if isinstance(spec_of(node), Spec)]
    if any(node.op == "get_attr" for node in tensors):
        raise Unsupported("a tensor is written out in its body")
    if not all(isinstance(each, Node) and isinstance(spec_of(each), Spec) for each in results):
        raise Unsupported("its body returns something other than tensors whose shapes are known")
    nodes = [node for node in graph.nodes if node.op == "call_function"]
    body = _named_by_content("body", write_function("?", tensors, nodes, results))
    return body, list(map(spec_of, results))


def _as_boolean(name: str, condition: tuple[str, Spec]) -> list[str]:
    value, kind = condition[0], condition[1].type
    flags = condition[1].type_of("i1")
    return [
        f"{name}_flags = stablehlo.convert {value} : ({kind}) -> {flags}",
        f"{name} = stablehlo.reshape {name}_flags : ({flags}) -> tensor<i1>",
    ]


def _find(node: Node) -> Lowered:
    place, [given] = location_of(node), _numbered("%arg", [spec_of(node.args[0])])
    subject = f"the size at {PurePath(place.file).name}:{place.line}" if place else op_name(node)
    wide, facts = (
        given[1].type_of("i64"),
        f'size = "{node.meta[FOUND]}", subject = {_quoted(subject)}',
    )
    lines = [
        f"%wide = stablehlo.convert %arg0 : ({given[1].type}) -> {wide}",
        f"%size = stablehlo.reshape %wide : ({wide}) -> tensor<i64>",
        f'"layout.find"(%size) {{{facts}, layouts = [], has_effects = true}} : (tensor<i64>) -> ()',
    ]
    lowered = _named_by_content("find", {"?": _function("?", [given], lines, [])})
    return replace(lowered, missing=frozenset([0]))


def _branch(condition: Any, *rest: Any) -> Lowered:
    """torch.cond."""
    *modules, inputs = rest
    if not isinstance(condition, Spec | Formula):
        return _subgraph(modules[0 if condition else 1], inputs)[0]
    arguments, sides, functions = _numbered("%arg", [condition, *inputs]), [], dict[str, str]()
    if isinstance(condition, Spec):
        test, operands = _as_boolean("%holds", arguments[0]), arguments[1:]
    else:
        truth = Call(torch.ops.aten.scalar_tensor.default, [condition], {"dtype": torch.bool})
        if isinstance(lowered := lower(truth), Unsupported):
            raise lowered
        test, operands = [_call("%holds", lowered.name, [], [infer(truth)])], arguments
        functions |= lowered.functions
    for module in modules:
        body, specs = _subgraph(module, inputs)
        call = _call("%side", body.name, operands, specs)
        sides.append(f"{{\n{call}\n{_end('stablehlo.return', _numbered('%side#', specs))}\n}}")
        functions |= body.functions
    results = _numbered("%0#", specs)
    branch = f'%0:{len(specs)} = "stablehlo.if"(%holds) ({", ".join(sides)})'
    lines = [*test, f"{branch} : (tensor<i1>) -> ({_types(results)})"]
    return _named_by_content("cond", {"?": _function("?", arguments, lines, results)} | functions)


def _loop(test: Any, step: Any, carried: Sequence[Any], fixed: Sequence[Any]) -> Lowered:
    """torch.while_loop."""
    if not all(isinstance(each, Spec) for each in carried):
        raise Unsupported("it carries a number, and not only tensors")
    arguments, state = _numbered("%arg", [*carried, *fixed]), _numbered("%state", carried)
    (test, verdict), (step, _) = (_subgraph(each, [*carried, *fixed]) for each in (test, step))
    operands = [*state, *arguments[len(state) :]]
    starts = ", ".join(f"%state{at} = %arg{at}" for at in range(len(state)))
    lines = [
        f"%0:{len(state)} = stablehlo.while({starts}) : {_types(state)} cond {{",
        _call("%verdict", test.name, operands, verdict),
        *_as_boolean("%holds", ("%verdict", verdict[0])),
        "stablehlo.return %holds : tensor<i1> } do {",
        _call("%next", step.name, operands, carried),
        _end("stablehlo.return", _numbered("%next#", carried)) + " }",
    ]
    text = _function("?", arguments, lines, _numbered("%0#", carried))
    return _named_by_content("while_loop", {"?": text, **test.functions, **step.functions})


_CONTROL_FLOW: dict[Any, Callable[..., Lowered]] = {
    torch.ops.higher_order.cond: _branch,
    torch.ops.higher_order.while_loop: _loop,
}
