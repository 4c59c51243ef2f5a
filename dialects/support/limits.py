"""The most that a source may ask for. Each is far above real use, and below what would crash."""

MAX_NESTING = 200
"""Of brackets, regions and calls. MLIR's parser overflows its stack at a few thousand."""
MAX_ALIAS_DEPTH = 2000
"""Of #aliases within aliases. A location has one for each frame of a Python traceback."""
MAX_TOKEN = 4096
"""Characters in a number, a shape, a name without quotes or an affine map."""
MAX_OPS = 500_000
"""Once calls are inlined."""
MAX_RANK = 32
MAX_TENSOR_BYTES = 1 << 40
MAX_SPAN = 1 << 56
"""Of a layout, in elements. Past it, an offset in bytes could overflow 64 bits."""
MAX_STREAM_BYTES = 1 << 30
"""From a pipe or a device, which may never end."""
