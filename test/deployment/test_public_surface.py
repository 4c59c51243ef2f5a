"""What users' programs and scripts are written against. It may grow, but not change."""

import inspect
from operator import attrgetter

import pytest

import ongrain
from ongrain.tools import cli, opt

from .graphs import LAYER, W, X, python

PARAMETERS = {
    "compile": "source, target='auto', example_inputs=None, input_layouts=None, "
    "output_layouts=None, constants=None, donate=(), fusion='tiled', precision='exact', "
    "threads=None, tune=False, cache=True, *, dynamic_shapes=None, propagate_panels=True",
    "load": "path, threads=None",
    "jit": "function=None, /, *, static_argnums=(), static_argnames=(), **options",
    "register_custom_call": "name, function",
    "simulate_ptx": "ptx, kernel, grid, block, args, shared_bytes=0, *, dependent=False",
    "Strides": "*strides",
    "Program.__call__": "self, /, *arrays, out=None, **named",
    "Program.simulate": "self, /, *arrays, blocks=None, **named",
    "Program.save": "self, path",
    "Program.export_library": "self, path",
}
COMPILING = "--target --shape --fusion --precision --threads --tune --no-cache --input-layout"
FLAGS = {
    "compile": f"{COMPILING} --output-layout --output --emit",
    "run": f"{COMPILING} --output --simulate --tolerance",
    "explain": f"{COMPILING} --json --html --compare --concats --require-on-grain --max-kernels",
    "bench": COMPILING,
}


def has(thing, names):
    return set(names.split()) <= set(thing if isinstance(thing, dict | list) else dir(thing))


def test_the_names():
    functions = {name for name in PARAMETERS if "." not in name}
    classes = {
        "Program",
        "TensorMap",
        "Error",
        "CompileError",
        "RunError",
        "StaticSizeError",
        "Dim",
    }
    assert set(ongrain.__all__) == functions | classes
    assert ongrain.CompileError.__bases__ == ongrain.RunError.__bases__ == (ongrain.Error,)


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_parameters(name):
    parameters = inspect.signature(attrgetter(name)(ongrain)).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters]
    assert str(inspect.Signature(plain)) == f"({PARAMETERS[name]})"


def test_what_a_program_has():
    program = ongrain.compile(LAYER, "cuda")
    assert has(program, "target inputs outputs kernels report")
    assert all(has(spec, "name shape dtype strides") for spec in program.inputs + program.outputs)
    assert has(program.kernels[0], "name code grid block shared_bytes")
    report = program.report.to_dict()
    assert has(report, "kernels temp_bytes copies concats")
    assert has(report["kernels"][0], "name ops reason moves_only exceptions")
    simulation = program.simulate(X, W)
    assert isinstance(simulation.outputs, tuple)
    assert has(
        simulation.kernels[0],
        "global_bytes global_requests load_efficiency store_efficiency dram_bytes dram_efficiency "
        "shared_wavefronts bank_conflicts instructions",
    )


@pytest.mark.parametrize("command", [*FLAGS, "opt"])
def test_the_flags(command, capsys):
    with pytest.raises(SystemExit):
        opt.main(["--help"]) if command == "opt" else cli.main([command, "--help"])
    wanted = FLAGS.get(command, "--target --precision --pass-pipeline --emit-code --list-passes")
    assert has(capsys.readouterr().out.split(), wanted)


def test_importing_loads_no_compiler_and_no_framework():
    loaded = set(python("import sys, ongrain; print(*sys.modules)").split())
    assert not loaded & {"torch_mlir", "llvmlite", "cuda", "torch", "jax", "onnx", "rich"}
