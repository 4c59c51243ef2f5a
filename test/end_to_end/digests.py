"""Prints digests of the code, the constants and the report of many programs, for each target.

A change that only tidies the compiler, or makes it faster, leaves this output as it was.
"""

import argparse
import hashlib
import json
import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import ongrain
from ongrain.benchmarks.workloads import WORKLOADS

if not __package__:  # Run as a script.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    __package__ = "end_to_end"

from .fuzz import KINDS

SHARES = {"full": 4, "memory": 4, "network": 2, "layer": 1}
"""Of each kind of random graph."""


def decoder(x, *weights):
    """Layers of attention and a gated perceptron, with a norm before each."""

    def normed(x, scale):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale

    def turned(heads):
        first, second = jnp.split(heads, 2, -1)
        angles = jnp.arange(len(x))[:, None] * 0.9 ** jnp.arange(32)
        return heads * jnp.cos(angles) + jnp.concatenate([-second, first], -1) * jnp.sin(angles)

    for start in range(0, len(weights), 6):
        scale, qkv, out, gate, up, down = weights[start : start + 6]
        q, k, v = (normed(x, scale) @ qkv.T).reshape(-1, 3, 3, 32).transpose(1, 2, 0, 3)
        scores = turned(q) @ turned(k).mT / 32**0.5
        attention = jax.nn.softmax(jnp.where(jnp.tri(len(x), dtype=bool), scores, -jnp.inf))
        x += (attention @ v).transpose(1, 0, 2).reshape(x.shape) @ out.T
        x += (jax.nn.silu(normed(x, scale) @ gate.T) * (normed(x, scale) @ up.T)) @ down.T
    return x


def repeated_layers(count):
    shapes = [(96,), (288, 96), (96, 96), (200, 96), (200, 96), (96, 200)] * count
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, np.float32) for shape in [(48, 96), *shapes]]
    text = jax.jit(decoder).lower(*arrays).as_text()
    return text, {"constants": dict(enumerate(arrays[1:], 1))}


def graphs(scale):
    for name, workload in WORKLOADS.items():
        yield name, workload.path.read_text(), {}
    yield "repeated_layers", *repeated_layers(4)
    for kind, share in SHARES.items():
        for number in range(share * scale):
            graph = KINDS[kind](number)
            yield f"{kind}_{number}", graph.text(), graph.options()


def numbered(text):
    """A kernel's name is no part of its code."""
    return re.sub(r"(kernel_\d+)_(?!param_)[a-z]\w*?(?=_param_|\b)", r"\1", text)


def digests(program):
    executable = program._executable
    launches = [
        (numbered(k.code), k.grid, k.block, k.shared_bytes, k.buffers) for k in program.kernels
    ]
    parts = (
        repr((launches, executable.steps, executable.donations)).encode(),
        b"".join(constant.tobytes() for constant in executable.constants),
        json.dumps(program.report.to_dict(), sort_keys=True).encode(),
    )
    return [hashlib.sha256(part).hexdigest()[:12] for part in parts]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=4, help="takes 11 random graphs for each")
    parser.add_argument("--target", action="append", help="by default, cpu:x86-64-v3 and cuda")
    options = parser.parse_args()
    for name, source, given in graphs(options.scale):
        for target in options.target or ("cpu:x86-64-v3", "cuda"):
            program = ongrain.compile(source, target=target, cache=False, **given)
            print(name, target, *digests(program), flush=True)


if __name__ == "__main__":
    main()
