"""JAX's approximate top-k, done exactly: a sort of which only the first places are read."""

from collections.abc import Mapping

from ...dialects.mlir import ir
from ...dialects.ops import add_block, body_of, create, name_of, nested_ops, shape_of, types_of
from ..importing import refuse
from ..regions import inline
from ..signature import is_dynamic
from .ops import leading_part


def expand_approximate_top_ks(functions: Mapping[str, ir.OpView]) -> None:
    """Each names its comparator, so this comes before the functions that none calls are dropped."""
    ops = (op for function in functions.values() for op in nested_ops(function))
    calls = [op for op in ops if name_of(op) == "stablehlo.custom_call"]
    for call in calls:
        if call.attributes["call_target_name"].value == "ApproxTopK":
            with ir.InsertionPoint(call), call.location:
                _expand(call, functions)
            call.erase()


def _expand(call: ir.OpView, functions: Mapping[str, ir.OpView]) -> None:
    """Its operands are the tensors to sort, and then an initial value for each."""
    tensors = list(call.operands)[: len(call.results)]
    settings = call.attributes.get("mhlo.backend_config", call.attributes.get("backend_config"))
    names = [symbol.value for symbol in call.attributes.get("called_computations", [])]
    comparator = functions.get(names[0]) if names else None
    if (
        not (isinstance(settings, ir.DictAttr) and "reduction_dim" in settings)
        or not (comparator and comparator.regions[0].blocks)
        or any(map(is_dynamic, types_of(call.results)))
    ):
        raise refuse(call)
    axis = settings["reduction_dim"]
    sort = create("stablehlo.sort", tensors, types_of(tensors), 1, dimension=axis, is_stable=True)
    with ir.InsertionPoint(block := add_block(sort, types_of(body_of(comparator).arguments))):
        create("stablehlo.return", inline(body_of(comparator), list(block.arguments)))
    sort.verify()
    for result, ordered in zip(call.results, sort.results, strict=True):
        result.replace_all_uses_with(leading_part(ordered, shape_of(result)))
