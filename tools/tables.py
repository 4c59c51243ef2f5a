"""Reports and counters as tables that fit 80 columns, on a terminal or in a pipe."""

from collections.abc import Mapping, Sequence
from math import prod
from textwrap import fill

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..compiler.executable import Kernel
from ..compiler.report.figures import count_ops
from ..compiler.report.figures import efficiencies as efficiencies
from ..compiler.report.figures import format_bytes as format_bytes
from ..compiler.report.findings import Findings, KernelReport
from ..compiler.report.roofline import Profile
from ..compiler.simulator import Counters
from ..dialects.algebra.size import LARGEST

Cell = str | Text

_WORDS = {True: "yes", False: "no"}
_FILLING_BYTES = 4 << 20
_NEAR = "near: 0.7 or more, which is on grain if rows do not start on 64-byte boundaries."


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Cell]], gap: int = 2) -> None:
    """A heading that starts with "<" makes a column of words; the others hold figures."""
    columns = [_column(*cells) for cells in zip(headings, *rows, strict=True)]
    padding = (0, gap - 1, 0, 0)  # The box puts one more space between columns.
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=padding)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    narrowest = sum((column.min_width or 0) + gap for column in columns) - gap
    console.width = max(console.width, narrowest)
    with console.capture() as capture:
        console.print(table, crop=False)
    print(*(line.rstrip() for line in capture.get().splitlines()), sep="\n", end="\n\n")


def _column(heading: Cell, *cells: Cell) -> Column:
    """A table grows past the screen before it breaks a word or cuts a figure."""
    title = str(heading).removeprefix("<")
    text = "\n".join([title, *map(str, cells)])
    if title == heading:
        widest = max(map(len, text.splitlines()))
        return Column(title, justify="right", no_wrap=True, min_width=widest)
    return Column(title, min_width=max(map(len, text.split())))


def format_shape(shape: Sequence[object]) -> str:
    sizes = ["?" if size is None else str(size) for size in shape]
    is_plain = all(size.isdigit() or size == "?" for size in sizes)
    return ("x" if is_plain else ", ").join(sizes) or "scalar"


def print_sizes(report: Findings) -> None:
    """The symbols, and the shapes and the memory that depend on them."""
    rows = [
        [x.name, str(x.min), str(x.max) if x.max < LARGEST else "", str(x.hint)]
        for x in report.sizes
    ]
    print_table(["<size", "min", "max", "hint"], rows)
    shapes = [
        [tensor.name, format_shape(tensor.shape_expressions)]
        for tensor in report.tensors
        if tensor.shape_expressions and tensor.role != "temporary"
    ]
    shapes += [["temporary bytes", report.temp_expression]] * bool(report.temp_expression)
    print_table(["<of", "<the size"], shapes)
    for constraint in report.constraints:
        print(f"needs {constraint}")
    print("All figures below are at the hints.\n")


def print_costliest(profile: Profile) -> None:
    rows = [
        [
            row.share,
            row.microseconds,
            row.roofline.replace(" of ", " of\n"),
            "\n".join(filter(None, [row.title, row.layers, row.shapes, f"({row.reason})"])),
        ]
        for row in profile.costliest()
    ]
    time = profile.time_heading.replace(" ", "\n", 1)
    print_table(["share", time, "roofline", "<kernel, layers, shapes, and why it ends here"], rows)
    print(fill(profile.roofline.source, 80), end="\n\n")


def print_kernels(report: Findings) -> None:
    rows = []
    for number, kernel in enumerate(report.kernels):
        ops = ", ".join(count_ops(kernel.ops)) + f"\nin {kernel.layer}" * bool(kernel.layer)
        reason = "\n".join([kernel.reason, *(f"scatters: {each}" for each in kernel.exceptions)])
        rows.append([str(number), format_bytes(kernel.bytes), f"{kernel.name}\n{ops}", reason])
    print_table(["#", "bytes", "<kernel and ops", "<why it ends here"], rows)


def print_counters(kernels: Sequence[Kernel], counters: Mapping[int, Counters]) -> None:
    """`counters` go by position in `kernels`."""
    headings = ["#", "blocks", "threads", "shared", "load\neff.", "store\neff.", "dram\neff."]
    headings += ["dram\nbytes", "bank\nconfl.", "bytes\na lane", "<on\ngrain"]
    verdicts = {number: grain_verdict(each) for number, each in counters.items()}
    rows: list[list[Cell]] = [
        [
            str(number),
            str(prod(kernels[number].grid)),
            str(prod(kernels[number].block)),
            format_bytes(kernels[number].shared_bytes),
            *(f"{share:.2f}" for share in efficiencies(counted)),
            format_bytes(counted.dram_bytes),
            str(counted.bank_conflicts),
            f"{counted.bytes_per_lane:.3g}",
            verdicts[number],
        ]
        for number, counted in sorted(counters.items())
    ]
    print_table(headings, rows)
    if any(verdict.plain == "near" for verdict in verdicts.values()):
        print(_NEAR, end="\n\n")


def grain_verdict(*kernels: Counters) -> Text:
    """Of the worst kernel."""
    for threshold, word, colour in (0.8, "yes", "green"), (0.7, "near", "yellow"):
        if all(counters.on_grain(threshold) for counters in kernels):
            return Text(word, colour)
    return Text("no", "red")


def print_predictions(report: Findings) -> None:
    headings = ["#", "worst\neff.", "dram\nbytes", "over\nleast", "<on\ngrain", "resident\nblocks"]
    headings += ["in flight\non an SM", "last\nwave", "<fills\nthe GPU"]
    rows = []
    for number, kernel in enumerate(report.kernels):
        counters, occupancy = kernel.predicted, kernel.modelled
        assert occupancy is not None
        predicted = ["?"] * 4
        if counters:
            worst = f"{min(efficiencies(counters)):.2f}"
            distance = "?" if kernel.distance is None else f"{kernel.distance:.2f}"
            predicted = [
                worst,
                format_bytes(counters.dram_bytes),
                distance,
                _WORDS[counters.on_grain],
            ]
        modelled = [str(occupancy.resident_blocks), format_bytes(occupancy.bytes_in_flight)]
        modelled += [f"{occupancy.last_wave_fill:.0%}", fill_verdict(kernel)]
        rows.append([str(number), *predicted, *modelled])
    print_table(headings, rows)


def fill_verdict(*kernels: KernelReport) -> str:
    """Of the worst kernel. Small ones cannot be expected to fill a GPU."""
    large = [k.modelled for k in kernels if k.modelled and k.bytes >= _FILLING_BYTES]
    return _WORDS[all(occupancy.fills_gpu for occupancy in large)] if large else "-"


def print_copies(report: Findings) -> None:
    rows = [[each.kernel, format_bytes(each.bytes), each.cause] for each in report.copies]
    print_table(["<copy", "bytes", "<cause"], rows)


def print_totals(report: Findings) -> None:
    print(
        f"launches: {len(report.kernels)}, temporary memory: {format_bytes(report.temp_bytes)}, "
        f"copies: {len(report.copies)}, concats: {len(report.concats)}"
    )
    moved = format_bytes(sum(kernel.least_bytes for kernel in report.kernels))
    print(f"bytes: the graph needs {format_bytes(report.least_bytes)}, and its kernels {moved}")
