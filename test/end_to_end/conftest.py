import re
import subprocess
from functools import cache

import pytest

import ongrain

from .ptxas import find_ptxas


@pytest.fixture(params=["cpu", "simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request):
    """`run(source, *arrays, **options)` compiles and runs, and gives a tuple of arrays."""

    def compile_and_run(source, *arrays, **options):
        target = "cpu" if request.param == "cpu" else "cuda"
        program = ongrain.compile(source, target=target, **options)
        if request.param == "simulator":
            return program.simulate(*arrays).outputs
        outputs = program(*arrays)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    return compile_and_run


@pytest.fixture(scope="session")
def ptxas(tmp_path_factory):
    """A kernel's registers, and its bytes of stack frame, spill stores and spill loads."""
    tool, folder = find_ptxas(), tmp_path_factory.mktemp("ptxas")
    if not tool:
        pytest.skip("ptxas is neither in the nvidia-cuda-nvcc wheel nor on PATH")

    @cache
    def assemble(code, architecture):
        (folder / "k.ptx").write_text(code)
        command = [tool, "-v", f"-arch={architecture}", "k.ptx", "-o", "k.cubin"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        [registers] = re.findall(r"Used (\d+) registers", result.stderr)
        local = re.findall(r"(\d+) bytes (?:stack frame|spill)", result.stderr)
        return int(registers), set(map(int, local))

    return assemble
