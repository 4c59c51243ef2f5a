"""What an op takes: the standard's schema, or ours for an op of ONNX Runtime's own."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx
from onnx.defs import OpSchema

from ....errors import CompileError
from .node import RULES, Rule

_RUNTIME_SCHEMAS: dict[tuple[str, str], OpSchema] = {}
_OPTIONS = {"?": "Optional", "*": "Variadic"}
_KINDS = {int: "INT", float: "FLOAT", str: "STRING", list[int]: "INTS", list[float]: "FLOATS"}


def runtime_rule(
    op_type: str, inputs: str, domain: str = "com.microsoft", **attributes: Any
) -> Callable[[Rule], Rule]:
    """An input that may be absent ends in "?", and a list of them in "*".

    An attribute has a default, or else only a type.
    """

    def parameter(name: str) -> OpSchema.FormalParameter:
        option = getattr(OpSchema.FormalParameterOption, _OPTIONS.get(name[-1], "Single"))
        return OpSchema.FormalParameter(name.rstrip("?*"), "tensor(float)", param_option=option)

    def attribute(name: str, given: Any) -> OpSchema.Attribute:
        if given in _KINDS:
            return OpSchema.Attribute(
                name, getattr(OpSchema.AttrType, _KINDS[given]), required=False
            )
        return OpSchema.Attribute(name, onnx.helper.make_attribute(name, given))

    def register(function: Rule) -> Rule:
        _RUNTIME_SCHEMAS[domain, op_type] = schema = OpSchema(
            op_type,
            domain,
            1,
            inputs=list(map(parameter, inputs.split())),
            attributes=[attribute(*each) for each in attributes.items()],
        )
        RULES[rule_name(schema)] = function
        return function

    return register


def rule_name(schema: OpSchema) -> str:
    return f"{schema.domain}.{schema.name}".lstrip(".")


def find_schema(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> OpSchema:
    domain, name = "" if proto.domain == "ai.onnx" else str(proto.domain), str(proto.op_type)
    opset = opsets.get(domain, 1)
    if name == "LayerNormalization":  # ONNX Runtime had it before the standard did.
        opset = max(opset, 17)
    try:
        return _RUNTIME_SCHEMAS.get((domain, name)) or onnx.defs.get_schema(name, opset, domain)
    except onnx.defs.SchemaError:
        where = f"opset {opsets.get(domain)} of {domain or 'ai.onnx'}"
        hint = "export the model with standard ops, and without a runtime's own optimizations"
        raise CompileError(f"{where} has no such op that ongrain knows", hint=hint) from None


def check_against(schema: OpSchema, proto: onnx.NodeProto) -> None:
    count = max((n for n, name in enumerate(proto.input, 1) if name), default=0)
    if len(proto.input) < schema.min_input or count > schema.max_input:
        raise CompileError(f"it cannot take {len(proto.input)} inputs")
    given = {attribute.name: attribute.type for attribute in proto.attribute}
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in given:
            raise CompileError(f"its attribute {name} is missing")
        if given.get(name, wanted := int(attribute.type)) != wanted:
            found, expected = map(onnx.AttributeProto.AttributeType.Name, (given[name], wanted))
            raise CompileError(f"its attribute {name} is of type {found}, and not {expected}")
