"""Linking object files into a process that has been at work for long."""

import subprocess
import sys

import pytest

import ongrain

from ..end_to_end.text import function

CROWDED = """
import ctypes, mmap, sys, numpy as np, ongrain
x = np.linspace(-3, 3, 75, dtype="f4")
(first := ongrain.load(sys.argv[1]))(x)
program = ongrain.load(sys.argv[1])

libc, word = ctypes.CDLL(None), ctypes.c_ssize_t
libc.mmap.restype, libc.mmap.argtypes, libc.munmap.argtypes = word, [word] * 6, [word] * 2
reserve = lambda size: libc.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
wall = reserve(48 << 30)
while reserve(mmap.PAGESIZE) > wall:  # The highest gap that fits is taken first.
    pass
for gap in range(wall, wall + (48 << 30), 3 << 30):
    libc.munmap(gap, mmap.PAGESIZE)

np.testing.assert_allclose(program(x), np.tanh(x), atol=1e-6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts on where Linux puts a mapping")
def test_code_reaches_its_constants_when_free_pages_are_gigabytes_apart(tmp_path):
    source = function("%x: <75>", "%y = stablehlo.tanh %x : <75>\n return %y : <75>")
    ongrain.compile(source, target="cpu").save(tmp_path / "program")
    subprocess.run([sys.executable, "-c", CROWDED, tmp_path / "program"], check=True, timeout=120)
