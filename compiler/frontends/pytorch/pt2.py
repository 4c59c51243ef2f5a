"""A .pt2 file, read without running anything that it holds.

`torch.export.load` unpickles weights and sample inputs, loads compiled libraries, evaluates sizes
and guards as Python, imports the modules that a signature names, and calls whatever a node names.
So we read the tensors ourselves, leave out all that a compile does not need, and check every string
of the graph before PyTorch gets it: PyTorch writes them into Python source, which it then runs.
"""

import ast
import io
import json
import re
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

import torch
from torch._export.serde import schema, serialize
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_structure
from torch.utils._sympy import functions as size_functions

from ....errors import CompileError
from ..source import Source
from .aten.table import DECOMPOSITIONS
from .specs import gist

_CONTROL_FLOW = "cond", "while_loop", "wrap_with_autocast", "wrap_with_set_grad_enabled"
_ON_SIZES = {f"{each.__module__}.{each.__name__}" for each in serialize._SYM_OPS}
_WITH_EFFECTS = "from_file", "_print"
_SYMPY = (
    "Add Mul Pow Max Min Abs floor ceiling Integer Rational Float Symbol Piecewise ExprCondPair"
)
_LOGIC = "And Or Not Equality Unequality LessThan StrictLessThan GreaterThan StrictGreaterThan"
_IN_SIZES = {*_SYMPY.split(), *_LOGIC.split(), *size_functions.__all__, "Where", "true", "false"}
_SYMBOL_OR_NUMBER = re.compile(r"[a-z]+\d+|[+-]?(inf|[\d.]+(e[+-]?\d+)?)")
_PATHS = "parameter_name", "buffer_name", "tensor_constant_name", "path_name"
_PLAIN_TEXT = re.compile(r"""(?!.*(^|\.)__\w+__)[^'"\\\0-\x1f]*""")


class _Unsafe(Exception):
    """Names something in the file that PyTorch would run."""


def read_program(source: Source) -> ExportedProgram:
    try:
        with ZipFile(io.BytesIO(source.data)) as archive:
            return _program(_Archive(archive))
    except _Unsafe as found:
        raise CompileError(
            f"{source.name} has {found}, which cannot be read without running code",
            hint="if you trust the file, pass torch.export.load(path) in its place",
        ) from None
    except Exception as failure:  # PyTorch's reader has no error type of its own.
        hint = "save it with torch.export.save, in this version of PyTorch"
        raise CompileError(f"{source.name} is no .pt2 file: {gist(failure)}", hint=hint) from None


class _Archive:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._records = {name.partition("/")[2]: name for name in archive.namelist()}

    def read(self, name: str) -> bytes:
        if name not in self._records:
            raise ValueError(f"it has no {name}")
        return self._archive.read(self._records[name])

    def tensors(self, kind: str) -> dict[str, torch.Tensor]:
        """The "weights" or the "constants"."""
        if f"data/{kind}/model.pt" in self._records:
            raise _Unsafe(f"pickled {kind}")
        table = json.loads(self.read(f"data/{kind}/model_{kind}_config.json"))["config"]
        memories, tensors = dict[str, torch.Tensor](), {}
        for name, entry in table.items():
            _check_text(name)
            if entry["use_pickle"]:
                raise _Unsafe(f"a pickled object, {name!r}")
            meta = serialize._dict_to_dataclass(schema.TensorMeta, entry["tensor_meta"])
            shape, strides = ([n.as_int for n in each] for each in (meta.sizes, meta.strides))
            dtype, path = serialize.deserialize_scalar_type(meta.dtype), entry["path_name"]
            device = serialize.deserialize_device(meta.device)
            if 0 in shape:
                tensor = torch.empty(shape, dtype=dtype, device=device)
            else:
                if path not in memories:
                    data = bytearray(self.read(f"data/{kind}/{path}"))
                    memories[path] = torch.frombuffer(data, dtype=torch.uint8).to(device)
                tensor = memories[path].view(dtype)
                tensor = tensor.as_strided(shape, strides, meta.storage_offset.as_int)
            is_parameter = entry["is_param"]
            tensors[name] = (
                torch.nn.Parameter(tensor, meta.requires_grad) if is_parameter else tensor
            )
        return tensors


