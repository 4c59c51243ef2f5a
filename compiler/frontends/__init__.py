"""Reading a user's source into an MLIR module."""
