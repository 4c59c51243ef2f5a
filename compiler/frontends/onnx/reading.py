"""Opening an ONNX model: its file and its signature."""

from collections import Counter
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ....dialects.context import mlir_context
from ....dialects.support.mlir import ir
from ....dialects.support.sizes import refusing_sizes, symbols_of
from ....errors import CompileError
from ...options import read_arguments, read_dims
from ..model import Argument, Imported, Model, Signature
from ..source import Source
from .dimensions import Dimensions
from .functions import opsets_of
from .graph import Converter
from .node import dtype_for

_DAMAGED = "if it was downloaded, check its size; or export the model again"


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
            examples, known = read_arguments(signature, example_inputs, constants)
            dims, module = read_dims(signature, examples, dynamic_shapes), ir.Module.create()
            with symbols_of(module) as symbols, refusing_sizes("the signature"):
                dimensions = Dimensions(symbols)
                shapes = dimensions.of_inputs(
                    model.graph, inputs, signature.arguments, examples, dims
                )
                with ir.InsertionPoint(module.body):
                    converter = Converter(model, file, dimensions)
                for at, argument in enumerate(signature.arguments):
                    converter.add_input(argument.name, shapes[at], argument.dtype, known.get(at))
                converter.convert()
            names = signature.argument_names, signature.result_names
            source, seeding = Source.of(module, file.name), converter.seed.seeding
            return Imported(source, converter.weights, *names, is_sized=True, seeding=seeding)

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
