"""Elementary functions become calls to the target's library: libm, or libdevice.

Upstream's conversions would also send `floor` and `abs` to the library, or else compute `expm1(x)`
as `exp(x) - 1`.
"""

from ...dialects.support.mlir import ir, llvm
from ...dialects.support.ops import body_of, create
from ...passes.arithmetic.scalar import Rule, Scalar

_SAME_NAME = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "erf", "erfc"),
)
C_NAMES = {f"math.{name}": name for name in _SAME_NAME} | {"math.powf": "pow", "arith.remf": "fmod"}

# Nobody reads errno, so a call may be hoisted or dropped like any other arithmetic.
_NO_EFFECTS = (
    "#llvm.memory_effects<other = none, argMem = none, inaccessibleMem = none, "
    "errnoMem = none, targetMem0 = none, targetMem1 = none>"
)


def library_calls(kernel: ir.Operation, prefix: str = "") -> dict[str, Rule]:
    """Rules that call the library, and declare in the kernel's module what they call."""
    declared: set[str] = set()

    def call(op: ir.Operation, x: Scalar, *others: Scalar) -> Scalar:
        name = prefix + C_NAMES[op.name] + ("f" if x.width == 32 else "")
        if name not in declared:
            declared.add(name)
            _declare(kernel, name, x.element, len(op.operands))
        operands, callee = [scalar.value for scalar in (x, *others)], ir.FlatSymbolRefAttr.get(name)
        if not isinstance(x.value.type, ir.VectorType):
            return Scalar(llvm.call(x.element, operands, [], [], callee=callee))
        lanes = (create("vector.to_elements", [v], [x.element] * v.type.shape[0]) for v in operands)
        rows = zip(*(op.results for op in lanes), strict=True)
        results = [llvm.call(x.element, list(row), [], [], callee=callee) for row in rows]
        return Scalar(create("vector.from_elements", results, [x.value.type]).result)

    return dict.fromkeys(C_NAMES, call)


def _declare(kernel: ir.Operation, name: str, element: ir.Type, arity: int) -> None:
    signature = ir.Type.parse(f"!llvm.func<{element} ({', '.join([str(element)] * arity)})>")
    with ir.InsertionPoint.at_block_begin(body_of(kernel)):
        create(
            "llvm.func",
            regions=1,
            sym_name=name,
            function_type=ir.TypeAttr.get(signature),
            memory_effects=ir.Attribute.parse(_NO_EFFECTS),
            no_unwind=ir.UnitAttr.get(),
            will_return=ir.UnitAttr.get(),
        )
