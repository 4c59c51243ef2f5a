"""Each example is a lit test too, with the same commands as the tests."""

from pathlib import Path

config, lit_config = config, lit_config  # noqa: F821 (lit provides them)
here = Path(__file__).resolve().parent

lit_config.load_config(config, str(here.parent / "test" / "lit.cfg.py"))
config.name = "examples"
config.test_source_root = str(here)
config.test_exec_root += "-examples"
