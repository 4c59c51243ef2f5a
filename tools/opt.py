"""ongrain-opt: reads a module, runs passes on it and prints it, as mlir-opt does."""

import io
import re
import sys
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..compiler.assemble.generating import emit_code
from ..compiler.frontends import Source
from ..compiler.storage.files import atomic_output
from ..dialects.context import mlir_context
from ..dialects.support.entry import PRECISION, TARGET, TEMP_BYTES, set_target, target_of
from ..dialects.support.mlir import ir
from ..dialects.support.tuples import packed, unpack
from ..dialects.targets import DEFAULT_TARGET, find_target
from ..errors import CompileError
from ..passes.support.base import Pass
from .command import check_output, exit_status, tidy_termination
from .opt_diagnostics import Diagnostic, from_failure, from_mlir, mismatches
from .opt_flags import parse_flags
from .pass_options import describe_options
from .pass_pipeline import (
    PIPELINES,
    Step,
    format_pipeline,
    schedule,
    upstream_defaults,
    upstream_passes,
)
from .pass_plugins import blaming, with_plugins
from .round_trip import verify_round_trip


def main(arguments: Sequence[str] | None = None) -> int:
    given = sys.argv[1:] if arguments is None else arguments
    return exit_status("ongrain-opt", lambda: _command(parse_flags(given)))


def _command(flags: Namespace) -> bool:
    with blaming(flags.load_pass_plugin):
        passes = with_plugins(flags.load_pass_plugin, flags.names)
        if flags.list_passes or flags.show_dialects:
            print(_pass_list(passes) if flags.list_passes else _dialect_list())
            return True
        return _optimize(flags, passes)


def _optimize(flags: Namespace, passes: Mapping[str, type[Pass]]) -> bool:
    with mlir_context():  # Refuses a wrong flag before waiting for stdin.
        target = find_target(flags.target) if flags.target else DEFAULT_TARGET
        schedule(flags.passes, target, passes, flags.names)

    if flags.output != "-":  # IR may replace the IR that it came from, but code may not.
        kept = [*flags.load_pass_plugin, *([flags.input] if flags.emit_code else [])]
        check_output(Path(flags.output), map(Path, kept))
    if flags.input == "-":
        source = Source("<stdin>", sys.stdin.buffer.read(), is_foreign=True)
    else:
        source = Source.read(Path(flags.input))
    driver = Driver(flags, passes, source.name)
    results = [driver.process(chunk) for chunk in _chunks(source, flags.split_input_file)]
    separator = f"{flags.split_input_file}\n".encode()
    output = separator.join(printed for printed, _ in results)
    succeeded = all(passed for _, passed in results)
    if flags.output == "-":
        sys.stdout.buffer.write(output)
    elif succeeded:
        with tidy_termination(), atomic_output(Path(flags.output)) as file:
            file.write(output)
    if flags.mlir_timing:
        print(_timing_report(driver.seconds), file=sys.stderr)
    return succeeded


def _chunks(source: Source, marker: str | None) -> Iterator[Source]:
    """The parts between markers, each after enough blank lines to keep its line numbers."""
    if not marker or marker not in source.text:
        yield source
        return
    line = 0
    for chunk in re.split(re.escape(marker) + "(?!-)", source.text):
        yield replace(source, data=("\n" * line + chunk).encode())
        line += chunk.count("\n")


