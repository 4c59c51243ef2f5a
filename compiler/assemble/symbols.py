"""The symbols that an executable needs, and the kernels that take them."""

from collections.abc import Sequence
from dataclasses import replace

from ...dialects.algebra.size import symbols_in
from ...dialects.algebra.symbols import Symbols
from ...dialects.support.attributes import from_attribute
from ...dialects.support.mlir import ir
from ...errors import StaticSizeError
from ..executable import Buffer, Executable
from ..measures import solve
from ..sizing import symbolic_sizes


def with_symbols(
    executable: Executable, launches: Sequence[ir.OpView], symbols: Symbols
) -> Executable:
    """Refuses one that a call could not tell from its arguments."""
    if not symbols.free:
        return executable
    taken = [
        from_attribute(op.attributes["symbols"]) if "symbols" in op.attributes else ()
        for op in launches
    ]
    found = {each.symbol for bind in executable.binds for each in bind.sizes}
    dropped = symbols.found.keys() - found  # With a body that was dead, or only a draft.
    kept = (x for x in symbols.constraints if dropped.isdisjoint(map(str, symbols_in([x.size]))))
    executable = replace(executable, constraints=tuple(kept))
    used = symbols_in(
        [*symbolic_sizes(executable), *(symbols.values[x] for names in taken for x in names)]
    )
    if unknown := sorted({x.name for x in used - solve(executable.inputs).keys()} - found):
        error = StaticSizeError(
            f"a call could not tell {' and '.join(unknown)} from the shapes of its arguments",
            hint="give each size an axis of its own in an argument, or fix it with example_inputs",
        )
        error.symbols = unknown
        raise error
    listed = tuple(symbol for symbol in symbols.free if symbol in used)
    buffers = {symbol.name: Buffer("symbol", number, 0) for number, symbol in enumerate(listed)}
    kernels = (
        replace(kernel, buffers=(*kernel.buffers, *(buffers[name] for name in names)))
        for kernel, names in zip(executable.kernels, taken, strict=True)
    )
    return replace(executable, kernels=tuple(kernels), symbols=listed)
