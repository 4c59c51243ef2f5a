import pytest

import ongrain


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
