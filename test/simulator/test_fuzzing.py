"""Damaged PTX is run or refused with a `RunError`. Nothing else is raised, and nothing hangs."""

import random
import re

import numpy as np
import pytest

from ongrain.compiler.simulator import batch, simulate_ptx
from ongrain.compiler.simulator.instructions.decoder import RULES
from ongrain.compiler.simulator.syntax import TYPES
from ongrain.errors import RunError

from .test_hopper_witnesses import WITNESSES

ODD_TOKENS = [
    *["", "_", "!", "|", "-", "0", "-1", "1.5", "1e999", "1.e", "09", "0f7F800000", "٣", "²", "\0"],
    *["4294967296", "18446744073709551615", "9" * 5000, "{}", "{", "[0]", "()", '"', "/*"],
]
MODIFIERS = """rn rz rni ftz sat relu approx lo hi wide cc and eq ne v2 v4 global shared local param
    sync aligned add cas max warp red popc down all ballot any to pack satfinite l wrap uni
    async ca commit_group wait_group m8n8 x1 x2 trans m16n8k8 m8n8k4 row col load a mma
    init arrive try_wait parity expect_tx bulk fence proxy wait inc"""
OPERANDS = """%p1 !%p1 %h1 %r1 %r2 %t %d1 %a [%a] [%r1] [s] [s+4] [a] [0] [%p1] [%h1] s s+4 a k _ 0
    1 4 16 -1 99999999999 0.5 0f3F800000 {} {%r1} {%r1,%r2} {%h1,%h2} {%d1,%d2} {%r1,%r2,%r3,%r4}
    %r1|%p1 %p1|%p2 (%r1) %tid.x"""


@pytest.fixture(autouse=True)
def short_loops(monkeypatch):
    monkeypatch.setattr(batch, "INSTRUCTION_LIMIT", 2000)


def is_refused(*launch):
    try:
        simulate_ptx(*launch)
    except RunError:
        return True
    return False


def damage(tokens, rng):
    tokens = list(tokens)
    for _ in range(rng.choice((1, 1, 1, 2, 5))):
        at = rng.randrange(len(tokens))
        elsewhere = rng.randrange(len(tokens))
        tokens[at : at + rng.choice((0, 1, 1, 1, 9))] = rng.choice(
            ([rng.choice(ODD_TOKENS)], [tokens[elsewhere]], tokens[elsewhere : elsewhere + 6])
        )
    return "".join(tokens[: rng.randrange(len(tokens))] if rng.random() < 0.03 else tokens)


def entries(text):
    """Each kernel as a module of its own, with its name, block and kinds of parameter."""
    head, *kernels = re.split(r"(?=\.visible \.entry)", re.sub(r"//.*", "", text))
    for code in kernels:
        name, parameters = re.match(r".*entry (\w+)\((.*?)\)", code, re.DOTALL).groups()
        block = 128 if ".reqntid" in code else 32
        yield head + code, name, block, re.findall(r"\.param \.(\w+)", parameters)


@pytest.mark.parametrize("count", [60, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("source", ["features", "traffic", "wmma", "triton_halves"])
def test_damaged_kernels(ptx, source, count):
    kernels, rng, refused = list(entries(ptx(source))), random.Random(count), 0
    for _ in range(count):
        text, name, block, kinds = rng.choice(kernels)
        arguments = [np.zeros(1 << 14, "u1") if kind == "u64" else 32 for kind in kinds]
        damaged = damage(re.findall(r"[\w%$]+|\s+|.", text), rng)
        refused += is_refused(damaged, name, 2, block, arguments, 1 << 15)
    assert count // 2 < refused < count


@pytest.mark.parametrize("count", [10, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["shortest", "attention", "K_SW64"])
def test_damaged_instructions_of_hopper(ptx, monkeypatch, name, count):
    monkeypatch.setattr(batch, "INSTRUCTION_LIMIT", 5000)
    (file, run), rng = WITNESSES[name], random.Random(count)
    head, *kernels = re.split(r"(?=\.visible \.entry)", ptx(file))
    lines = (head + next((x for x in kernels if f" {name}(" in x), kernels[0])).splitlines()
    places = [n for n, line in enumerate(lines) if re.search(r"wgmma|bar|bulk|elect|fence", line)]
    for _ in range(count):
        damaged, at = list(lines), rng.choice(places)
        tokens = re.findall(r"[\w%$]+|\s+|.", lines[at])
        if rng.random() < 0.5:
            damaged[at] = damage(tokens, rng)
        else:
            values = [n for n, token in enumerate(tokens) if token[0] in "%0123456789"] or [0]
            tokens[rng.choice(values)] = rng.choice(["%r1", "%rd1", "%p1", *ODD_TOKENS[:17]])
            damaged[at] = "".join(tokens)
        try:
            run("\n".join(damaged))
        except RunError:
            continue
        except AssertionError as error:
            assert re.search("not equal|Not equal", str(error))


@pytest.mark.parametrize("count", [1500, pytest.param(150_000, marks=pytest.mark.slow)])
def test_random_instructions(kernel, count):
    pools = OPERANDS.split(), ["%d1"], ["%r1"], ["%r1", "%h1", "%p1", "%d1", "1", "[%a]"]
    rng, opcodes, refused = random.Random(count), sorted(RULES), 0
    for _ in range(count):
        name, last_type = rng.choice(opcodes)
        suffixes = rng.sample(MODIFIERS.split(), rng.choice((0, 0, 1, 1, 2, 3)))
        suffixes += rng.sample(sorted(TYPES), rng.choice((0, 0, 0, 1)))
        operands = rng.choices(rng.choice(pools), k=rng.randrange(6))
        opcode = ".".join(filter(None, (name, *suffixes, last_type)))
        ptx = kernel(f"{opcode} {', '.join(operands)};", ".shared .align 16 .b8 s[64];")
        refused += is_refused(ptx, "k", 2, 32, [np.zeros(64, "u1"), 0])
    assert count // 2 < refused < count


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("{" * 20_000 + "mov.u32 %r1, %t;" * 2000 + "}" * 20_000, id="scopes"),
        pytest.param("".join(f"L{n}: @%p1 bra L{n // 2};" for n in range(600)), id="loops"),
        pytest.param(
            "".join(f"L{n}: mov.u32 %r1, 0;" for n in range(600))
            + "".join(f"@%p1 bra L{n};" for n in reversed(range(600))),
            id="nested loops",
        ),
        pytest.param("/*" * 100_001, id="comments"),
        pytest.param(".local .b8 x" + "[9999999999]" * 20_000 + ";", id="extents"),
        pytest.param(".shared .b8 x[-4][-4];", id="negative extents"),
        pytest.param("L: bra L;", id="endless"),
    ],
)
def test_extremes_are_refused(kernel, body):
    assert is_refused(kernel(body + "trap;"), "k", 1, 32, [0, 0])
