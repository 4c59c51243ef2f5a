"""The modes that are run by default. cases.py says what their names mean."""

MODES = (
    "float32",
    "int64",
    "float32+backward+strided",
    "float32+inplace+strided",
    "float16+strided",
    "bool",
    "bfloat16+inference",
    "uint8+inplace",
    "bfloat16+backward",
)
