"""jax.debug.print, jax.debug.callback, pure_callback and io_callback, as custom calls.

JAX lowers each to a call of one function of XLA's, with an index into a list of Python's functions.
Ordered ones are chained by tokens. A program makes calls that have effects in the source's order
anyway, so it needs none.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...dialects.context import mlir_context
from ...dialects.support.elements import integer
from ...dialects.support.entry import (
    ARGUMENTS,
    RESULTS,
    entry_function,
    set_signature_attributes,
    signature_attributes,
)
from ...dialects.support.mlir import ir
from ...dialects.support.ops import (
    body_of,
    create,
    name_of,
    nested_ops,
    tensor_type,
    terminator_of,
    types_of,
)
from ...passes.importing.tensors import full
from ...passes.support.signature import update_signature
from ..runtime.custom_calls import register_temporarily
from .model import Imported, import_framework
from .source import Source

_CALLBACK = re.compile(r"xla_ffi(_partitioned)?_python_[cg]pu_callback")
_TOKEN = "!stablehlo.token"


def lowering_parameters(others: Mapping[Any, Callable[..., Any]]) -> Any:
    """With these, callbacks are lowered as for a CPU. A TPU's would need its runtime."""
    mlir, callback, debugging = (
        import_framework(f"jax._src.{name}", "jax")
        for name in ("interpreters.mlir", "callback", "debugging")
    )
    rules = {
        callback.pure_callback_p: callback.pure_callback_lowering,
        callback.io_callback_p: callback.io_callback_lowering,
        debugging.debug_callback_p: debugging.debug_callback_lowering,
        debugging.debug_print_p: debugging.debug_print_lowering_rule,
    }
    overrides = tuple((primitive, partial(_for_cpu, rule)) for primitive, rule in rules.items())
    return mlir.LoweringParameters(override_lowering_rules=(*overrides, *others.items()))


def _for_cpu(rule: Callable[..., Any], context: Any, /, *operands: Any, **parameters: Any) -> Any:
    module = context.module_context
    platforms, module.platforms = module.platforms, ("cpu",)
    try:
        return rule(context, *operands, **parameters)
    finally:
        module.platforms = platforms


def with_callbacks(source: Source, callbacks: Sequence[Callable[..., Any]]) -> Imported:
    """Names are random, so that no saved program can find another function under one of them."""
    functions = {}
    with mlir_context(), source.diagnostics():
        module = source.parse()
        for op in list(nested_ops(module.operation)):
            target = op.attributes.get("call_target_name")
            if target is not None and _CALLBACK.fullmatch(target.value):
                name = f"jax_callback_{os.urandom(8).hex()}"
                callback = callbacks[op.attributes["mhlo.backend_config"]["index"].value]
                functions[name] = partial(_call, callback, _rewrite_call(op, name))
                register_temporarily(name, functions[name])
        _retire_tokens(module)
        return Imported(Source.of(module, source.name), functions=functions)


def _call(callback: Callable[..., Any], tokens: int, *operands: Any) -> list[Any]:
    """It gets copies, which it may keep."""
    results = callback(*[None] * tokens, *(np.asarray(operand).copy() for operand in operands))
    return [np.asarray(result) for result in results[tokens:]]


def _rewrite_call(op: ir.OpView, name: str) -> int:
    """Returns how many tokens it took: one or none."""
    tokens = sum(map(_is_token, op.operands))
    operands, results = list(op.operands), list(op.results)
    with ir.InsertionPoint(op), op.location:
        call = create(
            "stablehlo.custom_call",
            operands[tokens:],
            types_of(results[tokens:]),
            call_target_name=name,
            has_side_effect=op.attributes.get("has_side_effect", False),
        )
    for old, new in zip(results, [*operands[:tokens], *call.results], strict=True):
        old.replace_all_uses_with(new)
    op.erase()
    return tokens


def _retire_tokens(module: ir.Module) -> None:
    """The entry loses its own. Those of loops and calls become flags that nothing reads."""
    entry = entry_function(module)
    block, tokens = body_of(entry), sum(map(_is_token, body_of(entry).arguments))
    entries = {side: signature_attributes(entry, side)[tokens:] for side in (ARGUMENTS, RESULTS)}
    with ir.InsertionPoint.at_block_begin(block):
        for _ in range(tokens):
            block.arguments[0].replace_all_uses_with(full(False, (), integer(1)))
            block.erase_argument(0)
    with ir.InsertionPoint(old := terminator_of(block)), old.location:
        create("func.return", list(old.operands)[tokens:])
        old.erase()
    for function in (op for op in module.body if name_of(op) == "func.func"):
        for op in [function, *nested_ops(function)]:
            blocks = (block for region in op.regions for block in region)
            for value in (*op.results, *(each for block in blocks for each in block.arguments)):
                if _is_token(value):
                    value.set_type(tensor_type((), integer(1)))
            if name_of(op) in ("stablehlo.create_token", "stablehlo.after_all"):
                with ir.InsertionPoint(op):
                    op.result.replace_all_uses_with(full(False, (), integer(1)))
                op.erase()
        update_signature(function)
    for side, attributes in entries.items():
        set_signature_attributes(entry, side, attributes)


def _is_token(value: ir.Value) -> bool:
    return str(value.type) == _TOKEN
