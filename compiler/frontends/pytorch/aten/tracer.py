"""Runs one op on fake tensors, and emits MLIR for the ops that it comes down to."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from hashlib import sha256
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import tree_leaves, tree_map

from .....dialects.algebra.symbols import Contradiction
from .....dialects.support.mlir import ir
from .....dialects.support.ops import add_block, create, shape_of
from .....passes.importing.extents import any_symbolic, require_alike
from .....passes.importing.tensors import constant, expand, full, reshape, while_loop
from .....passes.support.signature import update_signature
from ....runtime.arrays import kind_of
from ....runtime.driver import DEFAULT_STREAM
from ..specs import Call, Spec, Unsupported, gist, infer
from ..symbolic import SymInts
from .formulas import operand_for
from .table import COMPLEX_DECOMPOSITIONS, DECOMPOSITIONS, RULES, Op, aten, element_type

_COMPLEX_RULES = aten.view_as_real.default, aten._fft_c2c.default, aten._fft_c2r.default
"""The others know only real numbers."""
_QUESTIONS = {
    getattr(aten, f"sym_{name}").default for name in ("numel", "size", "storage_offset", "stride")
}


@dataclass(frozen=True)
class Lowered:
    """A private function, from the call's tensors to those that it returns, in their order."""

    name: str
    functions: Mapping[str, str]
    """By name, its text and that of the functions that it calls."""
    missing: frozenset[int] = frozenset()
    """The positions of the op's results that the function leaves out."""


@lru_cache(maxsize=4096)
def lower(call: Call) -> Lowered | Unsupported:
    """Needs an MLIR context. A refusal is returned, so that it is cached too."""
    try:
        infer(call)
        with call.requiring(_lower):
            return _lower(call)
    except Contradiction:
        raise
    except Unsupported as refusal:
        return refusal.with_traceback(None)
    except (RuntimeError, ValueError, AssertionError, OverflowError) as failure:
        return Unsupported(f"PyTorch cannot decompose it: {gist(failure)}")


def _lower(call: Call) -> Lowered:
    name = f"{call.op}.{sha256(call.key.encode()).hexdigest()[:16]}"
    expected = tree_leaves(infer(call))
    module = ir.Module.create()
    fakes = FakeTensorMode(allow_non_fake_inputs=True, shape_env=call.scope and call.scope.env)
    with fakes, torch.inference_mode():
        args, kwargs = call.fake_arguments()
        tensors = _tensors_in((args, kwargs))
        specs = (leaf for leaf in tree_leaves((call.args, call.kwargs)) if isinstance(leaf, Spec))
        types = [ir.Type.parse(spec.type) for spec in specs]
        function = _declare(module, name, types)
        block = add_block(function, types)
        tracer = _Tracer(tensors, list(block.arguments), call.scope)
        with ir.InsertionPoint(block), tracer:
            results = tree_leaves(call.op(*args, **kwargs))
            found = {
                position: _as_expected(tracer.value_of(result), spec.real)
                for position, (result, spec) in enumerate(zip(results, expected, strict=True))
                if result is not None and isinstance(spec, Spec)
            }
            create("func.return", list(found.values()))
    update_signature(function)
    try:
        function.verify()
    except ir.MLIRError as failure:
        raise Unsupported(failure.error_diagnostics[0].message) from None
    text = function.get_asm(enable_debug_info=True, use_local_scope=True, assume_verified=True)
    return Lowered(name, {name: text}, frozenset(range(len(expected))).difference(found))


def _declare(module: ir.Module, name: str, types: Sequence[ir.Type]) -> ir.OpView:
    signature = ir.TypeAttr.get(ir.FunctionType.get(types, []))
    with ir.InsertionPoint(module.body):
        return create(
            "func.func", regions=1, sym_name=name, function_type=signature, sym_visibility="private"
        )


def _as_expected(value: ir.Value, spec: Spec) -> ir.Value:
    if 0 in spec.shape:
        return full(0, spec.shape, element_type(spec.dtype))
    shape = shape_of(value)
    pairs = zip(shape, spec.shape, strict=False)
    if len(shape) != len(spec.shape) or any(a != b and not any_symbolic([a, b]) for a, b in pairs):
        raise Unsupported(f"its decomposition gives shape {shape}, not {spec.shape}")
    require_alike([shape, spec.shape], "as the shape of a result")
    return expand(reshape(value, spec.shape), spec.shape, element_type(spec.dtype))


