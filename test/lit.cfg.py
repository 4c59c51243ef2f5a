"""The lit suite: every .mlir file under test/ and examples/."""

import os
import shlex
import sys
from pathlib import Path

import lit.formats

config = config  # noqa: F821 (lit provides it)
root = Path(__file__).resolve().parent.parent
python = shlex.quote(sys.executable)

config.name = "ongrain"
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(root / "test")
config.test_exec_root = str(root / "build" / "lit")
config.maxIndividualTestTime = 300

# A command counts only as a whole word, and not as part of a path or a flag.
for command, module in [
    ("FileCheck", "filecheck"),
    ("ongrain-opt", "ongrain.tools.opt"),
    ("ongrain", "ongrain.tools.cli"),
]:
    config.substitutions.append((rf"(?<![^\s|]){command}(?!\S)", f"{python} -P -m {module}"))
config.substitutions.append(("%python", python))

config.environment["ONGRAIN_CACHE_DIR"] = str(root / "build" / "lit" / "cache")
for variable in ("PYTHONPATH", "CUDA_VISIBLE_DEVICES", "HOME"):
    if variable in os.environ:
        config.environment[variable] = os.environ[variable]
