"""Random tangles of branches, against running each thread alone in Python."""

import random

import numpy as np
import pytest

from ongrain.compiler.simulator import launching, simulate_ptx

BLOCKS, THREADS, NODES, FUEL = 3, 40, 8, 12


def random_graph(rng):
    """Node: r[d] = r[a] * 3 + r[b], if guarded only when r[a] is odd; then test a bit of r[c]."""
    return [
        (*rng.choices(range(4), k=4), rng.random() < 0.3, *rng.choices(range(NODES + 1), k=2))
        for _ in range(NODES)
    ]


def as_ptx(graph):
    nodes = "".join(
        f"""N{index}:
            add.u32 %r4, %r4, 1; setp.gt.u32 %p0, %r4, {FUEL}; @%p0 bra N{NODES};
            and.b32 %r5, %r{a}, 1; setp.ne.u32 %p1, %r5, 0;
            {"@%p1" if guarded else ""} mad.lo.u32 %r{d}, %r{a}, 3, %r{b};
            and.b32 %r5, %r{c}, 2; setp.ne.u32 %p2, %r5, 0; @%p2 bra N{taken}; bra N{other};"""
        for index, (d, a, b, c, guarded, taken, other) in enumerate(graph)
    )
    return f"""mov.u32 %r0, %t; mov.u32 %r1, %ctaid.x; mov.u32 %r2, 5; shr.u32 %r3, %t, 4;
        mov.u32 %r4, 0; mad.lo.u32 %t, %r1, {THREADS}, %t; {nodes}
        N{NODES}: mad.wide.u32 %a, %t, 8, %a; st.global.v2.b32 [%a], {{%r2, %r4}};"""


def run_alone(graph, block, thread):
    r, node, steps = [thread, block, 5, thread >> 4], 0, 0
    while node != NODES and (steps := steps + 1) <= FUEL:
        d, a, b, c, guarded, taken, other = graph[node]
        if r[a] & 1 or not guarded:
            r[d] = (r[a] * 3 + r[b]) % 2**32
        node = taken if r[c] & 2 else other
    return [r[2], steps]


@pytest.mark.parametrize("case", range(60))
def test_random_control_flow(kernel, monkeypatch, case):
    graph, out = random_graph(random.Random(case)), np.zeros((BLOCKS, THREADS, 2), "u4")
    launch = kernel(as_ptx(graph)), "k", BLOCKS, THREADS, [out, 0]
    counters = simulate_ptx(*launch)
    assert out.tolist() == [[run_alone(graph, b, t) for t in range(THREADS)] for b in range(BLOCKS)]
    assert counters.global_requests == 2 * BLOCKS  # Every warp has reconverged for the store.
    monkeypatch.setattr(launching, "_BATCH_LANES", 1)
    assert simulate_ptx(*launch) == counters


@pytest.mark.parametrize(
    "body",
    [
        "@%p1 mov.u32 %r1, 7;",
        "@!%p1 bra JOIN; mov.u32 %r1, 7; JOIN:",
        "setp.ge.u32 %p2, %t, 8; @%p2 ret; mov.u32 %r2, 7; shfl.sync.down.b32 %r1, %r2, 4, 31, -1;",
    ],
)
def test_what_is_undefined_is_all_ones(kernel, body):
    """A register that a lane never assigned, and one shuffled from a lane that has exited."""
    out = np.zeros(32, "i4")
    store = "mad.wide.u32 %d1, %t, 4, %a; st.global.u32 [%d1], %r1;"
    simulate_ptx(kernel(f"setp.lt.u32 %p1, %t, 4; {body} {store}"), "k", 1, 32, [out, out])
    assert out[:8].tolist() == [7] * 4 + [-1] * 4
