"""Loops, conditionals and assertions, from source text to results, on each runtime."""

import signal

import numpy as np
import pytest

import ongrain
from ongrain.compiler.runtime import custom_calls

from ..end_to_end.text import counted, function
from .conftest import DRIVERS


@pytest.fixture(params=["cpu", "simulator", *DRIVERS])
def build(request):
    """`build(source, **options)` gives a function that returns a list of arrays."""
    if request.param.endswith(("stand_in", "driver")):
        request.getfixturevalue(request.param)

    def build(source, **options):
        program = ongrain.compile(source, "cpu" if request.param == "cpu" else "cuda", **options)

        def call(*arrays):
            if request.param == "simulator":
                return list(program.simulate(*arrays).outputs)
            results = program(*arrays)
            return list(results) if isinstance(results, tuple) else [results]

        return call

    return build


def integer(value):
    return np.array(value, np.int32)


def repeated(state, body, limit="%n"):
    """`state` has each name, first value and type. The body makes %next_ and each name."""
    names, firsts, types = zip(("i", "%zero", "tensor<i32>"), *state, strict=True)
    carried = ", ".join(f"%{name} = {first}" for name, first in zip(names, firsts, strict=True))
    return f"""%zero = stablehlo.constant dense<0> : tensor<i32>
      %r:{len(names)} = stablehlo.while({carried}) : {", ".join(types)}
      cond {{
        %five = stablehlo.constant dense<5> : tensor<i32>
        %more = stablehlo.compare LT, %i, {limit} : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %one = stablehlo.constant dense<1> : tensor<i32>
        %next_i = stablehlo.add %i, %one : tensor<i32>
        {body}
        stablehlo.return {", ".join(f"%next_{name}" for name in names)} : {", ".join(types)}
      }}"""


SWAPPING = repeated(
    [("a", "%x", "<3x3>"), ("b", "%x", "<3x3>")],
    """%next_a = stablehlo.transpose %b, dims = [1, 0] : (<3x3>) -> <3x3>
    %sum = stablehlo.add %a, %b : <3x3>
    %next_b = stablehlo.add %sum, %x : <3x3>""",
)


@pytest.mark.parametrize("donate", [[], ["x"]])
def test_data_decides_the_trips(build, donate):
    body = f"{SWAPPING}\n return %r#1, %r#2 : <3x3>, <3x3>"
    call = build(function("%x: <3x3>, %n: tensor<i32>", body), donate=donate)
    [x] = counted((3, 3))
    a = b = x
    for trips in range(4):
        np.testing.assert_array_equal(call(x.copy(), integer(trips)), [a, b])
        a, b = b.T, a + b + x


@pytest.mark.parametrize("trips", [1, 64, 131])
def test_a_cpu_takes_many_brief_trips_at_once(trips):
    counting = SWAPPING.replace("dense<5>", f"dense<{trips}>").replace("%i, %n", "%i, %five")
    source = function("%x: <3x3>", f"{counting}\n return %r#1, %r#2 : <3x3>, <3x3>", "i32")
    a = b = x = np.arange(9, dtype=np.int32).reshape(3, 3)
    for _ in range(trips):
        a, b = b.T, a + b + x
    np.testing.assert_array_equal(ongrain.compile(source, "cpu")(x), [a, b])


def test_a_loop_without_end_can_be_interrupted():
    """The handler runs only when the machine code gives way to Python."""
    endless = SWAPPING.replace("%i, %one", "%i, %zero")
    source = function("%x: <3x3>, %n: tensor<i32>", f"{endless}\n return %r#1 : <3x3>", "i32")
    program, x = ongrain.compile(source, "cpu"), np.zeros((3, 3), np.int32)
    program(x, integer(0))
    usual = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            program(x, integer(1))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)


