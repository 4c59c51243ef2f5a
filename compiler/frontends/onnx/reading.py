"""Opening an ONNX model: its file, its signature, and the sizes of its symbolic dimensions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ....dialects.algebra.index_map import Shape
from ....dialects.context import mlir_context
from ....dialects.support.mlir import ir
from ....errors import CompileError
from ...options import read_arguments
from ..model import Argument, Imported, Model, Signature
from ..source import Source
from .functions import opsets_of
from .graph import Converter
from .node import dtype_for

_DAMAGED = "if it was downloaded, check its size; or export the model again"
_AGREE = "give the inputs shapes that agree with the model and with each other"


def open_model(
    source: Source | onnx.ModelProto,
    example_inputs: Any,
    constants: Any,
    dynamic_shapes: Any = None,
) -> Model:
    file = source if isinstance(source, Source) else Source("<onnx>", b"")
    with file.diagnostics():
        model = _parse(source) if isinstance(source, Source) else source
        _check(model)
        inputs = inputs_of(model)
        results = [each.name for each in model.graph.output]
        signature = Signature(list(map(_argument, inputs)), results)

    def lower() -> Imported:
        with mlir_context(), file.diagnostics():
            shapes, known = read_arguments(signature, example_inputs, constants)
            module = ir.Module.create()
            weights = _convert(module, model, file, signature, _shapes(inputs, shapes), known)
            names = signature.argument_names, signature.result_names
            return Imported(Source.of(module, file.name), weights, *names)

    # External weights are not among the file's bytes, so only the lowered model tells them apart.
    is_whole = isinstance(source, Source) and b"\x08location" not in source.data
    identity = (source.data, onnx.__version__) if is_whole else None
    return Model(lower, identity, signature=signature)


def _check(model: onnx.ModelProto) -> None:
    if not isinstance(model, onnx.ModelProto):
        hint = "pass a ModelProto, as made by onnx.helper.make_model"
        raise CompileError(f"cannot compile an ONNX {type(model).__name__}", hint=hint)
    if not model.graph.output:
        raise CompileError("this ONNX model has no outputs", hint="export the model again")
    if (opset := opsets_of(model).get("", 0)) > onnx.defs.onnx_opset_version():
        hint = "upgrade the onnx package, or export the model for an older opset"
        raise CompileError(f"opset {opset} is newer than onnx {onnx.__version__}", hint=hint)
    if not model.opset_import and model.ir_version >= 3:
        hint = "export it again: the meaning of an op depends on its opset"
        raise CompileError("this ONNX model names no opset", hint=hint)
    for name, count in Counter(each.name for each in model.graph.input).items():
        if count > 1:
            raise CompileError(f"{count} inputs are named {name!r}", hint="export the model again")
    for each in (*model.graph.input, *model.graph.output):
        if isinstance(each.name, bytes):  # As protobuf gives a string that it cannot decode.
            raise CompileError(f"the name {each.name!r} is not UTF-8", hint=_DAMAGED)


def inputs_of(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Older models list their weights among their inputs."""
    weights = {each.name for each in model.graph.initializer}
    weights |= {each.values.name for each in model.graph.sparse_initializer}
    return [each for each in model.graph.input if each.name not in weights]


def _parse(source: Source) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(source.data)
    except DecodeError:
        raise CompileError(f"{source.name} is a damaged ONNX model", hint=_DAMAGED) from None


def _argument(declared: onnx.ValueInfoProto) -> Argument:
    tensor = declared.type.tensor_type
    if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
        hint = "sequences, maps and optionals cannot be passed: pass each tensor by itself"
        raise CompileError(f"input {declared.name!r} is not a tensor", hint=hint)
    sizes = (size.dim_value if size.HasField("dim_value") else -1 for size in tensor.shape.dim)
    shape = tuple(size if size >= 0 else None for size in sizes)
    return Argument(declared.name, shape, dtype_for(tensor.elem_type))


def _shapes(inputs: Sequence[onnx.ValueInfoProto], given: Mapping[int, Shape]) -> list[Shape]:
    """A dimension that has a name takes its size from any input that was given a shape."""
    symbols: dict[str, int] = {}
    for position, shape in given.items():
        declared = inputs[position]
        if not declared.type.tensor_type.HasField("shape"):
            continue
        fixed = _argument(declared).shape
        pairs = zip(fixed, shape, strict=False)
        if len(fixed) != len(shape) or any(size not in (None, got) for size, got in pairs):
            message = f"input {_argument(declared)} cannot have shape {shape}"
            raise CompileError(message, hint=_AGREE)
        for dimension, size in zip(declared.type.tensor_type.shape.dim, shape, strict=True):
            symbols.setdefault(dimension.dim_param, size)
    symbols.pop("", None)
    return [given[at] if at in given else _shape(each, symbols) for at, each in enumerate(inputs)]


def _shape(declared: onnx.ValueInfoProto, symbols: Mapping[str, int]) -> Shape:
    tensor = declared.type.tensor_type
    pairs = zip(_argument(declared).shape, tensor.shape.dim, strict=True)
    shape = tuple(symbols.get(each.dim_param, -1) if size is None else size for size, each in pairs)
    if -1 in shape or not tensor.HasField("shape"):
        raise CompileError(
            f"input {_argument(declared)} has a dynamic shape",
            hint="pass example_inputs to ongrain.compile, or --shape NAME=1x32 to the command",
        )
    return shape


def _convert(
    module: ir.Module,
    model: onnx.ModelProto,
    file: Source,
    signature: Signature,
    shapes: Sequence[Shape],
    known: Mapping[int, Any],
) -> Mapping[int, Any]:
    with ir.InsertionPoint(module.body):
        converter = Converter(model, file)
    for position, argument in enumerate(signature.arguments):
        converter.add_input(argument.name, shapes[position], argument.dtype, known.get(position))
    converter.convert()
    return converter.weights
