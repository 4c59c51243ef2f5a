"""Kernels with many results, which a CPU takes a few at a time, and in functions of their own."""

import re

import numpy as np

import ongrain

from .text import assert_same_bits, counted, function, sized

COUNT, SHAPE = 20, (37, 53)
X, TURNED = sized(*SHAPE), sized(*SHAPE[::-1])


def returning(arguments, lines, kind):
    names = ", ".join(f"%r{n}" for n in range(COUNT))
    return function(arguments, "\n".join(lines) + f"\nreturn {names} : {', '.join([kind] * COUNT)}")


def test_a_chain_whose_every_link_is_stored_turned():
    lines = [
        f"""%s{n + 1} = stablehlo.sqrt %s{n} : {X}
        %r{n} = stablehlo.transpose %s{n + 1}, dims = [1, 0] : ({X}) -> {TURNED}"""
        for n in range(COUNT)
    ]
    program = ongrain.compile(returning(f"%s0: {X}", lines, TURNED), target="cpu")
    [link] = counted(SHAPE)
    for actual in program(link):
        assert_same_bits(actual, (link := np.sqrt(link)).T.copy())


def test_a_donated_argument_is_read_before_the_first_group_overwrites_it():
    lines = [
        f"%c{n} = stablehlo.constant dense<{n + 2}.0> : {X}\n"
        f"%r{n} = stablehlo.multiply %x, %c{n} : {X}"
        for n in range(COUNT)
    ]
    program = ongrain.compile(returning(f"%x: {X}", lines, X), target="cpu", donate=[0])
    [x], given = counted(SHAPE), counted(SHAPE)[0]
    results = program(given)
    assert len(program.kernels) == 1
    assert any(np.shares_memory(result, given) for result in results)
    for n, actual in enumerate(results):
        assert_same_bits(actual, x * (n + 2))


def test_later_stages_are_functions_of_their_own():
    lines = [
        f"%r{n} = stablehlo.transpose %x{n}, dims = [1, 0] : ({X}) -> {TURNED}"
        for n in range(COUNT)
    ]
    arguments = ", ".join(f"%x{n}: {X}" for n in range(COUNT))
    program = ongrain.compile(returning(arguments, lines, TURNED), target="cpu")
    arrays, [kernel] = counted(*[SHAPE] * COUNT), program.kernels
    for actual, x in zip(program(*arrays), arrays, strict=True):
        assert_same_bits(actual, x.T.copy())
    assert len(re.findall(r"_nest_\d+:", kernel.code)) >= COUNT // 2
