"""Finding NVIDIA's assembler."""

import shutil
from functools import cache
from importlib import metadata


@cache
def find_ptxas():
    for wheel in metadata.distributions(name="nvidia-cuda-nvcc"):
        for file in wheel.files:
            if file.name == "ptxas":
                return str(file.locate())
    return shutil.which("ptxas")
