"""Compiles the examples for a GPU in several ways, simulates them, and checks them against NumPy.

python examples/demo.py [NAME ...]
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ongrain
from ongrain.tools.tables import format_bytes, grain_verdict, print_table


@dataclass(frozen=True)
class Example:
    title: str
    fusions: tuple[str, ...]
    reference: Callable[..., np.ndarray]


EXAMPLES = {
    "mixed_layout_add": Example(
        "a + b, in the layouts {3,2,1,0} and {1,0,2,3}",
        ("tiled", "block", "blind"),
        lambda a, b: a + b,
    ),
    "inner_concat": Example(
        "three adds, joined along the inner dimension",
        ("tiled", "off"),
        lambda a, b, c: np.concatenate([a + a, b + b, c + c], axis=1),
    ),
    "outer_concat": Example(
        "two adds, joined along the outer dimension, and an add",
        ("tiled", "off"),
        lambda a, b, c, d, e: e + np.concatenate([a + b, c + d], axis=0),
    ),
}
HEADINGS = ["<fusion", "launches", "temporary", "copies", "load\neff.", "dram\neff."]
HEADINGS += ["dram\nbytes", "<on\ngrain", "<result"]
GUARANTEED_BYTES = 1 << 20
LEGEND = """\
Counted by running each kernel's PTX in the simulator; nothing is timed. An
efficiency is the useful share of the bytes fetched, in the worst kernel.
"-" marks kernels under 1 MiB, which are too small to have a grain."""


def show(name: str) -> bool:
    """Prints a row for each way to fuse. Returns whether every result is right."""
    example, rows = EXAMPLES[name], []
    print(f"{name}.mlir: {example.title}\n")
    for fusion in example.fusions:
        source = Path(__file__).with_name(f"{name}.mlir")
        program = ongrain.compile(source, target="cuda", fusion=fusion)
        random = np.random.default_rng(0)
        arrays = [random.integers(1 << 20, size=x.shape).astype(x.dtype) for x in program.inputs]
        simulation = program.simulate(*arrays)
        report, kernels = program.report, simulation.kernels
        is_large = any(kernel.bytes >= GUARANTEED_BYTES for kernel in report.kernels)
        is_right = np.array_equal(simulation.outputs[0], example.reference(*arrays))
        rows.append(
            [
                fusion,
                str(len(kernels)),
                format_bytes(report.temp_bytes),
                str(len(report.copies)),
                f"{min(kernel.load_efficiency for kernel in kernels):.2f}",
                f"{min(kernel.dram_efficiency for kernel in kernels):.2f}",
                format_bytes(sum(kernel.dram_bytes for kernel in kernels)),
                grain_verdict(*kernels) if is_large else "-",
                "right" if is_right else "WRONG",
            ]
        )
    print_table(HEADINGS, rows)
    return all(row[-1] == "right" for row in rows)


def main(names: list[str]) -> int | str:
    if unknown := [name for name in names if name not in EXAMPLES]:
        return f"demo: {unknown[0]!r} is none of {', '.join(EXAMPLES)}"
    verdicts = [show(name) for name in names or EXAMPLES]
    print(LEGEND)
    return 0 if all(verdicts) else "demo: a result differs from NumPy's"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
