"""SmolLM2 with 4-bit weights, from one program: its tokens a second beside llama.cpp's Q4_0.

It needs `llama-bench`, built for this processor, and the `gguf` package.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
import transformers

import ongrain
from ongrain.compiler.runtime.pool import available_threads
from ongrain.tools.arrays import Array
from ongrain.tools.command import ArgumentParser, exit_status
from ongrain.tools.tables import print_table

from .peers.llama_cpp import fastest_run, write_gguf
from .torch_models import SMOLLM2
from .turns import fastest_call, take_turns

_BUILDER = Path(__file__).parents[1] / "examples" / "llama_4bit.py"
_ROUNDS, _CALLS, _REST_SECONDS = 3, 6, 0.1


class _Test(NamedTuple):
    past: int
    prompt: int
    steps: int


TESTS = {
    "a prompt of 128": _Test(0, 128, 0),
    "a prompt of 512": _Test(0, 512, 0),
    "32 tokens, from the start": _Test(0, 0, 32),
    "32 tokens, after 512": _Test(512, 0, 32),
}


def _run(program: ongrain.Program, caches: Sequence[Array], test: _Test) -> None:
    length = test.past
    for count in [test.prompt] if test.prompt else [1] * test.steps:
        length += count
        program(np.arange(length - count, length), *(cache[:length] for cache in caches))


def _benchmark(arguments: Sequence[str] | None) -> bool:
    parser = ArgumentParser(prog="python -m ongrain.benchmarks.decoding", description=__doc__)
    parser.add_argument("--llama-bench", default="llama-bench", metavar="PATH")
    parser.add_argument("--threads", type=int, default=available_threads())
    parser.add_argument(
        "--program", type=Path, metavar="FILE", help="the example's, if it is built"
    )
    flags = parser.parse_args(arguments)
    if not shutil.which(flags.llama_bench):
        parser.error(f"there is no {flags.llama_bench}; name it with --llama-bench")
    with tempfile.TemporaryDirectory() as folder:
        saved, gguf = flags.program or Path(folder, "model.ongrain"), Path(folder, "model.gguf")
        if not flags.program:
            subprocess.run([sys.executable, _BUILDER, saved, SMOLLM2], check=True)
        llama = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
        write_gguf(llama, gguf)
        program, longest = ongrain.load(saved, threads=flags.threads), max(map(sum, TESTS.values()))
        caches = [np.full((longest, *x.shape[1:]), 0.1, x.dtype) for x in program.inputs[1:]]
        rows = []
        for name, test in TESTS.items():
            rounds = {
                "ongrain": partial(fastest_call, partial(_run, program, caches, test), 0, _CALLS),
                "llama.cpp": partial(fastest_run, flags.llama_bench, gguf, flags.threads, *test),
            }
            ours, theirs = map(median, take_turns(rounds, _ROUNDS, _REST_SECONDS).values())
            speeds = (f"{(test.prompt + test.steps) / seconds:.0f}" for seconds in (ours, theirs))
            rows.append([name, *speeds, f"{theirs / ours:.2f}"])
    print_table(["<tokens a second", "ongrain", "llama.cpp", "speedup"], rows)
    return True


if __name__ == "__main__":
    sys.exit(exit_status("benchmarks.decoding", lambda: _benchmark(None)))
