"""Runs cases through torch.compile, many in one graph.

Compiling takes nearly all the time. So cases that make the same calls to ATen form a family, which
shares one piece of the graph, and the graph runs once for each member.
"""

import traceback
import warnings
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ongrain.compiler.frontends.pytorch import clear_history, history

from .excuses import excuse
from .outcomes import (
    difference_in_form,
    difference_in_values,
    has_same_strides,
    in_eager_mode,
    in_float64,
    observe,
)

FAMILIES_IN_A_GRAPH = 32
_INDEXING = {torch.ops.aten.index.Tensor}
"""Its shape depends on data only where it takes a mask."""
FAULTS = "wrong", "error"
KINDS = "right", "excused", "screened", "invalid", "untraceable", *FAULTS
"""Eager mode refuses an invalid case, and every back end an untraceable one."""


class Verdict(NamedTuple):
    kind: str
    """One of KINDS."""
    detail: str = ""
    falls_back: bool = False
    other_strides: bool = False
    fixed: str = ""
    """Why a symbolic size was fixed, if one was."""


@dataclass
class Family:
    ops: set
    is_solitary: bool
    """It draws random numbers, or Dynamo must break its graph."""
    members: list = field(default_factory=list)


class _Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops, self.arguments = [], []

    def __torch_dispatch__(self, op, _, args=(), kwargs=None):
        self.ops.append(op)
        self.arguments.append(_outline((args, kwargs)))
        if op is torch.ops.aten.lift_fresh.default:  # It becomes a constant.
            self.arguments.append(repr(args[0].tolist()))
        return op(*args, **kwargs or {})


def _outline(values):
    def outline(tensor):
        strides = tensor.stride() if tensor.layout == torch.strided else tensor.layout
        return tensor.dtype, tensor.shape, strides, tensor.requires_grad

    return repr(tree_map_only(torch.Tensor, outline, values))


def _is_dense(value):
    return torch.is_tensor(value) and value.layout == torch.strided


def families_of(cases, edges):
    """Those of one op in one mode."""
    families = {}
    for case in cases:
        inputs, state = case.inputs(), torch.get_rng_state()
        try:
            with _Calls() as calls:
                results = tree_leaves(case(*inputs))
        except Exception:
            results = [None]
        is_solitary = (
            not torch.equal(state, torch.get_rng_state())
            or torch.ops.aten._local_scalar_dense.default in calls.ops
            or any(torch.Tag.inplace_view in op.tags for op in calls.ops)
            or any(torch.Tag.dynamic_output_shape in op.tags for op in set(calls.ops) - _INDEXING)
            or not all(_is_dense(each) for each in results + inputs)
        )
        key = _outline((case.tensors, results)), *calls.ops, *calls.arguments
        family = Family(set(map(str, calls.ops)), is_solitary)
        family = families.setdefault(case if is_solitary else key, family)
        family.members += [case, case.with_edges()] if edges else [case]
        family.members += [case.grown()] * ("symbolic" in case.mode)
    return list(families.values())


def batches_of(families):
    for mode, alike in groupby(families, lambda family: family.members[0].mode):
        batch = []
        for family in alike:
            if family.is_solitary or "symbolic" in mode:  # One op would fix the sizes of all.
                yield [family]
            elif len(batch := [*batch, family]) == FAMILIES_IN_A_GRAPH:
                yield batch
                batch = []
        if batch:
            yield batch


def judge(batch, traces=False, guard=lambda function, *args: function(*args)):
    """A verdict for each case, by name. `traces` lets Dynamo look into the ops' own Python."""
    try:
        return guard(_judge_together, batch, traces or batch[0].is_solitary)
    except Untraceable as failure:
        [culprit] = failure.args
        rest = batch[:culprit] + batch[culprit + 1 :]
        return judge([batch[culprit]], True, guard) | (judge(rest, traces, guard) if rest else {})
    except Exception as failure:
        if len(batch) == 1 and not (traces or batch[0].is_solitary):
            return judge(batch, True, guard)
        if len(batch) == 1:
            verdict = Verdict(guard(_blame, batch[0]), _gist(failure))
            return {case.name: verdict for case in batch[0].members}
    half = len(batch) // 2
    return judge(batch[:half], traces, guard) | judge(batch[half:], traces, guard)


