"""Compiles and runs random graphs, and prints a line for each that fails."""

import argparse
import json
import multiprocessing
import re
import subprocess
import sys
import traceback
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import ongrain
from ongrain.dialects.algebra.size import Undecided

if not __package__:  # Run as a script.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    __package__ = "end_to_end"

from .fences import run_fenced
from .full_generator import full_graph
from .generator import MIB, random_graph
from .graph_interpreter import can_interpret, interpret_graph
from .layer_generator import layer
from .nest_generator import nests
from .network_generator import network
from .product_generator import products
from .ptxas import find_ptxas
from .symbolic_generator import symbolic_graph

FEW_BLOCKS, SAMPLED_BLOCKS = 11, 127
PATIENCE_SECONDS = 120
RUNS_A_CHILD = 600
INTERPRETER = "interpreter"
TARGETS = INTERPRETER, "cpu", "cuda"


class Failure(NamedTuple):
    kind: str
    """What a smaller graph must share to count as failing in the same way."""
    detail: str


def check_values(graph, target):
    program = ongrain.compile(graph.text(), target=target, cache=False, **graph.options())
    return check_program(program, graph, target)


def check_program(program, graph, target):
    for words, case in graph.cases():
        arrays = case.arrays()
        try:
            outputs = _run(program, target, arrays)
        except ongrain.Error as error:
            return Failure(f"{type(error).__name__} in a call", f"{words}{error}")
        if mismatch := case.mismatch(outputs, arrays):
            return Failure("wrong", words + mismatch)
    return None


def _run(program, target, arrays):
    return run_fenced(program, *arrays) if target == "cpu" else program.simulate(*arrays).outputs


def check_grain(graph, target, request_bytes=0):
    program = ongrain.compile(graph.text(), target=target, cache=False, **graph.options())
    return check_counters(program, graph, request_bytes)


def check_counters(program, graph, request_bytes=256):
    """The simulator must find each large kernel on grain, and the compiler must predict it.

    No kernel may spill, and one that only moves narrow elements must make requests so large.
    A few blocks can confirm a good prediction, but only many can refute it.
    """
    codes = {kernel.name: kernel.code for kernel in program.kernels}
    spills = [f"{name} takes {n} bytes" for name in codes if (n := local_bytes(codes[name]))]
    if spills:
        return Failure("spills", "; ".join(spills))
    request_bytes *= graph.arguments[0].dtype.itemsize <= 2
    judge = partial(_judge, program, graph.arrays(), request_bytes)
    return judge(FEW_BLOCKS) and judge(SAMPLED_BLOCKS)


def _judge(program, arrays, request_bytes, blocks):
    counted = program.simulate(*arrays, blocks=blocks).kernels
    pairs = zip(program.report.kernels, counted, strict=True)
    large = [(entry, x) for entry, x in pairs if entry.bytes >= MIB and not entry.exceptions]
    misses = [
        _grain(counters, threshold)
        for entry, counters in large
        for threshold in [0.8 if _rows_align(program, entry) else 0.7]
        if not (counters.on_grain(threshold) and entry.predicted.on_grain)
    ]
    if misses:
        return Failure("off grain", "; ".join(misses))
    narrow = [
        f"{entry.name} moves {counters.global_bytes // counters.global_requests} bytes in each"
        for entry, counters in large
        if entry.moves_only and counters.global_bytes < request_bytes * counters.global_requests
    ]
    return Failure("small requests", "; ".join(narrow)) if narrow else None


def check_layer(graph, target):
    return check_grain(graph, target, request_bytes=256)


def local_bytes(ptx):
    """Of stack frame and spills, by ptxas. 0 if that is not installed."""
    if not (tool := find_ptxas()):
        return 0
    with TemporaryDirectory() as folder:
        Path(folder, "k.ptx").write_text(ptx)
        command = [tool, "-v", "-arch=" + re.search(r"\.target (\w+)", ptx)[1], "k.ptx"]
        said = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True
        ).stderr
    return max(map(int, re.findall(r"(\d+) bytes (?:stack frame|spill)", said)))


def _rows_align(program, kernel):
    """Only the compiler knows the rows of a temporary. Its prediction holds those to 0.8."""
    for tensor in (program.report.tensors[number] for number in kernel.reads + kernel.writes):
        if tensor.role not in ("argument", "result"):
            return False
        size = tensor.bytes // max(1, prod(tensor.shape))
        strides = sorted(s for s, n in zip(tensor.strides, tensor.shape, strict=True) if n > 1)
        if any(stride * size % 64 for stride in strides[1:]):
            return False
    return True


def _grain(counters, threshold):
    return (
        f"{counters.name} misses {threshold} "
        f"(load {counters.load_efficiency:.2f}, store {counters.store_efficiency:.2f}, "
        f"dram {counters.dram_efficiency:.2f}, {counters.bank_conflicts} conflicts)"
    )


