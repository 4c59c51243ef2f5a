"""What the report says of a kernel's ops, and of why a copy is there."""

ADD = "%0 = stablehlo.add %a, %b : <96x160>\nreturn %0 : <96x160>"
MIXED = {"input_layouts": [(1, 0), (0, 1)]}


def test_each_op_is_listed_once(report):
    body = """%0 = stablehlo.transpose %a, dims = [1, 0] : (<160x96>) -> <96x160>
        %1 = stablehlo.add %0, %b : <96x160>
        return %1 : <96x160>"""
    [kernel] = report("%a: <160x96>, %b: <96x160>", body).kernels
    assert kernel.ops == ["stablehlo.transpose", "stablehlo.add"]


def test_ops_that_share_a_location_are_told_apart(report):
    body = """%0 = stablehlo.tanh %a : <9> loc("model.py":3:1)
        %1 = stablehlo.tanh %0 : <9> loc("model.py":3:1)
        return %1 : <9>"""
    assert report("%a: <9>", body).kernels[0].ops == ["stablehlo.tanh"] * 2


def test_a_change_of_layout_is_not_taken_for_the_op_that_wants_it(report):
    found = report("%a: <96x160>, %b: <96x160>", ADD, fusion="block", **MIXED)
    assert [(k.ops, k.moves_only) for k in found.kernels] == [
        (["layout.copy"], True),
        (["stablehlo.add"], False),
    ]
    [copy] = found.copies
    assert copy.cause.startswith("copies argument 'b' into a temporary of shape [96, 160]")
    assert "fusion='block'" in copy.cause


def test_a_lone_transpose_says_that_nothing_could_carry_it(report):
    body = "%0 = stablehlo.transpose %a, dims = [1, 0] : (<5x7>) -> <7x5>\nreturn %0 : <7x5>"
    assert report("%a: <5x7>", body).copies[0].cause == (
        "rearranges argument 'a' into result 'result0' (there is no arithmetic to fuse it with)"
    )


def test_nothing_is_predicted_for_a_cpu(report):
    [kernel] = report("%a: <96x160>, %b: <96x160>", ADD, target="cpu").to_dict()["kernels"]
    assert (kernel["predicted"], kernel["modelled"]) == (None, None)
