"""Compiles the witnesses for sm_90a, with no GPU: python rebuild.py NAME [FOLDER]

NAME is `hopper` or `hopper_operands`, which need nvcc and
`pip install --no-deps nvidia-cutlass==4.2.0.0`; or `triton_hopper`, which needs
`pip install triton==3.9.0`.
"""

import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent


def tidy(code):
    code = re.sub(r"(?m)^\s*\.loc\s.*\n|[ \t]*//.*", "", code.split("\t.file")[0])
    return re.sub(r"\n\s*\n", "\n", code)


def with_cutlass(name):
    source = Path(importlib.util.find_spec("cutlass_library").origin).with_name("source")
    options = ["-std=c++17", "--expt-relaxed-constexpr", "-DNDEBUG", "-w", "--keep"]
    options += ["-gencode=arch=compute_90a,code=compute_90a"]
    options += [f"-I{source}/include", f"-I{source}/tools/util/include"]
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["nvcc", *options, HERE / f"{name}.cu"], cwd=scratch, check=True)
        launches = subprocess.check_output(["./a.out"], cwd=scratch, text=True)
        return {name: launches + tidy(Path(scratch, f"{name}.ptx").read_text())}


def with_triton():
    from triton_hopper import compiled

    return {f"triton_hopper_{name}": heading + tidy(code) for name, heading, code in compiled()}


if __name__ == "__main__":
    built = with_triton() if sys.argv[1] == "triton_hopper" else with_cutlass(sys.argv[1])
    for name, text in built.items():
        Path(*sys.argv[2:] or [HERE], f"{name}.ptx").write_text(text)
