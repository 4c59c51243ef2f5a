"""A process that generates the code of the kernels that it is sent."""

from multiprocessing.connection import Connection

from ...dialects.context import mlir_context
from ...dialects.support.mlir import ir
from .code import generate


def serve() -> None:
    with Connection(0) as caller, mlir_context():
        caller.send(None)
        while True:
            text, target, cpu = caller.recv()
            module = ir.Module.parse(f"module {{ {text} }}")
            caller.send(generate(module.body.operations[0], target, cpu))