PREFIX_SUMS = function(
    "%x: <99x256>",
    repeated(
        [("rows", "%x", "<99x256>")],
        """%before = stablehlo.dynamic_slice %rows, %i, %zero, sizes = [1, 256]
          : (<99x256>, tensor<i32>, tensor<i32>) -> <1x256>
        %own = stablehlo.dynamic_slice %rows, %next_i, %zero, sizes = [1, 256]
          : (<99x256>, tensor<i32>, tensor<i32>) -> <1x256>
        %sum = stablehlo.add %before, %own : <1x256>
        %next_rows = stablehlo.dynamic_update_slice %rows, %sum, %next_i, %zero
          : (<99x256>, <1x256>, tensor<i32>, tensor<i32>) -> <99x256>""",
        limit="%five",
    )
    + "\n return %r#1 : <99x256>",
)


@pytest.mark.parametrize("donate", [[], ["x"]])
def test_a_loop_that_reads_what_it_updates(build, donate):
    [x] = counted((99, 256))
    given = x.copy()
    [actual] = build(PREFIX_SUMS, donate=donate)(given)
    np.testing.assert_array_equal(actual, np.vstack([x[:6].cumsum(0), x[6:]]))
    assert donate or (given == x).all()


def test_state_is_carried_without_copies():
    program = ongrain.compile(PREFIX_SUMS, "cuda", donate=["x"])
    launches = program.simulate(*counted((99, 256))).kernels
    assert sum(launch.global_bytes for launch in launches) < 5 * 8 * 1024
    assert len(program.report.kernels) == len(program.kernels)


def test_a_counted_loop_never_waits_for_the_gpu(stand_in):
    program = ongrain.compile(PREFIX_SUMS, "cuda")
    program(*counted((99, 256)))
    assert stand_in.calls["cuMemcpyDtoHAsync"] == 1  # For the result.


def test_a_saved_loop_runs(tmp_path):
    ongrain.compile(PREFIX_SUMS, "cpu").save(tmp_path / "program")
    [x] = counted((99, 256))
    np.testing.assert_array_equal(ongrain.load(tmp_path / "program")(x)[5], x[:6].sum(0))


def test_branches_in_a_loop(build):
    cases = """%index = stablehlo.subtract %i, %one : tensor<i32>
      %next_y = "stablehlo.case"(%index) ({
        %doubled = stablehlo.add %y, %y : <4>
        stablehlo.return %doubled : <4>
      }, {
        %odd = stablehlo.compare GT, %n, %next_i : (tensor<i32>, tensor<i32>) -> tensor<i1>
        %picked = "stablehlo.if"(%odd) ({
          %flipped = stablehlo.reverse %y, dims = [0] : <4>
          stablehlo.return %flipped : <4>
        }, { stablehlo.return %y : <4> }) : (tensor<i1>) -> <4>
        stablehlo.return %picked : <4>
      }, {
        %moved = stablehlo.add %y, %x : <4>
        stablehlo.return %moved : <4>
      }) : (tensor<i32>) -> <4>"""
    body = repeated([("y", "%x", "<4>")], cases) + "\n return %r#1 : <4>"
    call, x = build(function("%x: <4>, %n: tensor<i32>", body, "ui8")), np.uint8([1, 2, 3, 50])
    for trips, expected in (1, 2 * x), (3, 4 * x), (5, 4 * x[::-1] + 2 * x):
        np.testing.assert_array_equal(call(x, integer(trips)), [expected])


def test_calls_in_a_loop_are_made_on_every_trip(build, monkeypatch):
    monkeypatch.setattr(custom_calls, "_FUNCTIONS", {})
    calls = []
    ongrain.register_custom_call("note", lambda _: calls.append(None))
    body = repeated([], "stablehlo.custom_call @note(%i) : (tensor<i32>) -> ()")
    build(function("%n: tensor<i32>", body + "\n return %n : tensor<i32>"))(integer(3))
    assert len(calls) == 3


