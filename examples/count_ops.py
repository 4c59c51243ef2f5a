"""A pass of your own: ongrain-opt model.mlir --load-pass-plugin count_ops.py --count-ops"""

from collections import Counter
from dataclasses import dataclass

from ongrain.dialects.support.mlir import ir
from ongrain.passes.support.base import Pass


@dataclass(frozen=True)
class CountOps(Pass):
    """Notes on each function how many ops of each kind it has."""

    name = "count-ops"
    dialect: str = "stablehlo"

    def run(self, module: ir.Module) -> None:
        i64 = ir.IntegerType.get_signless(64)
        for function in module.body:
            if function.operation.name != "func.func" or function.is_external:
                continue
            names = (op.operation.name for op in function.entry_block)
            counts = Counter(name for name in names if name.startswith(f"{self.dialect}."))
            function.attributes["example.counts"] = ir.DictAttr.get(
                {name: ir.IntegerAttr.get(i64, count) for name, count in counts.items()}
            )
