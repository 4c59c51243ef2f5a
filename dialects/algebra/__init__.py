"""The two algebras: mixed-radix index maps for memory, and linear layouts for a tile. No MLIR."""
