"""ONNX's functions: a model's own, and the bodies by which the standard defines many of its ops."""

from collections.abc import Mapping

import onnx

from ....dialects.algebra.size import Undecided, is_symbolic
from ....errors import CompileError
from .node import Node


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {"" if s.domain == "ai.onnx" else s.domain: s.version for s in owner.opset_import}


def has_body(schema: onnx.defs.OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def body_of_op(node: Node) -> onnx.FunctionProto | None:
    """A schema may have bodies for several opsets. They mean the same, so the newest is taken."""
    schema = node.schema
    if versions := schema.context_dependent_function_opset_versions:
        types = [(x.type_proto if x else onnx.TypeProto()).SerializeToString() for x in node.values]
        body = schema.get_context_dependent_function_with_opset_version(
            max(versions), node.proto.SerializeToString(), types
        )
    elif versions := schema.function_opset_versions:
        body = schema.get_function_with_opset_version(max(versions))
    else:
        return None
    if not body:
        if sizes := [n for x in node.inputs for n in x.shape if is_symbolic(n)]:
            raise Undecided(*sizes)
        raise CompileError("the standard does not define it for these inputs and attributes")
    return onnx.FunctionProto.FromString(body)


def with_attributes(
    node: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto]
) -> onnx.NodeProto:
    """A node of a function's body, with its references to the caller's attributes filled in."""
    if not any(each.ref_attr_name for each in node.attribute):
        return node
    filled = onnx.NodeProto()
    filled.CopyFrom(node)
    del filled.attribute[:]
    for each in node.attribute:
        if source := attributes.get(each.ref_attr_name) if each.ref_attr_name else each:
            filled.attribute.append(source)
            filled.attribute[-1].name = each.name
    return filled