def _is_complex(leaf: Any) -> bool:
    dtype = getattr(leaf, "dtype", leaf)
    return dtype.is_complex if isinstance(dtype, torch.dtype) else isinstance(leaf, complex)


def _tensors_in(values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class _Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self, tensors: Sequence[torch.Tensor], values: Sequence[ir.Value], scope: SymInts | None
    ) -> None:
        super().__init__()
        self._scope = scope
        self._known: dict[int, tuple[torch.Tensor, ir.Value]] = {}
        self._bind(tensors, values)

    def value_of(self, tensor: torch.Tensor) -> ir.Value:
        if id(tensor) in self._known:
            return self._known[id(tensor)][1]
        if isinstance(tensor, FakeTensor):
            raise Unsupported("its decomposition makes a tensor out of sight")
        element = element_type(tensor.dtype)  # A decomposition's own torch.tensor([...]).
        with unset_fake_temporarily():
            data = kind_of(tensor).view(tensor.cpu(), DEFAULT_STREAM).as_numpy()
        return constant(data, element)

    def tensors_for(self, values: Sequence[ir.Value], likes: Sequence[torch.Tensor]) -> Any:
        tensors = [like.clone() for like in likes]
        self._bind(tensors, values)
        return tensors

    def __torch_dispatch__(
        self, op: Any, _: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op in _QUESTIONS:  # Such as which device a tensor is on.
            return op(*args, **kwargs)
        is_complex = op not in _COMPLEX_RULES and any(map(_is_complex, tree_leaves((args, kwargs))))
        ways = DECOMPOSITIONS.get(op), decomposition_table.get(op)
        if is_complex:
            ways = COMPLEX_DECOMPOSITIONS.get(op), None
        elif op == aten.copy_.default:
            return self._overwrite(*args[:2])
        elif op in RULES and (results := self._emit(op, args, kwargs)) is not NotImplemented:
            return results
        for decompose in *ways, op.decompose:
            with self:
                if decompose and (results := decompose(*args, **kwargs)) is not NotImplemented:
                    return results
        raise Unsupported(f"{op} has no lowering{' for complex numbers' * is_complex}")

    def _emit(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with self._scope.finding_shapes() if self._scope else nullcontext():
            results = op(*args, **kwargs)
        operands, tensors = _tensors_in((args, kwargs)), _tensors_in(results)
        facts = Op(list(map(Spec.of, operands)), list(map(Spec.of, tensors)))
        if facts.results and all(0 in spec.shape for spec in facts.results):
            values = [full(0, x.real.shape, element_type(x.real.dtype)) for x in facts.results]
        else:
            args, kwargs = tree_map(self._for_rule, _filled(op, args, kwargs))
            values = RULES[op](facts, *args, **kwargs)
        if values is NotImplemented:
            return NotImplemented
        self._bind(tensors, [values] if isinstance(values, ir.Value) else values)
        return results

    def _for_rule(self, given: Any) -> Any:
        return self.value_of(given) if isinstance(given, torch.Tensor) else operand_for(given)

    def _overwrite(self, target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
        """Some decompositions update their own temporaries in place."""
        memory = target.untyped_storage()
        aliases = [each for each, _ in self._known.values() if each.untyped_storage() is memory]
        if any(Spec.of(alias) != Spec.of(target) for alias in aliases):
            raise Unsupported("its decomposition writes through a view")
        value = expand(self.value_of(source), Spec.of(target).shape, element_type(target.dtype))
        self._bind(aliases, [value] * len(aliases))
        return target

    def _bind(self, tensors: Sequence[torch.Tensor], values: Sequence[ir.Value]) -> None:
        self._known |= {id(t): (t, value) for t, value in zip(tensors, values, strict=True)}


def loop(
    goes_on: Callable[..., Any], step: Callable[..., Any], state: Sequence[torch.Tensor]
) -> Any:
    """A while loop in a decomposition. The functions take the state, and may read other tensors."""
    tracer = _get_current_dispatch_mode()

    def traced(function: Callable[..., Any], *values: ir.Value) -> list[ir.Value]:
        return list(map(tracer.value_of, tree_leaves(function(*tracer.tensors_for(values, state)))))

    first = list(map(tracer.value_of, state))
    return tracer.tensors_for(
        while_loop(first, partial(traced, goes_on), partial(traced, step)), state
    )


def _filled(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], Mapping[str, Any]]:
    """The dispatcher leaves out trailing arguments that have their default values."""
    rest = [each for each in op._schema.arguments[len(args) :] if not each.kwarg_only]
    return [*args, *(each.default_value for each in rest)], kwargs