def _program(archive: _Archive) -> ExportedProgram:
    stored = json.loads(archive.read("models/model.json"))
    weights, constants = archive.tensors("weights"), archive.tensors("constants")
    module = {part: stored["graph_module"][part] for part in ("graph", "signature")}
    for key, text in _strings([module, list(stored["range_constraints"].values())]):
        _check(key, text)
    for symbol in stored["range_constraints"]:
        _check_size(symbol)
    needed = {key: stored[key] for key in ("opset_version", "range_constraints", "schema_version")}
    needed |= {"graph_module": module | {"module_call_graph": []}, "verifiers": ["TRAINING"]}
    described = serialize._dict_to_dataclass(schema.ExportedProgram, needed)
    program = serialize.ExportedProgramDeserializer().deserialize(described, weights, constants)
    program._guards_code = list(map(str, stored.get("guards_code", ())))  # Read, and never run.
    program.module_call_graph.append(ModuleCallEntry("", _flat_signature(program)))
    return program


def _flat_signature(program: ExportedProgram) -> ModuleCallSignature:
    """Our programs take and return flat lists, so the model's own containers are not needed."""
    signature = program.graph_signature
    inputs = [each.arg for each in signature.input_specs if each.kind == InputKind.USER_INPUT]
    outputs = [each.arg for each in signature.output_specs if each.kind == OutputKind.USER_OUTPUT]
    given, returned = tree_structure(((0,) * len(inputs), {})), tree_structure((0,) * len(outputs))
    return ModuleCallSignature(inputs, outputs, given, returned, [each.name for each in inputs])


def _strings(stored: Any) -> Iterator[tuple[str, str]]:
    """Each with the key that it lies under. Of a node's metadata, only its place is left."""
    pending = [("", stored)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, list):
            pending += [(key, item) for item in value]
        elif isinstance(value, dict):
            if key == "nodes" and "metadata" in value:
                value["metadata"] = {"stack_trace": value["metadata"].get("stack_trace", "")}
                # An op's argument is quoted properly, as a constant input of the graph is not.
                others = [each for each in value["inputs"] if each["arg"].keys() != {"as_string"}]
                pending += [("name", each["name"]) for each in value["inputs"]]
                value = value | {"inputs": others}
            yield from (("", name) for name in value)
            pending += value.items()


def _check(key: str, text: str) -> None:
    if key in ("target", "as_operator"):
        _check_op(text)
    elif key == "expr_str":
        _check_size(text)
    elif key in (*_PATHS, "as_string", "as_strings"):
        _check_text(text)
    elif key != "stack_trace" and not re.fullmatch(r"-?\w*", text):  # Or a float's "-Infinity".
        raise _Unsafe(f"the name {text!r:.200}")


def _check_text(text: str) -> None:
    if not _PLAIN_TEXT.fullmatch(text):
        raise _Unsafe(f"the text {text!r:.200}")


def _check_op(target: str) -> None:
    """Ops of TorchScript alone, such as `aten.save`, would run even on fake tensors."""
    match target.split("."):
        case ["torch", "ops", "higher_order", name]:
            is_safe = name in _CONTROL_FLOW
        case ["torch", "ops", "aten" | "prims" as space, name, overload]:
            full = f"{space}::{name}.{overload}".removesuffix(".default")
            is_safe = torch._C._dispatch_has_kernel(full) and name not in _WITH_EFFECTS
        case ["torch", "ops", "quantized_decomposed" as space, name, overload]:
            is_safe = f"{space}.{name}.{overload}" in map(str, DECOMPOSITIONS)
        case _:
            is_safe = target in _ON_SIZES
    if not is_safe:
        raise _Unsafe(f"a call of {target:.200}")


def _check_size(text: str) -> None:
    """Such as `Mul(Integer(2), Symbol('s0', integer=True))`, or `2*s0`."""
    operations = ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop
    for node in ast.walk(ast.parse(text, mode="eval").body):
        match node:
            case ast.Name(word) | ast.Constant(str(word)):
                is_function = isinstance(node, ast.Name) and word in _IN_SIZES
                is_safe = is_function or bool(_SYMBOL_OR_NUMBER.fullmatch(word))
            case ast.Constant(value):
                is_safe = isinstance(value, int | float)
            case _:
                is_safe = isinstance(node, (ast.Call, ast.keyword, ast.Load, *operations))
        if not is_safe:
            raise _Unsafe(f"the size {text!r:.200}")
