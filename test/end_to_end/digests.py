"""Prints a digest of the code of each workload and of some random graphs, for each target.

A change that only tidies the compiler leaves this output as it was.
"""

import argparse
import hashlib
import sys
from pathlib import Path

import ongrain
from ongrain.benchmarks.workloads import WORKLOADS

if not __package__:  # Run as a script.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    __package__ = "end_to_end"

from .fuzz import KINDS


def graphs(count):
    for name, workload in WORKLOADS.items():
        yield name, workload.path, {}
    for kind, number in [(kind, n) for kind in ("full", "memory") for n in range(count)]:
        graph = KINDS[kind](number)
        yield f"{kind}_{number}", graph.text(), graph.options()


def digest(program):
    launches = [(k.code, k.grid, k.block, k.shared_bytes, k.buffers) for k in program.kernels]
    return hashlib.sha256(repr(launches).encode()).hexdigest()[:16]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=20, help="how many of each kind")
    parser.add_argument("--target", action="append", help="by default, cpu and cuda")
    options = parser.parse_args()
    for name, source, given in graphs(options.graphs):
        for target in options.target or ("cpu", "cuda"):
            program = ongrain.compile(source, target=target, cache=False, **given)
            print(name, target, digest(program), flush=True)


if __name__ == "__main__":
    main()
