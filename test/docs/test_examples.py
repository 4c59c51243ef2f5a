"""The examples of the README and the docs run, and their links lead somewhere.

A page's blocks run in order, in a folder with the files that the pages take for granted. Its Python
blocks share their names. Of a shell block, the lines that call ongrain's commands are run. The
comment `<!-- not run: why -->` on the line before a block leaves it out.
"""

import glob
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import ongrain
from ongrain.tools import cli, opt

from ..runtime.conftest import stand_in  # noqa: F401 (a fixture)
from .given import GIVEN, ON_A_GPU, write_files

ROOT = Path(__file__).resolve().parents[2]
PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
COMMANDS = {"ongrain": cli.main, "ongrain-opt": opt.main}
FRAMEWORKS = {"torch", "jax", "onnx", "transformers"}
BLOCK = re.compile(r"^(<!-- not run: .*?-->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


def examples(page):
    """Each block's first line, language and code."""
    text = PAGES[page].read_text()
    return [
        (text.count("\n", 0, block.start(3)), block[2], block[3])
        for block in BLOCK.finditer(text)
        if not block[1] and block[2] in ("python", "sh")
    ]


def run_commands(code):
    for line in code.replace("\\\n", "").splitlines():
        if line.partition(" ")[0] in COMMANDS:
            name, *words = shlex.split(line, comments=True)
            arguments = [each for word in words for each in sorted(glob.glob(word)) or [word]]
            assert COMMANDS[name](arguments) == 0, line


@pytest.mark.parametrize("page", list(filter(examples, PAGES)))
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    if page in ON_A_GPU:
        request.getfixturevalue("stand_in")
    monkeypatch.chdir(tmp_path)
    for folder in "examples", "benchmarks", "test":
        Path(folder).symlink_to(ROOT / folder)
    write_files()
    names = {"np": np, "ongrain": ongrain} | GIVEN.get(page, dict)()
    for line, language, code in examples(page):
        if language == "sh":
            run_commands(code)
            continue
        for framework in FRAMEWORKS & set(
            re.findall(r"^(?:import|from) (\w+)", code, re.MULTILINE)
        ):
            pytest.importorskip(framework)
        exec(compile("\n" * line + code, PAGES[page], "exec"), names)


@pytest.mark.parametrize("page", PAGES)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "code", BLOCK.sub("", PAGES[page].read_text()))
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{file}#{anchor}"
