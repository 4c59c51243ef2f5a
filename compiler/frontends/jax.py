"""JAX's Lowered and Exported objects. A program takes the leaves of their arguments, in order."""

import io
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from keyword import iskeyword
from pathlib import Path
from typing import Any

import numpy as np

from ... import isolation
from ...dialects.context import mlir_context
from ...dialects.support.elements import element_type
from ...dialects.support.entry import (
    ARGUMENTS,
    entry_function,
    set_signature_attributes,
    signature_attributes,
)
from ...dialects.support.mlir import ir, stablehlo
from ...dialects.support.ops import body_of, tensor_type
from ...errors import CompileError
from ...passes.support.signature import update_signature
from .jax_callbacks import lowering_parameters, with_callbacks
from .jax_solvers import solver_rules
from .model import Imported, Model, import_framework
from .source import Source

jax = import_framework("jax", "jax")
# An op's location is the user's line that made it, and so never one of ours.
for _own in Path(__file__).parents[1], Path(isolation.__file__):
    import_framework("jax.extend.source_info_util", "jax").register_exclusion(str(_own))


def open_model(source: Any, example_inputs: Any, constants: Any, dynamic_shapes: Any) -> Model:
    file = source if isinstance(source, Source) else None
    if file:
        source = _deserialize(file)
    elif isinstance(source, jax.stages.Traced):
        source = lower(source)
    if not isinstance(source, jax.stages.Lowered | jax.export.Exported):
        raise CompileError(
            f"cannot compile a {type(source).__name__} of JAX",
            hint="pass jax.jit(function).lower(*arrays), or call ongrain.jit(function)",
        )
    is_lowered = isinstance(source, jax.stages.Lowered)
    read = partial(_from_lowered, source) if is_lowered else partial(_from_exported, source, file)
    return Model(read, examples=_leaves(example_inputs, source.in_tree))


def lower(traced: Any) -> Any:
    """For a TPU, since for a CPU or a GPU JAX lowers some ops to calls of XLA's libraries."""
    isolation.isolated(_load_lowering)
    solvers = solver_rules(traced)
    try:
        try:
            if not solvers:
                return traced.lower(lowering_platforms=("tpu",))
        except (ValueError, NotImplementedError) as failure:
            if isolation.interruption_in(failure, failure.__context__):
                raise
        # Only what has callbacks depends on JAX's private names.
        parameters = lowering_parameters(solvers)
        return traced.lower(lowering_platforms=("tpu",), _private_parameters=parameters)
    except (ValueError, NotImplementedError) as failure:
        hint = "express it with other ops, or compute it in a jax.pure_callback"
        message = f"JAX cannot lower {traced.fun_name} to portable StableHLO: {failure}"
        raise CompileError(message, hint=hint) from failure


@cache
def _load_lowering() -> None:
    """The first lowering imports native code, and a signal must not cut that short."""
    jax.jit(lambda x: x + 1).trace(0).lower(lowering_platforms=("tpu",))


def _deserialize(source: Source) -> Any:
    import_framework("flatbuffers", "jax")
    try:
        return jax.export.deserialize(bytearray(source.data))
    except Exception as failure:
        hint = "export it again, with a JAX of about the same age as this one"
        message = f"JAX cannot read {source.name}: it is damaged, cut short or of another version"
        raise CompileError(message, hint=hint) from failure


def _leaves(examples: Any, in_tree: Any) -> list[Any] | None:
    """Examples may be given as the function takes its arguments."""
    if not isinstance(examples, list | tuple):
        return None
    leaves, tree = jax.tree.flatten((tuple(examples), {}))
    return list(leaves) if tree == in_tree else None


def _from_lowered(lowered: Any) -> Imported:
    versions = stablehlo.get_current_version(), _their_stablehlo().get_current_version()
    lowered.compiler_ir("stablehlo").operation.write_bytecode(theirs := io.BytesIO())
    # The two builds of MLIR are sure to agree only on a portable artifact.
    serialize = import_framework("jax.extend.mlir", "jax").serialize_portable_artifact
    artifact = serialize(theirs.getvalue(), stablehlo.get_smaller_version(*versions))
    facts = getattr(lowered._lowering, "compile_args", {})
    if facts.get("mut"):
        hint = "pass the array in, and return its new value"
        raise CompileError("a function cannot take or close over a jax.Ref", hint=hint)
    source, callbacks = Source("<jax>", artifact), facts.get("host_callbacks")
    imported = with_callbacks(source, callbacks) if callbacks else Imported(source)
    arguments = jax.tree.leaves(lowered.in_avals)
    kept = facts.get("kept_var_idx", range(len(arguments)))
    return replace(imported, source=_with_all_arguments(imported.source, arguments, kept))


def _their_stablehlo() -> Any:
    return import_framework("jax.extend.mlir.dialects.stablehlo", "jax")


def _from_exported(exported: Any, file: Source | None) -> Imported:
    """Even an object may have been read from a file that is damaged."""
    name = file.name if file else "<jax>"
    source = Source(name, bytes(exported.mlir_module_serialized), is_foreign=True)
    source = _with_all_arguments(source, exported.in_avals, exported.module_kept_var_idx)
    # An export for several platforms first takes the index of one. Any gives the same results.
    weights = {0: np.zeros((), np.int32)} if len(exported.platforms) > 1 else {}
    names = {n: _size_names(argument) for n, argument in enumerate(exported.in_avals)}
    return Imported(source, weights, size_names=names)


def _size_names(argument: Any) -> list[str]:
    """Only a size that gives the value of one symbol keeps its name. Assertions tie the others."""
    found = (
        re.fullmatch(r"(?:\d+\*)?([A-Za-z_]\w*)(?: [+-] \d+)?", str(n)) for n in argument.shape
    )
    return [size[0] if size and not iskeyword(size[1]) else "" for size in found]


def _with_all_arguments(source: Source, arguments: Sequence[Any], kept: Collection[int]) -> Source:
    """JAX drops the arguments that a function does not use, but its caller passes them."""
    if len(kept) == len(arguments):
        return source
    with mlir_context(), source.diagnostics():
        module = source.parse()
        function = entry_function(module)
        block, entries = body_of(function), signature_attributes(function, ARGUMENTS)
        first = len(entries) - len(kept)
        for position, argument in enumerate(arguments):
            if position not in kept:
                block.add_argument(_type_of(argument), ir.Location.unknown())
                entries.append({})
                continue
            old = block.arguments[first]
            old.replace_all_uses_with(block.add_argument(old.type, old.location))
            block.erase_argument(first)
            entries.append(entries.pop(first))
        update_signature(function)
        set_signature_attributes(function, ARGUMENTS, entries)
        return Source.of(module, source.name)


def _type_of(argument: Any) -> ir.Type:
    if jax.dtypes.issubdtype(argument.dtype, jax.dtypes.prng_key):
        argument = jax.eval_shape(jax.random.key_data, argument)
    dynamic = ir.ShapedType.get_dynamic_size()
    shape = [size if isinstance(size, int) else dynamic for size in argument.shape]
    if (dtype := np.dtype(argument.dtype)).kind == "c":
        return tensor_type(shape, ir.ComplexType.get(element_type(np.finfo(dtype).dtype)))
    try:
        return tensor_type(shape, element_type(dtype))
    except ValueError as problem:
        raise CompileError(str(problem), hint="leave out the unused argument") from None
