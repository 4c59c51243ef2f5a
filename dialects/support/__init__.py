"""MLIR's bindings, and the means of reading and building IR that every dialect and pass shares."""