class Driver:
    """Takes modules through the passes, with the dumps and timers that the flags ask for."""

    def __init__(self, flags: Namespace, passes: Mapping[str, type[Pass]], file: str) -> None:
        self.flags = flags
        self.passes = passes
        self.file = file
        self.seconds: dict[str, float] = defaultdict(float)
        self._steps_begun = 0

    def process(self, source: Source) -> tuple[bytes, bool]:
        """The output for one module, and whether all went as it should."""
        output, diagnostics, lines = b"", list[Diagnostic](), source.text.split("\n")

        def collect(diagnostic: ir.Diagnostic) -> bool:
            diagnostics.extend(from_mlir(diagnostic))
            return True

        with mlir_context() as context, context.attach_diagnostic_handler(collect):
            context.allow_unregistered_dialects = self.flags.allow_unregistered_dialect
            try:
                output = self._transform(source)
            except (CompileError, ir.MLIRError) as failure:
                diagnostics += from_failure(failure)

        if mode := self.flags.verify_diagnostics:
            diagnostics = mismatches(diagnostics, self.file, lines, mode == "only-expected")
        for diagnostic in diagnostics:
            print(diagnostic.render(self.file, lines), file=sys.stderr)
        return output, not any(each.severity == "error" for each in diagnostics)

    def _transform(self, source: Source) -> bytes:
        with self._timed("Parser"):
            module = source.parse()
            unpack(module)
        if self.flags.target:
            set_target(module, find_target(self.flags.target))
        elif TARGET not in module.operation.attributes:
            set_target(module, DEFAULT_TARGET)
        if self.flags.precision:
            module.operation.attributes[PRECISION] = ir.StringAttr.get(self.flags.precision)
        self._check_round_trip(module, "the input")
        steps = schedule(self.flags.passes, target_of(module), self.passes, self.flags.names)
        if self.flags.dump_pass_pipeline:
            print(format_pipeline(steps), file=sys.stderr)
        for step in steps:
            self._run(step, module)
        with self._timed("Output"):
            if self.flags.emit_code:
                if not any(TEMP_BYTES in op.attributes for op in module.body):
                    raise CompileError(
                        f"{self.file} has no kernels yet", hint="add --ongrain-pipeline"
                    )
                return "".join(text for text, _ in emit_code(module).values()).encode()
            if not self.flags.emit_bytecode:
                return f"{self._text(module)}\n".encode()
            with packed(module):
                module.operation.write_bytecode(buffer := io.BytesIO())
            return buffer.getvalue()

    def _run(self, step: Step, module: ir.Module) -> None:
        flags, name = self.flags, step.call.name
        self._steps_begun += 1
        if flags.mlir_print_ir_before_all or name in flags.mlir_print_ir_before:
            self._dump(f"Before {step.title}", name, ".before", self._text(module))
        before = self._text(module) if flags.mlir_print_ir_after_change else None
        try:
            with self._timed(step.title):
                step.run(module)
            if flags.verify_each:
                with self._timed("Verifier"), packed(module):
                    module.operation.verify()
            self._check_round_trip(module, f"the IR after {name}")
        except (CompileError, ir.MLIRError):
            if flags.mlir_print_ir_after_failure:
                self._dump(f"After {step.title} Failed", name, ".failed", self._text(module))
            raise
        wanted = flags.mlir_print_ir_after_all or name in flags.mlir_print_ir_after
        if wanted and (after := self._text(module)) != before:
            self._dump(f"After {step.title}", name, "", after)

    def _check_round_trip(self, module: ir.Module, what: str) -> None:
        if self.flags.verify_roundtrip:
            with self._timed("Round trip"):
                verify_round_trip(module, what)

    def _dump(self, title: str, name: str, mark: str, text: str) -> None:
        dump = f"// -----// IR Dump {title} ({name}) //----- //\n{text}"
        if (folder := self.flags.mlir_print_ir_tree_dir) is None:
            print(dump, file=sys.stderr)
            return
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{self._steps_begun:03}_{name}{mark}.mlir"
        check_output(path, [Path(self.flags.input)])
        with tidy_termination(), atomic_output(path) as file:
            file.write(f"{dump}\n".encode())

    def _text(self, module: ir.Module) -> str:
        flags = self.flags
        with packed(module):
            text = module.operation.get_asm(
                large_elements_limit=flags.mlir_elide_elementsattrs_if_larger,
                large_resource_limit=flags.mlir_elide_resource_strings_if_larger,
                enable_debug_info=flags.mlir_print_debuginfo,
                print_generic_op_form=flags.mlir_print_op_generic,
                use_local_scope=flags.mlir_print_local_scope,
            )
        if not flags.mlir_print_debuginfo:
            return str(text)
        # What MLIR parses from memory is in the file "-", which would mislead the next reader.
        return re.sub(r'"-"(?=:\d+:\d)', lambda _: str(ir.StringAttr.get(self.file)), text)

    @contextmanager
    def _timed(self, title: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[title] += time.perf_counter() - start


def _timing_report(seconds: dict[str, float]) -> str:
    total, rule = sum(seconds.values()), f"==={'-' * 73}==="
    rows = [
        f"  {spent:8.4f} ({spent / total if total else 0:6.1%})  {title}"
        for title, spent in [*seconds.items(), ("Total", total)]
    ]
    heading = [rule, "... Execution time report ...".center(len(rule)).rstrip(), rule]
    summary = [
        f"  Total Execution Time: {total:.4f} seconds",
        "",
        "  ----Wall Time----  ----Name----",
    ]
    return "\n".join(heading + summary + rows)


def _pass_list(passes: Mapping[str, type[Pass]]) -> str:
    lines = ["Passes:"]
    for name, kind in passes.items():
        summary = (kind.__doc__ or "").partition("\n")[0]
        lines.append(f"  --{name:21} {summary}")
        lines += [f"      {option}" for option in describe_options(kind)]
    lines.append("Pipelines:")
    lines += [f"  --{name:22}{summary}" for name, (summary, _) in PIPELINES.items()]
    lines.append("MLIR's, StableHLO's and torch-mlir's, with their options' defaults:")
    with mlir_context():
        lines += [f"  --{name:21} {upstream_defaults(name)}".rstrip() for name in upstream_passes()]
    return "\n".join(lines)


def _dialect_list() -> str:
    # The bindings list the dialects only in the note on an op of an unknown one.
    note = ""
    with mlir_context():
        try:
            ir.Module.parse("unknown.op")
        except ir.MLIRError as failure:
            note = from_failure(failure)[-1].message
    names = note.partition(": ")[2].replace(" (*)", "").partition(" (")[0]
    return f"Available Dialects: {names.replace(' ', '')}"


if __name__ == "__main__":
    sys.exit(main())
