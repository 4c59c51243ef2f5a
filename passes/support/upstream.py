"""Running MLIR's own passes."""

from ...dialects.support.mlir import ir, passmanager


def run_upstream(op: ir.Module | ir.OpView, *passes: str) -> None:
    """Runs passes, written as in a textual pipeline, on a module. Raises ir.MLIRError."""
    manager = passmanager.PassManager.parse(f"any({','.join(passes)})")
    manager.enable_verifier(False)
    manager.run(op.operation)
