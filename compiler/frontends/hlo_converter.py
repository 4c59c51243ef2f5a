"""A program that reads HLO text and prints it as MLIR, by XLA's own parser and converter.

It runs in a process of its own, since XLA aborts on some wrong modules. It imports only jaxlib,
which loads in a fraction of the time that jax takes.
"""

import re
import sys

CONVERTED, REFUSED = b"\n// converted", b"\n// refused"
"""What the output ends with. A caller that ignores SIGCHLD cannot read an exit status."""

_METADATA = re.compile(r',\s*metadata=\{(?:"(?:[^"\\]|\\.)*"|\{[^{}]*\}|[^"{}])*\}')
_OPCODE_AND_OPERANDS = re.compile(
    r'"(?:[^"\\\n]|\\.)*"|//[^\n]*'
    r"|(?<=[\]})])\s+(?!parameter)([a-z][\w-]*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))"
)


def with_lines(text: str, file: str) -> str:
    """Replaces each instruction's metadata with its own line, which MLIR keeps as its location."""
    text = _METADATA.sub(lambda found: "\n" * found[0].count("\n"), text)
    line, position = 1, 0

    def marked(found: re.Match[str]) -> str:
        nonlocal line, position
        if not found[1]:
            return found[0]
        line, position = line + text.count("\n", position, found.start()), found.start()
        return f'{found[0]}, metadata={{op_name="hlo" source_file="{file}" source_line={line}}}'

    return _OPCODE_AND_OPERANDS.sub(marked, text)


def main() -> bytes:
    from jaxlib import _hlo, _jax
    from jaxlib.mlir import ir
    from jaxlib.mlir._mlir_libs import _jax_mlir_ext
    from jaxlib.mlir.dialects import chlo, mhlo, stablehlo

    text = sys.stdin.buffer.read().decode()
    if not re.search(r"^\s*HloModule\s", text, re.MULTILINE):
        text = f"HloModule pasted {text}"
    try:
        try:
            parsed = _hlo.hlo_module_from_text(with_lines(text, sys.argv[1]))
        except RuntimeError:
            parsed = _hlo.hlo_module_from_text(text)  # Its error has the true column.
        code = _jax.mlir.hlo_to_stablehlo(parsed.as_serialized_hlo_module_proto())
    except RuntimeError as failure:
        sys.stdout.buffer.write(str(failure).encode())
        return REFUSED
    _jax_mlir_ext.register_dialects(registry := ir.DialectRegistry())
    context = ir.Context()
    context.append_dialect_registry(registry)
    for register in mhlo.register_mhlo_dialect, stablehlo.register_dialect, chlo.register_dialect:
        register(context)
    try:
        module = ir.Module.parse(code, context).operation
    except ir.MLIRError as failure:
        first = failure.error_diagnostics[0]
        place = "".join(re.findall(r":(\d+:\d+)", str(first.location))[-1:])
        sys.stdout.buffer.write(f"{place}: error: {first.message}".encode())
        return REFUSED
    module.print(
        file=sys.stdout.buffer, binary=True, enable_debug_info=True, print_generic_op_form=True
    )
    return CONVERTED


if __name__ == "__main__":
    sys.stdout.buffer.write(main())
