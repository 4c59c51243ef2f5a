"""What is recorded of each kernel: all that it takes to set the cost model beside a time."""

from dataclasses import asdict
from math import prod
from typing import Any

from ...compiler.executable import Kernel
from ...compiler.program import Program
from ...compiler.runtime.driver import open_device
from ...compiler.timing import time_launches
from .case import Case

Facts = dict[str, Any]


def describe_kernels(program: Program) -> list[Facts]:
    """What the compiler says of each distinct one. Nothing is loaded on the device for it."""
    return [_described(program, position) for position in _distinct(program)]


def measure_kernels(program: Program, case: Case, alone: bool = True) -> list[Facts]:
    """The same with the model's time, what the driver made of it, and its time alone."""
    stages, measured = _modelled_stages(case, program.target), []
    for position in _distinct(program):
        kernel, facts = program.kernels[position], _described(program, position)
        facts["stages"] = stages[position]
        facts["modelled_seconds"] = sum(stage["seconds"] for stage in stages[position])
        if program.target.startswith("cuda"):
            facts |= _resources(kernel)
        if alone:
            [facts["seconds"]] = time_launches([(program._executable, kernel)], None)
        measured.append(facts)
    return measured


def _distinct(program: Program) -> list[int]:
    return list({kernel.name: n for n, kernel in enumerate(program.kernels)}.values())


def _described(program: Program, position: int) -> Facts:
    kernel, report = program.kernels[position], program.report.kernels[position]
    return {
        "name": kernel.name,
        "ops": report.ops,
        "bytes": report.bytes,
        "grid": kernel.grid,
        "block": kernel.block,
        "shared_bytes": kernel.shared_bytes,
        "predicted": report.predicted and asdict(report.predicted),
        "occupancy": report.modelled and asdict(report.modelled),
    }


def _resources(kernel: Kernel) -> Facts:
    with open_device() as device:
        module = device.load_module(kernel.code)
        function = device.find_function(module, kernel.name, kernel.shared_bytes)
        facts = {
            "registers": device.function_attribute(function, "NUM_REGS"),
            "local_bytes": device.function_attribute(function, "LOCAL_SIZE_BYTES"),
            "resident_blocks": device.resident_blocks(
                function, prod(kernel.block), kernel.shared_bytes
            ),
        }
        device.unload_module(module)
    return facts


def _modelled_stages(case: Case, target: str) -> list[list[Facts]]:
    """For each launch. A program keeps no modelled time, so they are read off its last IR."""
    # Only the process that runs the steps may load MLIR, which is one of the things to check.
    from ...compiler.assemble.linking import Linked
    from ...compiler.frontends.source import Source
    from ...compiler.options import Options
    from ...compiler.pipeline import pipeline
    from ...dialects.context import mlir_context
    from ...dialects.support.attributes import from_attribute
    from ...dialects.support.entry import target_of

    with mlir_context():
        module = Source("<case>", case.source.encode()).parse()
        Options(target, **case.options).apply(module)
        for step in pipeline(target_of(module)):
            step.apply(module)
        launches = (launch for launch, _ in Linked(module).launches)
        return [list(from_attribute(launch.attributes["report"])["stages"]) for launch in launches]
