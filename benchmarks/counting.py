"""What can be known of a workload without a GPU. No figure here is a kernel's time."""

import time
from math import prod

from ongrain.compiler.program import Program
from ongrain.tools.arrays import sample_inputs
from ongrain.tools.commands.explain import SAMPLED_BLOCKS
from ongrain.tools.tables import efficiencies, fill_verdict

from .cases import Case
from .workloads import MIB, WORKLOADS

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