def check_interpreter(graph, _):
    """What the compiler is held to must be what StableHLO's interpreter gives."""
    mismatch = can_interpret(graph) and graph.mismatch(interpret_graph(graph))
    return Failure("the references differ", mismatch) if mismatch else None


def in_child(outcomes):
    """Iterates in a child process, so that a crash or an endless loop is just one last failure."""
    processes = multiprocessing.get_context("fork")
    receiver, sender = processes.Pipe(duplex=False)
    child = processes.Process(target=lambda: list(map(sender.send, outcomes)))
    child.start()
    sender.close()
    try:
        while receiver.poll(PATIENCE_SECONDS):
            yield receiver.recv()
        yield Failure("unfinished", f"after {PATIENCE_SECONDS} s")
    except EOFError:
        child.join()
        if child.exitcode:
            yield Failure("crashed", f"with exit code {child.exitcode}")
    finally:
        child.kill()
        child.join()


def isolated(check, graph, target):
    return next(in_child(map(_caught, [check], [graph], [target])))


def _caught(check, graph, target):
    try:
        return check(graph, target)
    except Exception as error:
        source = error.__cause__ if isinstance(error.__cause__, Undecided) else error
        frames = traceback.extract_tb(source.__traceback__)
        frames = [frame for frame in frames if Path(frame.filename).name != "size.py"][:-4:-1]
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


KINDS = {
    "full": full_graph,
    "network": network,
    "products": products,
    "nests": nests,
    "plain": random_graph,
    "memory": partial(random_graph, memory=True),
    "large": partial(random_graph, large=True),
    "layer": layer,
    "symbolic": symbolic_graph,
}
COUNTED_KINDS = "large", "layer"
USUAL_TARGETS = dict.fromkeys(COUNTED_KINDS, ("cuda",)) | {"symbolic": ("cpu", "cuda")}


def check_of(kind, target):
    if target == INTERPRETER:
        return check_interpreter
    if kind not in COUNTED_KINDS or target == "cpu":
        return check_values
    return check_layer if kind == "layer" else check_grain


def sweep(kind, runs):
    """The failure, or None, for each (number, target). One child does them all, until it dies."""

    def attempts(runs):
        graph_of = lru_cache(1)(KINDS[kind])
        for number, target in runs:
            yield _caught(check_of(kind, target), graph_of(number), target)

    done = 0
    while done < len(runs):
        for failure in in_child(attempts(runs[done : done + RUNS_A_CHILD])):
            yield runs[done], failure
            done += 1


def report(kind, number, target, failure, shrinks):
    print(f"{number} {target}: {': '.join(failure)}", flush=True)
    if shrinks:
        attempt = partial(isolated, check_of(kind, target), target=target)
        graph, failure = shrink(KINDS[kind](number), failure, attempt)
        print(f"// {': '.join(failure)}")
        show(graph)


def passed_in(log, kind):
    """The runs whose latest line says so."""
    lines = map(json.loads, log.read_text().splitlines()) if log and log.exists() else []
    latest = {(e["number"], e["target"]): e["failure"] for e in lines if e["kind"] == kind}
    return {run for run, failure in latest.items() if not failure}


def commit():
    command = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int, nargs="?", default=0)
    parser.add_argument("stop", type=int, nargs="?", help="by default, START + 1")
    parser.add_argument("--kind", choices=KINDS, default="full", help="see docs/testing.md")
    parser.add_argument("--show", action="store_true", help="only print the graphs and options")
    parser.add_argument("--shrink", action="store_true", help="print failing graphs, made small")
    parser.add_argument("--target", action="append", help=f"by default, {', '.join(TARGETS)}")
    parser.add_argument("--log", type=Path, help="note each run here, and skip those that passed")
    return parser.parse_args()


def main():
    options = parse_arguments()
    kind, log = options.kind, options.log
    numbers = range(options.start, options.start + 1 if options.stop is None else options.stop)
    if options.show:
        for number in numbers:
            show(KINDS[kind](number))
        return 0
    targets = options.target or USUAL_TARGETS.get(kind, TARGETS)
    passed, version, failures = passed_in(log, kind), commit(), 0
    runs = [run for run in product(numbers, targets) if run not in passed]
    _load_compiler(targets)
    for (number, target), failure in sweep(kind, runs):
        if failure:
            failures += 1
            report(kind, number, target, failure, options.shrink)
        if log:
            entry = {"kind": kind, "number": number, "target": target, "commit": version}
            with log.open("a") as file:
                print(json.dumps(entry | {"failure": failure}), file=file)
    print(f"{failures} of {len(runs)} runs failed")
    return 1 if failures else 0


def _load_compiler(targets):
    """Once, for all the children."""
    source = """func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %0 = stablehlo.exponential %x : tensor<3xf32>
      return %0 : tensor<3xf32>
    }"""
    for target in set(targets) - {INTERPRETER}:
        program = ongrain.compile(source, target=target, cache=False)
        (program if target == "cpu" else program.simulate)(np.zeros(3, np.float32))


if __name__ == "__main__":
    sys.exit(main())
