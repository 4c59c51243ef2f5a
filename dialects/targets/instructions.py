"""What a scalar op costs on each kind of machine, in instructions. Any other op takes one."""


def _table(names_by_cost: dict[int, str]) -> dict[str, int]:
    return {name: cost for cost, names in names_by_cost.items() for name in names.split()}


INTEGER_DIVISIONS = "arith.divsi", "arith.divui", "arith.remsi", "arith.remui"

_GPU = _table(
    {
        0: "arith.constant arith.bitcast arith.extf",
        1: "math.absf math.absi math.floor math.ceil math.fma",
        2: "math.exp2",
        10: "math.exp",
        12: "arith.divf math.sqrt",
        20: " ".join(INTEGER_DIVISIONS),
        24: "math.rsqrt",
        60: "arith.remf",
        100: "math.sin math.cos math.tan math.powf",
    }
)
_GPU_LIBRARY_CALL = 25
GPU_INDEX_DIVISION = 3
"""By a constant."""


def gpu_instructions(op_name: str) -> int:
    """Of PTX, for one element."""
    return _GPU.get(op_name, _GPU_LIBRARY_CALL if op_name.startswith("math.") else 1)


CPU_VECTOR = _table(
    {
        0: "arith.constant arith.bitcast",
        1: "math.absf math.absi math.copysign math.fma "
        "math.floor math.ceil math.trunc math.roundeven",
        4: "arith.maximumf arith.minimumf",
        10: "arith.divf",
        16: "math.sqrt",
        26: "math.rsqrt",
    }
)
CPU_POLYNOMIAL = _table({20: "math.exp", 26: "math.log", 36: "math.tanh math.erf"})
"""These two are for a whole vector. The second are inline in f32, and `exp` in f64 too."""
CPU_DIVISION_AS_FLOATS, CPU_DIVISION_OF_I64, CPU_LIBRARY_CALL = 4, 15, 60
"""For each lane."""
