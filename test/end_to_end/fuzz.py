"""Compiles and runs random graphs, and prints a line for each that fails."""

import argparse
import multiprocessing
import sys
import traceback
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ongrain

if not __package__:  # Run as a script.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    __package__ = "end_to_end"

from .generator import MIB, random_graph

SAMPLED_BLOCKS = 127
PATIENCE_SECONDS = 60


class Failure(NamedTuple):
    kind: str
    """What a smaller graph must share to count as failing in the same way."""
    detail: str


def check_values(graph, target):
    program = ongrain.compile(graph.text(), target=target, **graph.options())
    arrays = graph.arrays()
    outputs = program(*arrays) if target == "cpu" else program.simulate(*arrays).outputs
    mismatch = graph.mismatch(outputs if isinstance(outputs, tuple) else [outputs], arrays)
    return mismatch and Failure("wrong", mismatch)


def check_grain(graph, target):
    """The simulator must find each large kernel on grain, and the compiler must predict it."""
    program = ongrain.compile(graph.text(), target=target, **graph.options())
    counted = program.simulate(*graph.arrays(), blocks=SAMPLED_BLOCKS).kernels
    misses = [
        _grain(counters, threshold)
        for kernel, entry, counters in zip(
            program.kernels, program.report.kernels, counted, strict=True
        )
        if entry.bytes >= MIB and not entry.exceptions
        for threshold in [0.8 if _rows_align(program, kernel) else 0.5]
        if not (counters.on_grain(threshold) and entry.predicted.on_grain)
    ]
    return Failure("off grain", "; ".join(misses)) if misses else None


def _rows_align(program, kernel):
    """Only the compiler knows the rows of a temporary. Its prediction holds those to 0.8."""
    specs = {"input": program.inputs, "output": program.outputs}
    for buffer in kernel.buffers:
        if buffer.space not in specs:
            return False
        spec = specs[buffer.space][buffer.position]
        strides = sorted(
            s for s, extent in zip(spec.strides, spec.shape, strict=True) if extent > 1
        )
        if any(stride * spec.dtype.itemsize % 64 for stride in strides[1:]):
            return False
    return True


def _grain(counters, threshold):
    return (
        f"{counters.name} misses {threshold} "
        f"(load {counters.load_efficiency:.2f}, store {counters.store_efficiency:.2f}, "
        f"dram {counters.dram_efficiency:.2f}, {counters.bank_conflicts} conflicts)"
    )


def isolated(check, graph, target):
    """Checks in a child process, so that a crash or an endless loop is just one more failure."""
    processes = multiprocessing.get_context("fork")
    receiver, sender = processes.Pipe(duplex=False)
    child = processes.Process(target=lambda: sender.send(_caught(check, graph, target)))
    child.start()
    sender.close()
    try:
        if receiver.poll(PATIENCE_SECONDS):
            return receiver.recv()
        return Failure("unfinished", f"after {PATIENCE_SECONDS} s")
    except EOFError:
        child.join()
        return Failure("crashed", f"with exit code {child.exitcode}")
    finally:
        child.kill()
        child.join()


def _caught(check, graph, target):
    try:
        return check(graph, target)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[:-4:-1]
        places = " < ".join(f"{Path(f.filename).name}:{f.lineno} {f.name}" for f in frames)
        message = " ".join(str(error).split())[:300]
        return Failure(f"{type(error).__name__} in {frames[0].name}", f"{message} [{places}]")


def simplifications(graph):
    """Graphs one step smaller, the boldest first."""
    made = [value for value in graph.values() if value not in graph.arguments]
    for value in reversed(made):
        if graph.results != (value,):
            yield replace(graph, results=(value,))
    for number in range(len(graph.results) if len(graph.results) > 1 else 0):
        yield replace(graph, results=graph.results[:number] + graph.results[number + 1 :])
    for value in made:
        if value.op.operands:
            yield replace(graph, arguments=(*graph.arguments, value))
    options = graph.options()
    for name in "constants", "donate", "input_layouts", "output_layouts":
        if name in options:
            yield replace(graph, **{name: type(getattr(graph, name))()})
    if graph.fusion != "tiled":
        yield replace(graph, fusion="tiled")


def shrink(graph, failure, attempt):
    """The smallest graph found that still fails in this way, and its failure."""
    while True:
        for smaller in simplifications(graph):
            smaller = smaller.without_unused_arguments()
            if (found := attempt(smaller)) and found.kind == failure.kind:
                graph, failure = smaller, found
                break
        else:
            return graph, failure


def show(graph):
    options = graph.options()
    if "constants" in options:
        options["constants"] = list(options["constants"])
    print(f"// {options}\n{graph.text()}", flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int, nargs="?", default=0)
    parser.add_argument("stop", type=int, nargs="?", help="by default, START + 1")
    parser.add_argument("--large", action="store_true", help="on CUDA, check sampled counters")
    parser.add_argument("--memory", action="store_true", help="cut, join, update and donate")
    parser.add_argument("--show", type=int, metavar="N", help="only print graph N and its options")
    parser.add_argument("--shrink", action="store_true", help="print failing graphs, made small")
    parser.add_argument("--target", action="append", help="by default, cpu and cuda")
    return parser.parse_args()


def main():
    options = parse_arguments()
    if options.show is not None:
        return show(random_graph(options.show, options.large, options.memory))
    targets = options.target or (["cuda"] if options.large else ["cpu", "cuda"])
    _load_compiler(targets)
    numbers = range(options.start, options.start + 1 if options.stop is None else options.stop)
    failures = 0
    for number in numbers:
        graph = random_graph(number, options.large, options.memory)
        for target in targets:
            check = check_grain if options.large and target != "cpu" else check_values

            def attempt(graph, check=check, target=target):
                return isolated(check, graph, target)

            if failure := attempt(graph):
                failures += 1
                shown, failure = (
                    shrink(graph, failure, attempt) if options.shrink else (graph, failure)
                )
                print(f"{number} {target} {shown.fusion}: {': '.join(failure)}", flush=True)
                if options.shrink:
                    show(shown)
    print(f"{failures} of {len(numbers) * len(targets)} runs failed")
    return 1 if failures else 0


def _load_compiler(targets):
    """Once, for all the children."""
    source = """func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %0 = stablehlo.exponential %x : tensor<3xf32>
      return %0 : tensor<3xf32>
    }"""
    for target in targets:
        program = ongrain.compile(source, target=target)
        (program if target == "cpu" else program.simulate)(np.zeros(3, np.float32))


if __name__ == "__main__":
    sys.exit(main())