def test_scf_with_scalars(build):
    body = """%limit = tensor.extract %n[] : tensor<i32>
      %zero = arith.constant 0 : i32
      %two = arith.constant 2 : i32
      %r:2 = scf.for %i = %zero to %limit step %two iter_args(%y = %x, %sum = %zero)
          -> (<3>, i32) : i32 {
        %w:2 = scf.while (%j = %zero, %z = %y) : (i32, <3>) -> (<3>, i32) {
          %more = arith.cmpi slt, %j, %i : i32
          scf.condition(%more) %z, %j : <3>, i32
        } do {
          ^bb0(%z: <3>, %j: i32):
          %added = arith.addf %z, %x : <3>
          %next = arith.addi %j, %two : i32
          scf.yield %next, %added : i32, <3>
        }
        %total = arith.addi %sum, %w#1 : i32
        scf.yield %w#0, %total : <3>, i32
      }
      %boxed = tensor.from_elements %r#1 : tensor<i32>
      return %r#0, %boxed : <3>, tensor<i32>"""
    [x] = counted((3,))
    y, total = build(function("%x: <3>, %n: tensor<i32>", body))(x, integer(7))
    assert (y.tolist(), total) == ((7 * x).tolist(), 12)


def test_loops_nested_too_deep_are_refused():
    opening = "%r{0} = scf.for %i{0} = %zero to %n step %one iter_args(%x{1} = %x{0}) -> <> {{"
    lines = ["%zero = arith.constant 0 : index", "%one = arith.constant 1 : index"]
    lines += ["%n = tensor.extract %trips[] : tensor<index>"]
    lines += [opening.format(depth, depth + 1) for depth in range(11)]
    lines += ["%r11 = arith.negf %x11 : <>"]
    lines += [f"scf.yield %r{depth} : <> }}" for depth in range(11, 0, -1)]
    source = function("%x0: <>, %trips: tensor<index>", "\n".join([*lines, "return %r0 : <>"]))
    with pytest.raises(ongrain.CompileError, match="nested more than 10 deep"):
        ongrain.compile(source, "cpu")


LOOKUP = function(
    "%table: <5x3>, %ids: tensor<4xi64>",
    """%empty = tensor.empty() : <4x3>
    %r = linalg.generic {iterator_types = ["parallel", "parallel"],
        indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>]}
        ins(%ids : tensor<4xi64>) outs(%empty : <4x3>) {
      ^bb0(%id: i64, %out: f32):
      %row = arith.index_cast %id : i64 to index
      %column = linalg.index 1 : index
      %zero = arith.constant 0 : index
      %five = arith.constant 5 : index
      %below = arith.cmpi slt, %row, %five : index
      cf.assert %below, "too large"
      %above = arith.cmpi sge, %row, %zero : index
      cf.assert %above, "negative"
      %element = tensor.extract %table[%row, %column] : <5x3>
      linalg.yield %element : f32
    } -> <4x3>
    return %r : <4x3>""",
)


def test_an_assertion_that_fails_is_an_error_with_its_message(build):
    call, [table] = build(LOOKUP), counted((5, 3))
    for ids, message in ([0, 1, 2, 1 << 40], "too large"), ([0, -1, 2, 3], "negative"):
        with pytest.raises(ongrain.RunError, match=f"assertion failed: {message}"):
            call(table, np.array(ids))
    np.testing.assert_array_equal(call(table, np.array([4, 0, 4, 2])), [table[[4, 0, 4, 2]]])


def test_an_assertion_that_is_proved_costs_nothing(stand_in):
    program = ongrain.compile(LOOKUP, "cuda", constants={"ids": np.array([4, 0, 4, 2])})
    program(*counted((5, 3)))
    assert (len(program.kernels), stand_in.calls["cuMemcpyDtoHAsync"]) == (1, 1)


def test_an_assertion_counts_only_where_its_branch_is_taken(build):
    body = """%flag = tensor.extract %bad[] : tensor<i1>
      %false = arith.constant false
      scf.if %flag { cf.assert %false, "it is bad" }
      return %bad : tensor<i1>"""
    call = build(function("%bad: tensor<i1>", body))
    assert call(np.array(False)) == [False]
    with pytest.raises(ongrain.RunError, match="it is bad"):
        call(np.array(True))