class Untraceable(Exception):
    """Fake tensors fail in the family at this position."""


class Failed(Exception):
    """Stands for an exception in another process."""


def _gist(failure):
    if isinstance(failure, Failed):
        return str(failure)
    frames = traceback.extract_tb(failure.__traceback__)[:-3:-1]
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{type(failure).__name__}: {' '.join(str(failure).split())[:400]} [{places}]"


def _judge_together(batch, traces):
    verdicts, expected = {}, {}
    for case in (case for family in batch for case in family.members):
        try:
            expected[case] = in_eager_mode(case)
        except Exception as failure:
            verdicts[case.name] = Verdict("invalid", _gist(failure))
    valid = {at: [c for c in family.members if c in expected] for at, family in enumerate(batch)}
    valid = {at: members for at, members in valid.items() if members}
    compiled = _compile({at: members[0] for at, members in valid.items()}, traces)
    while any(case.name not in verdicts for members in valid.values() for case in members):
        cases = [
            next((c for c in each if c.name not in verdicts), each[0]) for each in valid.values()
        ]
        with warnings.catch_warnings(action="ignore"):
            outcomes = observe(compiled, cases)
        fallbacks = {each.op: each for record in history() for each in record.fallbacks}
        fixed = next((why for each in history() for why in each.fixed.values()), "")
        if whole := fallbacks.get("the whole graph"):
            raise RuntimeError(f"the compiler refused the graph: {whole.reason}")
        if any("internal error" in why for each in history() for why in each.fixed.values()):
            raise RuntimeError("symbolic sizes led to an internal error")
        for at, case, outcome in zip(valid, cases, outcomes, strict=True):
            if falls_back := not batch[at].ops.isdisjoint(fallbacks):
                valid[at] = [case, *(each for each in valid[at] if not each.has_edges)]
            if case.name not in verdicts:
                verdict = _compare(case, outcome, expected[case])
                verdicts[case.name] = verdict._replace(falls_back=falls_back, fixed=fixed)
    return verdicts


def _compile(cases, traces):
    torch.compiler.reset()
    clear_history()
    is_symbolic = any("symbolic" in case.mode for case in cases.values())
    options = {"backend": "ongrain", "dynamic": is_symbolic, "options": {"cache": False}}
    counts = [len(case.tensors) for case in cases.values()]
    functions = [case.function for case in cases.values()]
    begun = []

    def shares(tensors):
        given = iter(tensors)
        pairs = zip(cases.values(), counts, strict=True)
        return [case.arguments(islice(given, count)) for case, count in pairs]

    if traces:

        @torch.compile(**options)
        def each(calls):
            return [f(*args, **kwargs) for f, (args, kwargs) in zip(functions, calls, strict=True)]

        return lambda *tensors: each(shares(tensors))

    @torch.compiler.allow_in_graph  # Only AOTAutograd looks inside, which halves the time.
    def opaque(*tensors):
        results = []
        for at, function, (args, kwargs) in zip(cases, functions, shares(tensors), strict=True):
            begun.append(at)
            results.append(tuple(tree_leaves(function(*args, **kwargs))))
            begun.pop()
        return tuple(results)

    whole = torch.compile(lambda *tensors: opaque(*tensors), fullgraph=True, **options)

    def run(*tensors):
        try:
            return whole(*tensors)
        except Exception:
            if begun:
                raise Untraceable(begun[0]) from None
            raise

    return run


def _compare(case, ours, eager):
    difference = difference_in_form(ours, eager)
    if not difference and difference_in_values(ours, eager):
        difference = difference_in_values(ours, eager, in_float64(case))
    if not difference:
        return Verdict("right", other_strides=not has_same_strides(ours, eager))
    reason = excuse(case, ours, eager)
    return Verdict("excused" if reason else "wrong", reason or difference)


def _blame(family):
    """After an error. PyTorch's own back end shows whether tracing is at fault."""
    case = family.members[0]
    torch.compiler.reset()
    options = {"backend": "aot_eager", "dynamic": "symbolic" in case.mode}
    theirs = torch.compile(lambda args, kwargs: case.function(*args, **kwargs), **options)
    try:
        observe(lambda *tensors: [theirs(*case.arguments(tensors))], [case])
    except Exception:
        return "untraceable"
    return "error"
