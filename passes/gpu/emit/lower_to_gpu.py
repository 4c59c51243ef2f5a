"""Lowers tile kernels to the gpu dialect. A kernel's stages share its grid, one after another."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import delinearize
from ....dialects.algebra.size import Size, ceil_div, is_at_least, is_symbolic, limits
from ....dialects.algebra.swizzle import FixedSwizzle
from ....dialects.support.attributes import to_attribute
from ....dialects.support.diagnostics import error_at
from ....dialects.support.mlir import ir
from ....dialects.support.ops import add_block, body_of, create, types_of
from ....dialects.targets import FEWEST_RESIDENT, SM_REGISTERS, VECTOR_BYTES, WARPGROUP_SIZE, Target
from ....dialects.tile import has_producer, uses_warpgroups
from ...emit.builder import Builder
from ...emit.kernels import Lowering
from ...kernel_ir.terms import simplest_guards
from .block import SHARED_SYMBOL
from .parameters import Parameters, tensor_maps
from .persistent import PersistentBlock, persistent_grid, resident_blocks
from .pressure import keep_loops_rolled, thread_registers
from .products.inline_ptx import follow_earlier_launch
from .products.main_loop import ProductStageEmitter
from .thread_builder import ThreadBuilder

_MOST_BLOCKS = (1 << 31) - 1


@dataclass(frozen=True)
class LowerToGpu(Lowering):
    """Lowers each tile kernel to a gpu.module with the code of one thread."""

    name = "lower-to-gpu"

    def emit(self, kernel: ir.OpView, name: str, target: Target) -> dict[str, Any]:
        symbols = _emit_module(kernel, name, target)
        launch: dict[str, Any] = {"symbols": symbols} if symbols else {}
        if has_producer(kernel):
            launch |= {"blocks": persistent_grid(kernel, target), "threads": _threads(kernel)}
        return launch


def _threads(kernel: ir.OpView) -> int:
    return int(kernel.threads.value) + WARPGROUP_SIZE * has_producer(kernel)


def _emit_module(kernel: ir.OpView, name: str, target: Target) -> list[str]:
    """Returns the names of the symbols that it takes."""
    stages = list(body_of(kernel))
    if is_at_least(sum(stage.blocks for stage in stages), _MOST_BLOCKS + 1):
        raise error_at(kernel, "this needs more blocks than a GPU has", "use smaller tensors")
    # As text, since the module may be compiled apart from the list of symbols.
    maps = [(n, view.with_sizes(_as_text)) for n, view in tensor_maps(kernel)]
    listed: dict[str, Any] = {"tensor_maps": maps} if maps else {}
    if has_producer(kernel):
        listed["resident_blocks"] = resident_blocks(kernel, target)
    with ir.InsertionPoint(add_block(create("gpu.module", regions=1, sym_name=name, **listed))):
        if kernel.shared_bytes.value:
            _declare_shared_memory(
                FixedSwizzle.ALIGNMENT if uses_warpgroups(kernel) else VECTOR_BYTES
            )
        function, builder = _declare_function(name, kernel, target), ThreadBuilder()
        with ir.InsertionPoint(body := add_block(function)):
            parameters = Parameters(builder, kernel, body)
            builder.symbol = parameters.symbol
            ids = _hardware_id(builder, "gpu.block_id"), _hardware_id(builder, "gpu.thread_id")
            if target.overlaps_launches:
                follow_earlier_launch(builder)
            if has_producer(kernel):
                grid = _hardware_id(builder, "gpu.grid_dim")
                PersistentBlock(builder, kernel, parameters, [*ids, grid]).emit()
            else:
                _dispatch(builder, stages, *ids, kernel.threads.value, parameters)
            create("gpu.return")
        if not uses_warpgroups(kernel):
            keep_loops_rolled(function)
        type = ir.FunctionType.get(types_of(body.arguments), [])
        function.attributes["function_type"] = ir.TypeAttr.get(type)
        function.attributes["arg_attrs"] = to_attribute(parameters.promises(target))
    return list(parameters.symbols)


def _as_text(size: Size) -> int | str:
    return str(size) if is_symbolic(size) else size


def _declare_shared_memory(alignment: int) -> None:
    create(
        "llvm.mlir.global",
        regions=1,
        sym_name=SHARED_SYMBOL,
        global_type=ir.TypeAttr.get(ir.Type.parse("!llvm.array<0 x i8>")),
        linkage=ir.Attribute.parse("#llvm.linkage<external>"),
        addr_space=ir.Attribute.parse("3 : i32"),
        alignment=alignment,
    )


def _declare_function(name: str, kernel: ir.OpView, target: Target) -> ir.OpView:
    """Without its type, which only its body shows."""
    threads = kernel.threads.value
    function = create(
        "gpu.func",
        regions=1,
        sym_name=name,
        known_block_size=ir.DenseI32ArrayAttr.get([_threads(kernel), 1, 1]),
        kernel=ir.UnitAttr.get(),
    )
    # Left to guess, ptxas spills a few registers to squeeze in one more block.
    resident = min(FEWEST_RESIDENT, SM_REGISTERS // (threads * thread_registers(kernel, target)))
    function.attributes["nvvm.minctasm"] = ir.Attribute.parse(f"{resident} : i32")
    return function


def _hardware_id(builder: Builder, name: str, axis: str = "x") -> ir.Value:
    dimension = ir.Attribute.parse(f"#gpu<dim {axis}>")
    index = builder.op(name, (), ir.IndexType.get(), dimension=dimension)
    return builder.op("arith.index_castui", [index], builder.i32)


def _dispatch(
    builder: ThreadBuilder,
    stages: Sequence[ir.OpView],
    block: ir.Value,
    thread: ir.Value,
    threads: int,
    parameters: Parameters,
) -> list[ir.Value]:
    """Finds a block's stage by binary search. `block` counts from the first of these stages."""
    builder.start_here()
    if len(stages) > 1:
        first, second = stages[: len(stages) // 2], stages[len(stages) // 2 :]
        beyond = builder.arith("subi", block, sum(stage.blocks for stage in first))
        return builder.branch(
            builder.compare("sge", beyond, 0),
            lambda: _dispatch(builder, second, beyond, thread, threads, parameters),
            lambda: _dispatch(builder, first, block, thread, threads, parameters),
        )
    emitter = ProductStageEmitter(builder, stages[0], threads, parameters)
    builder.variables[emitter.indexing.thread] = thread
    return _emit_tiles(builder, emitter, block)


def _emit_tiles(
    builder: ThreadBuilder, emitter: ProductStageEmitter, block: ir.Value
) -> list[ir.Value]:
    """A block's only tile, or each of its neighbouring ones in turn."""
    turns = {x: emitter.stage.turn_counts[x.position] for x in emitter.block_counters}
    counts = [ceil_div(counter.extent, each) for counter, each in turns.items()]
    number = Dim(-1, min(limits(prod(counts))[1], _MOST_BLOCKS))
    turn = Dim(-3 - len(emitter.space), prod(turns.values()))
    builder.variables[number] = block
    firsts = delinearize(Index.of(number), counts)
    if turn.extent == 1:
        builder.variables |= zip(turns, map(builder.index, firsts), strict=True)
        return emitter.emit()
    steps = delinearize(Index.of(turn), list(turns.values()))
    tile = {x: first * turns[x] + step for x, first, step in zip(turns, firsts, steps, strict=True)}

    thread, zero = emitter.indexing.thread, _hardware_id(builder, "gpu.block_id", "y")

    def emit_tile() -> list[ir.Value]:
        # If the thread's number were known not to change, all its addresses would be kept.
        nothing = builder.arith("muli", builder.variables[turn], zero)
        same = builder.arith("addi", builder.variables[thread], nothing)
        builder.variables[thread] = builder.arith("andi", same, thread.extent - 1)
        builder.variables |= {counter: builder.index(index) for counter, index in tile.items()}
        emitter.emit()
        emitter.block.release()
        return []

    exists = simplest_guards(counter.extent - 1 - index for counter, index in tile.items())
    return builder.loops([turn], [], lambda _: builder.guarded(exists, emit_tile))
