"""Running compiled programs. Nothing here imports MLIR."""
