"""What can be known of a workload without a GPU. No figure here is a kernel's time."""

import os
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import TypeVar

import numpy as np

from ongrain.compiler.program import Program
from ongrain.compiler.simulator import Counters, Memory, launch, parse_kernel
from ongrain.errors import Error
from ongrain.tools.commands.explain import SAMPLED_BLOCKS
from ongrain.tools.samples import sample_inputs
from ongrain.tools.tables import efficiencies, fill_verdict

from .cases import WITH_PRODUCTS, Case
from .figures import Figures
from .peers import OURS, Compiler, Launch, PeerError
from .workloads import MIB, WORKLOADS

T = TypeVar("T")

_MOST_INSTRUCTIONS = 120_000
"""For one thread. A peer's serial loop would otherwise take the simulator many minutes."""

METHOD = f"""\
The simulator counts {SAMPLED_BLOCKS} blocks of each launch, and scales that to the grid.
Efficiencies are those of the worst kernel. Dram bytes, global bytes and
instructions are for each byte of the arguments and results. "!" is over budget.
The first compile includes loading the compiler. The last column is modelled.
"""
HEADINGS = [
    "ker-\nnels",
    "temp\nMiB",
    "comp.\nsec.",
    *(f"{kind}\neff." for kind in ("load", "store", "dram")),
    "bank\nconfl.",
    "dram\nbytes",
    "global\nbytes",
    "instr.",
    "<GPU\nfull",
]


def row(case: Case) -> list[str]:
    start = time.perf_counter()
    program = case.compile("cuda")
    compile_seconds = time.perf_counter() - start
    kernels = program.simulate(*sample_inputs(program.inputs), blocks=SAMPLED_BLOCKS).kernels
    temp_bytes, essential = program.report.temp_bytes, essential_bytes(program)
    budget = WORKLOADS.get(case.name)
    return [
        f"{len(kernels)}{'!' * bool(budget and len(kernels) > budget.kernels)}",
        f"{temp_bytes / MIB:.3g}{'!' * bool(budget and temp_bytes > budget.temp_bytes)}",
        f"{compile_seconds:.2f}",
        *(f"{min(shares):.2f}" for shares in zip(*map(efficiencies, kernels), strict=True)),
        _brief(sum(each.bank_conflicts for each in kernels)),
        _brief(sum(each.dram_bytes for each in kernels) / essential),
        _brief(sum(each.global_bytes for each in kernels) / essential),
        _brief(sum(each.instructions for each in kernels) / essential),
        fill_verdict(*program.report.kernels),
    ]


def essential_bytes(program: Program) -> int:
    """Of the arguments and results, which any implementation must read or write once."""
    specs = (*program.inputs, *program.outputs)
    return sum(prod(spec.shape) * spec.dtype.itemsize for spec in specs)


def _brief(figure: float) -> str:
    for suffix in ("", "k", "M"):
        if figure < 999.5:
            return f"{figure:.3g}{suffix}"
        figure /= 1000
    return f"{figure:.3g}G"


def count(case: Case, peers: Sequence[Compiler]) -> dict[str, Figures]:
    """Each compiler's PTX runs on the same number of blocks, and on arguments of zeros."""
    try:
        program, seconds = _cpu_seconds(partial(case.compile, "cuda"))
    except Error as failure:
        return {OURS: {"failure": str(failure)}}
    ours: Figures = {"launches": len(program.kernels), "temp_bytes": program.report.temp_bytes}
    # Peers tune their products on a GPU or call libraries, so counting those would be unfair.
    if case.group not in WITH_PRODUCTS:
        zeros = [np.zeros(spec.shape, spec.dtype) for spec in program.inputs]
        ours |= _summed(program.simulate(*zeros, blocks=SAMPLED_BLOCKS).kernels, program)
    found = {OURS: ours | {"compile_seconds": seconds}}
    return found | {peer.name: _count_peer(peer, case, program) for peer in peers}


def _count_peer(peer: Compiler, case: Case, program: Program) -> Figures:
    try:
        compiled, seconds = _cpu_seconds(
            lambda: peer.compile(case, program.inputs, program.outputs)
        )
    except PeerError as failure:
        return {"failure": str(failure)}
    figures: Figures = {"launches": len(compiled.launches), "temp_bytes": compiled.temp_bytes}
    kernels = [each for each in compiled.launches if each]
    if case.group not in WITH_PRODUCTS:
        try:
            reach = essential_bytes(program) + compiled.temp_bytes + 4096
            figures |= _summed([_simulate(each, reach) for each in kernels], program)
            figures["uncounted_launches"] = len(compiled.launches) - len(kernels)
        except Error as failure:
            figures["not_counted"] = re.sub(r"^kernel .*?\): |; is the loop .*", "", str(failure))
    return figures | {"compile_seconds": seconds}


def _simulate(kernel: Launch, reach: int) -> Counters:
    """Each pointer gets memory of its own, enough for any of the program's buffers.

    Peers let several lanes store one value in one place, which the simulator calls a race.
    """
    parsed, memory = parse_kernel(kernel.ptx, kernel.kernel), Memory()
    pointers = [memory.allocate(reach) for size in parsed.parameter_sizes if size == 8]
    where = kernel.grid, kernel.block, [*pointers, *kernel.constants], memory, kernel.shared_bytes
    return launch(
        parsed, *where, SAMPLED_BLOCKS, most_instructions=_MOST_INSTRUCTIONS, checks_shared=False
    )


def _summed(kernels: Sequence[Counters], program: Program) -> Figures:
    def for_each_byte(counter: str) -> float:
        return round(sum(getattr(each, counter) for each in kernels) / essential_bytes(program), 3)

    return {
        **{name: for_each_byte(name) for name in ("dram_bytes", "global_bytes", "instructions")},
        "bank_conflicts": sum(each.bank_conflicts for each in kernels),
        "efficiency": round(min((min(efficiencies(each)) for each in kernels), default=1), 3),
    }


def _cpu_seconds(work: Callable[[], T]) -> tuple[T, float]:
    """Of all threads and child processes, which other load on the machine changes little."""
    before = sum(os.times()[:4])
    return work(), round(sum(os.times()[:4]) - before, 2)
