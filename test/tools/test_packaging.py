import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import ongrain
from ongrain.tools import cli, opt

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SOURCE_FOLDERS = ("benchmarks", "compiler", "dialects", "passes", "tools")


def test_every_folder_of_source_is_a_package():
    folders = {file.parent for top in SOURCE_FOLDERS for file in (ROOT / top).rglob("*.py")}
    assert [folder for folder in folders if not (folder / "__init__.py").exists()] == []


@pytest.mark.parametrize(("main", "name"), [(cli.main, "ongrain"), (opt.main, "ongrain-opt")])
def test_both_commands_tell_their_version(main, name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"{name} {ongrain.__version__}\n"


def test_the_package_runs_as_the_command():
    printed = subprocess.check_output([sys.executable, "-m", "ongrain", "--version"], text=True)
    assert printed == f"ongrain {ongrain.__version__}\n"


def test_the_lock_pins_every_requirement_and_names_no_host():
    def canonical(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    lines = (ROOT / "requirements.lock").read_text().splitlines()
    pins = [line for line in lines if not line.startswith("#")]
    assert all(re.fullmatch(r"[\w-]+==[\w.]+", pin) for pin in pins)
    optional = PROJECT["project"]["optional-dependencies"]
    extras = [optional[name] for name in optional if name != "peers"]
    required = [*PROJECT["project"]["dependencies"], *(each for extra in extras for each in extra)]
    assert set(map(canonical, required)) <= {"ongrain", *map(canonical, pins)}
    assert {each for each in required if re.fullmatch(r"[\w-]+==[\w.]+", each)} <= set(pins)


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_runs_when_installed_outside_the_checkout(origin, tmp_path, monkeypatch):
    """Installs the last commit, and so needs a package index."""
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("needs git, and a checkout made by it")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def run(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(sys.executable, "-m", "venv", "venv")
    requirement = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone")
        run("venv/bin/pip", "wheel", "--quiet", "--no-deps", "./clone")
        shutil.rmtree("clone")
        (requirement,) = tmp_path.glob("ongrain-*.whl")
    run("venv/bin/pip", "install", "--quiet", "-c", ROOT / "requirements.lock", requirement)

    assert not list(Path("venv").glob("lib/*/site-packages/ongrain/benchmarks"))
    Path("transpose.mlir").write_text("""
        func.func @main(%x: tensor<5x7xf32>) -> tensor<7x5xf32> {
          %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<5x7xf32>) -> tensor<7x5xf32>
          %e = stablehlo.exponential %t : tensor<7x5xf32>
          return %e : tensor<7x5xf32>
        }""")
    x = np.arange(35, dtype=np.float32).reshape(5, 7) / 8
    np.save("x.npy", x)
    for index, flag in enumerate(["--target=cpu", "--simulate"]):
        run("venv/bin/ongrain", "run", "transpose.mlir", "x.npy", "-o", f"{index}.npy", flag)
        np.testing.assert_allclose(np.load(f"{index}.npy"), np.exp(x.T), rtol=1e-6)
    assert "gpu.module" in run("venv/bin/ongrain-opt", "transpose.mlir", "--ongrain-pipeline")
