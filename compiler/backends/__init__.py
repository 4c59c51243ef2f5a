"""From lowered MLIR, through LLVM, to PTX or machine code."""
