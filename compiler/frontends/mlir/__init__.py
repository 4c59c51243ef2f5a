"""MLIR as text or bytecode: its limits, the trial in a child process, and older spellings."""
