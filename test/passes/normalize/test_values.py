"""Each kind of op keeps its value, by NumPy, and becomes the expected kinds of op."""

import re

import ml_dtypes
import numpy as np
import pytest


def function(arguments, body):
    """`<3x4>` is short for tensor<3x4xi32>, and `<3xf16>` for tensor<3xf16>."""
    results = body.rpartition("return")[2].partition(":")[2].strip()
    text = f"func.func @main({arguments}) -> ({results}) {{{body}}}"
    text = re.sub(r"(?<![\w>])<([\d?x]*[\d?])>", r"tensor<\1xi32>", text)
    return re.sub(r"(?<![\w>])<([\d?x]*(?:[if]\d+|bf16|index))>", r"tensor<\1>", text)


def generic(maps, kinds):
    loops = ", ".join("ijkl"[: len(kinds)])
    listed = ", ".join(f"affine_map<({loops}) -> ({each})>" for each in maps)
    names = ", ".join('"parallel"' if kind == "p" else '"reduction"' for kind in kinds)
    return f"linalg.generic {{indexing_maps = [{listed}], iterator_types = [{names}]}}"


def counting(*shape, dtype=np.int32):
    return (np.arange(np.prod(shape, dtype=int)) * 7 % 101 + 1).reshape(shape).astype(dtype)


def updated(array, where, piece):
    result = array.copy()
    result[where] = piece
    return result


@pytest.fixture
def check(normalize):
    def run(arguments, body, inputs, *expected, ops=None):
        program = normalize(function(arguments, body))
        for found, wanted in zip(program(*inputs), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)
            assert found.shape == np.shape(wanted)
        assert ops is None or program.ops == ops.split()
        return program

    return run


def test_a_chain_of_views(check):
    x = counting(4, 6, 5)
    body = """
      %e = tensor.empty() : <5x4x6>
      %t = linalg.transpose ins(%x : <4x6x5>) outs(%e : <5x4x6>) permutation = [2, 0, 1]
      %c = tensor.collapse_shape %t [[0, 1], [2]] : <5x4x6> into <20x6>
      %s = tensor.extract_slice %c[2, 4] [6, 1] [3, 1] : <20x6> to <6>
      %shape = arith.constant dense<[2, 3]> : <2xindex>
      %r = tensor.reshape %s(%shape) : (<6>, <2xindex>) -> <2x3>
      %f = tensor.empty() : <2x7x3>
      %b = linalg.broadcast ins(%r : <2x3>) outs(%f : <2x7x3>) dimensions = [1]
      return %b : <2x7x3>"""
    expected = x.transpose(2, 0, 1).reshape(20, 6)[2::3, 4].reshape(2, 1, 3).repeat(7, 1)
    check("%x: <4x6x5>", body, [x], expected, ops="view")


def test_a_chain_too_complex_for_one_map(normalize):
    x = expected = counting(7, 11)
    lines = ["%e = tensor.empty() : <11x7>"]
    for n in range(40):
        lines.append(f"""
          %t{n} = linalg.transpose ins(%x{n} : <7x11>) outs(%e : <11x7>) permutation = [1, 0]
          %c{n} = tensor.collapse_shape %t{n} [[0, 1]] : <11x7> into <77>
          %x{n + 1} = tensor.expand_shape %c{n} [[0, 1]] output_shape [7, 11] : <77> into <7x11>""")
        expected = expected.T.reshape(7, 11)
    program = normalize(function("%x0: <7x11>", "\n".join([*lines, "return %x40 : <7x11>"])))
    np.testing.assert_array_equal(program(x)[0], expected)


def test_dynamic_types_whose_sizes_fold(check):
    x = counting(4, 6)
    body = """
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %d = tensor.cast %x : <4x6> to <?x?>
      %n = tensor.dim %d, %zero : <?x?>
      %m = arith.subi %n, %one : index
      %ok = arith.cmpi sgt, %n, %one : index
      cf.assert %ok, "too short"
      %s = tensor.extract_slice %d[%one, 0] [%m, 6] [1, 1] : <?x?> to <?x6>
      %r = tensor.cast %s : <?x6> to <3x6>
      return %r : <3x6>"""
    check("%x: <4x6>", body, [x], x[1:], ops="view")


def test_an_extract_at_affine_indices_is_a_view(check):
    x = counting(5, 8)
    body = """
      %r = tensor.generate {
      ^bb0(%i: index, %j: index):
        %four = arith.constant 4 : index
        %row = arith.subi %four, %j : index
        %column = affine.apply affine_map<(i) -> ((i - 3) mod 8)>(%i)
        %v = tensor.extract %x[%row, %column] : <5x8>
        tensor.yield %v : i32
      } : <8x5>
      return %r : <8x5>"""
    check("%x: <5x8>", body, [x], np.roll(x, 3, 1)[::-1].T, ops="view")


def test_an_index_that_wraps_in_a_narrow_type_is_no_view(check):
    x = counting(300)
    body = """
      %r = tensor.generate {
      ^bb0(%i: index):
        %byte = arith.index_cast %i : index to i8
        %j = arith.index_castui %byte : i8 to index
        %v = tensor.extract %x[%j] : <300>
        tensor.yield %v : i32
      } : <300>
      return %r : <300>"""
    check("%x: <300>", body, [x], x[np.arange(300) % 256], ops="generic")


@pytest.mark.parametrize("start", [-11, 0, 6])
def test_affine_arithmetic_on_data(check, start):
    body = """
      %v = tensor.extract %n[] : <index>
      %r = tensor.generate {
      ^bb0(%i: index):
        %a = affine.apply affine_map<(i)[n] -> ((i + n) mod 4 + (i + n) floordiv 3 * 10)>(%i)[%v]
        %b = affine.min affine_map<(a, i)[n] -> (a, (i + n) ceildiv 2 * 9)>(%a, %i)[%v]
        tensor.yield %b : index
      } : <9xindex>
      return %r : <9xindex>"""
    k = np.arange(9) + start
    check("%n: <index>", body, [np.array(start)], np.minimum(k % 4 + k // 3 * 10, -(-k // 2) * 9))


@pytest.mark.parametrize(
    ("element", "dtype"), [("i32", np.int32), ("bf16", ml_dtypes.bfloat16), ("i1", bool)]
)
def test_views_of_a_constant_fold(check, element, dtype):
    x = (counting(3, 4) % 5).astype(dtype)
    text = str((x.astype(float) if element == "bf16" else x).tolist()).lower()
    body = f"""
      %x = arith.constant dense<{text}> : <3x4x{element}>
      %e = tensor.empty() : <4x3x{element}>
      %t = {generic(["2 - j, i", "i, j"], "pp")} ins(%x : <3x4x{element}>)
          outs(%e : <4x3x{element}>) {{
        ^bb0(%a: {element}, %o: {element}): linalg.yield %a : {element}
      }} -> <4x3x{element}>
      %r = "layout.view"(%t) {{map = affine_map<(i) -> (i mod 4, i floordiv 4)>}}
          : (<4x3x{element}>) -> <11x{element}>
      return %t, %r : <4x3x{element}>, <11x{element}>"""
    check("", body, [], x[::-1].T, x[::-1].ravel()[:11], ops="")


@pytest.mark.parametrize(
    "spans",
    [
        [(0, 3), (3, 4), (4, 12)],
        [(5, 12), (0, 5)],
        [(11, 12), (0, 11)],
        [(6, 8), (8, 10), (2, 6)],
        [(0, 12)] * 3,
        [(n, n + 1) for n in [*range(4, 12), *range(4)]],
        [(n, n + 1) for n in range(11, -1, -1)],
        [(n, n + 3) for n in range(10)],
        [(7, 9), (0, 1), (3, 8)],
    ],
)
def test_shifted_slices_of_one_tensor_are_a_view(check, spans):
    x = counting(3, 12)
    expected = np.concatenate([x[:, a:b] for a, b in spans], 1)
    types, result = [f"<3x{b - a}>" for a, b in spans], f"<3x{expected.shape[1]}>"
    lines = [
        f"%s{n} = tensor.extract_slice %x[0, {a}] [3, {b - a}] [1, 1] : <3x12> to {types[n]}"
        for n, (a, b) in enumerate(spans)
    ]
    pieces = ", ".join(f"%s{n}" for n in range(len(spans)))
    lines += [f"%r = tensor.concat dim(1) {pieces} : ({', '.join(types)}) -> {result}"]
    body = "\n".join([*lines, f"return %r : {result}"])
    check("%x: <3x12>", body, [x], expected, ops="" if np.array_equal(x, expected) else "view")


def test_interleaving_by_strided_inserts_is_one_concat(check):
    a, b = counting(3, 4), -counting(3, 4)
    body = """
      %e = tensor.empty() : <3x8>
      %0 = tensor.insert_slice %a into %e[0, 0] [3, 4] [1, 2] : <3x4> into <3x8>
      %1 = tensor.insert_slice %b into %0[0, 1] [3, 4] [1, 2] : <3x4> into <3x8>
      return %1 : <3x8>"""
    expected = np.stack([a, b], 2).reshape(3, 8)
    check("%a: <3x4>, %b: <3x4>", body, [a, b], expected, ops="view view concat view")


def test_inserted_scalars_and_a_used_empty(check):
    body = """
      %one = arith.constant 1 : index
      %three = arith.constant 3 : index
      %v = tensor.extract %x[%three] : <5>
      %w = arith.muli %v, %v : i32
      %e = tensor.empty() : <4>
      %0 = tensor.insert %v into %e[%three] : <4>
      %1 = tensor.insert %w into %0[%one] : <4>
      %2 = tensor.from_elements %w, %v, %v, %w, %w, %w : <2x3>
      %3 = tensor.splat %w : <2>
      return %1, %2, %3 : <4>, <2x3>, <2>"""
    v = counting(5)[3]
    w = v * v
    check("%x: <5>", body, [counting(5)], [0, w, 0, v], [[w, v, v], [w, w, w]], [w, w])


@pytest.mark.parametrize("offset", [0, 2, 3])
def test_dynamic_offsets(check, offset):
    x, piece = counting(4, 10), -counting(3)
    body = """
      %v = tensor.extract %n[] : <i64>
      %i = arith.index_cast %v : i64 to index
      %s = tensor.extract_slice %x[1, %i] [2, 3] [2, 3] : <4x10> to <2x3>
      %u = tensor.insert_slice %p into %x[%i, %i] [1, 3] [1, 2] : <3> into <4x10>
      return %s, %u : <2x3>, <4x10>"""
    sliced = x[1::2, offset : offset + 7 : 3]
    inserted = updated(x, np.s_[offset, offset : offset + 5 : 2], piece)
    inputs = [x, piece, np.array(offset)]
    check("%x: <4x10>, %p: <3>, %n: <i64>", body, inputs, sliced, inserted)


def test_a_pad_that_depends_on_the_index(check):
    x = counting(2, 3)
    body = """
      %r = tensor.pad %x low[1, 0] high[2, 2] {
      ^bb0(%i: index, %j: index):
        %k = affine.apply affine_map<(i, j) -> (-10 * i - j)>(%i, %j)
        %v = arith.index_cast %k : index to i32
        tensor.yield %v : i32
      } : <2x3> to <5x5>
      return %r : <5x5>"""
    i, j = np.indices((5, 5))
    check("%x: <2x3>", body, [x], updated(-10 * i - j, np.s_[1:3, :3], x))


def test_negative_padding_crops(check):
    x = counting(4, 5)
    body = """
      %nine = arith.constant -9 : i32
      %r = tensor.pad %x low[1, -2] high[-2, -1] {
      ^bb0(%i: index, %j: index): tensor.yield %nine : i32
      } : <4x5> to <3x2>
      %s = tensor.pad %x low[-1, -2] high[0, 1] {
      ^bb0(%i: index, %j: index): tensor.yield %nine : i32
      } : <4x5> to <3x4>
      return %r, %s : <3x2>, <3x4>"""
    padded = np.pad(x, 1, constant_values=-9)
    check("%x: <4x5>", body, [x], padded[:3, 3:5], padded[2:5, 3:])


def test_a_splat_of_one_element_is_a_view(check):
    body = """
      %two = arith.constant 2 : index
      %v = tensor.extract %x[%two] : <5>
      %r = tensor.splat %v : <2x3>
      return %r : <2x3>"""
    check("%x: <5>", body, [counting(5)], np.full((2, 3), counting(5)[2]), ops="view")


def test_pack_and_unpack(check):
    x = counting(5, 7, 2)
    tiling = "outer_dims_perm = [2, 0, 1] inner_dims_pos = [1, 0] inner_tiles = [4, 3]"
    body = f"""
      %nine = arith.constant -9 : i32
      %e = tensor.empty() : <2x2x2x4x3>
      %p = linalg.pack %x padding_value(%nine : i32) {tiling} into %e : <5x7x2> -> <2x2x2x4x3>
      %n = arith.addi %p, %p : <2x2x2x4x3>
      %u = linalg.unpack %n {tiling} into %x : <2x2x2x4x3> -> <5x7x2>
      return %p, %u : <2x2x2x4x3>, <5x7x2>"""
    padded = np.pad(x, [(0, 1), (0, 1), (0, 0)], constant_values=-9)
    packed = padded.reshape(2, 3, 2, 4, 2).transpose(4, 0, 2, 3, 1)
    check("%x: <5x7x2>", body, [x], packed, 2 * x)


def test_gather_and_bitcast(check):
    x, where = counting(4, 3, 5), np.array([[3, 0], [1, 4]], np.int32)
    body = """
      %g = tensor.gather %x[%w] gather_dims([0, 2]) : (<4x3x5>, <2x2>) -> <2x1x3x1>
      %f = tensor.bitcast %w : <2x2> to <2x2xf32>
      return %g, %f : <2x1x3x1>, <2x2xf32>"""
    gathered = x[where[:, 0], :, where[:, 1]].reshape(2, 1, 3, 1)
    check("%x: <4x3x5>, %w: <2x2>", body, [x, where], gathered, where.view(np.float32))


@pytest.mark.parametrize("shape", [(3, 5, 2), (3, 1, 2)])
def test_softmax(normalize, shape):
    x, kind = counting(*shape, dtype=np.float32) * 3, "<{}x{}x{}xf32>".format(*shape)
    body = f"""
      %r = linalg.softmax dimension(1) ins(%x : {kind}) outs(%x : {kind}) -> {kind}
      return %r : {kind}"""
    powers = np.exp(x.astype(float))
    [found] = normalize(function(f"%x: {kind}", body))(x)
    np.testing.assert_allclose(found, powers / powers.sum(1, keepdims=True), 1e-6, 1e-30)


@pytest.mark.parametrize("flag", [False, True])
def test_branches_become_selects(check, flag):
    x = counting(6)
    body = """
      %c = tensor.extract %flag[] : <i1>
      %e = tensor.empty() : <6>
      %m = linalg.map ins(%x : <6>) outs(%e : <6>) (%a: i32, %o: i32) {
        %limit = arith.constant 20 : i32
        %small = arith.cmpi slt, %a, %limit : i32
        %v = scf.if %small -> i32 {
          %square = arith.muli %a, %a : i32
          scf.yield %square : i32
        } else {
          scf.yield %limit : i32
        }
        linalg.yield %v : i32
      }
      %r = scf.if %c -> <6> { scf.yield %m : <6> } else { scf.yield %x : <6> }
      return %r : <6>"""
    expected = np.where(x < 20, x * x, 20) if flag else x
    check("%x: <6>, %flag: <i1>", body, [x, np.array(flag)], expected, ops="generic generic")


def test_a_long_scalar_chain_is_not_repeated_in_every_body(check):
    lines = ["%s0 = tensor.extract %n[] : <i32>", "%k = arith.constant 3 : i32"]
    for n in range(200):
        lines.append(f"""
          %s{n + 1} = arith.addi %s{n}, %k : i32
          %f{n} = tensor.splat %s{n + 1} : <4>
          %x{n + 1} = arith.addi %x{n}, %f{n} : <4>""")
    body = "\n".join([*lines, "return %x200 : <4>"])
    expected = counting(4) + sum(5 + 3 * n for n in range(1, 201))
    program = check("%x0: <4>, %n: <i32>", body, [counting(4), np.int32(5)[...]], expected)
    assert program.text.count("arith.addi") < 200 * 20


def test_results_with_their_own_maps(check):
    x, old = counting(3, 4), -counting(4, 3)
    body = f"""
      %e = tensor.empty() : <3x9>
      %zero = arith.constant 0 : i32
      %f = tensor.splat %zero : <1x4>
      %r:3 = {generic(["i, j", "j, i", "2 - i, 2 * j + 1", "0, j"], "pp")}
          ins(%x : <3x4>) outs(%old, %e, %f : <4x3>, <3x9>, <1x4>) {{
        ^bb0(%a: i32, %b: i32, %c: i32, %d: i32):
        %i = linalg.index 0 : index
        %k = arith.index_cast %i : index to i32
        %p = arith.muli %a, %b : i32
        %q = arith.addi %b, %k : i32
        %s = arith.addi %d, %a : i32
        linalg.yield %p, %q, %s : i32, i32, i32
      }} -> (<4x3>, <3x9>, <1x4>)
      return %r#0, %r#1, %r#2 : <4x3>, <3x9>, <1x4>"""
    spread = updated(np.zeros((3, 9)), np.s_[::-1, 1::2], old.T + np.arange(3)[:, None])
    check("%x: <3x4>, %old: <4x3>", body, [x, old], x.T * old, spread, x.sum(0, keepdims=True))


@pytest.mark.parametrize(
    ("combiner", "reference"),
    [
        ("addi", np.add),
        ("muli", np.multiply),
        ("andi", np.bitwise_and),
        ("ori", np.bitwise_or),
        ("xori", np.bitwise_xor),
        ("maxsi", np.maximum),
        ("minsi", np.minimum),
        ("maxui", np.maximum),
        ("minui", np.minimum),
        ("addf", np.add),
        ("mulf", np.multiply),
        ("maximumf", np.maximum),
        ("minimumf", np.minimum),
        ("maxnumf", np.fmax),
        ("minnumf", np.fmin),
    ],
)
def test_an_init_is_combined_afterwards(normalize, combiner, reference):
    element, dtype = ("f32", np.float32) if combiner.endswith("f") else ("i8", np.int8)
    ends = [-0.0, np.nan, np.inf, -np.inf] if element == "f32" else [0, -1, 127, -128]
    data = np.array([[*ends, 3], [*ends, -5], [*ends, 6]], dtype)
    body = f"""
      %r = linalg.reduce {{arith.{combiner}}} ins(%x : <2x5x{element}>) outs(%b : <5x{element}>)
          dimensions = [0]
      return %r : <5x{element}>"""
    program = normalize(function(f"%x: <2x5x{element}>, %b: <5x{element}>", body))
    rows = data.view(np.uint8) if combiner.endswith("ui") else data
    expected = reference(reference(rows[0], rows[1]), rows[2]).view(dtype)
    assert program(data[1:], data[0])[0].tobytes() == expected.tobytes()
    assert program.ops == ["generic", "generic"] and "linalg.fill" in program.text


def test_another_combiner_keeps_its_init_and_order(check):
    x, start = counting(3, 4, 2), counting(4)
    body = f"""
      %r = {generic(["i, j, k", "j"], "rpr")} ins(%x : <3x4x2>) outs(%b : <4>) {{
        ^bb0(%a: i32, %s: i32):
        %d = arith.addi %s, %s : i32
        %n = arith.subi %a, %d : i32
        linalg.yield %n : i32
      }} -> <4>
      return %r : <4>"""
    expected = start
    for row in x.transpose(0, 2, 1).reshape(6, 4):
        expected = row - 2 * expected
    check("%x: <3x4x2>, %b: <4>", body, [x, start], expected, ops="generic")


@pytest.mark.parametrize(("element", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_narrow_products_accumulate_in_f32(check, element, dtype):
    a, b = counting(2, 600, dtype=dtype) / dtype(16), counting(600, 3, dtype=dtype) / dtype(16)
    bias, kinds = counting(2, 3, dtype=dtype), f"<2x600x{element}>, <600x3x{element}>"
    result = f"<2x3x{element}>"
    body = f"""
      %r = linalg.matmul ins(%a, %b : {kinds}) outs(%c : {result}) -> {result}
      return %r : {result}"""
    expected = (a.astype(float) @ b.astype(float) + bias.astype(float)).astype(dtype)
    arguments = f"%a: <2x600x{element}>, %b: <600x3x{element}>, %c: {result}"
    check(arguments, body, [a, b, bias], expected, ops="generic generic")


@pytest.mark.parametrize("width", [1, 3])
def test_a_convolution_that_ignores_the_end_of_its_input(check, width):
    x, w = counting(9), counting(width)
    body = f"""
      %zero = arith.constant dense<0> : <5>
      %r = linalg.conv_1d ins(%x, %w : <9>, <{width}>) outs(%zero : <5>) -> <5>
      return %r : <5>"""
    check(f"%x: <9>, %w: <{width}>", body, [x, w], np.correlate(x, w)[:5])


def test_reductions_of_a_splat_and_of_nothing(check):
    b = counting(3)
    body = """
      %sevens = arith.constant dense<7> : <3x5>
      %r = linalg.reduce {arith.addi} ins(%sevens : <3x5>) outs(%b : <3>) dimensions = [1]
      %n = linalg.reduce {arith.muli} ins(%none : <3x0>) outs(%b : <3>) dimensions = [1]
      %c = tensor.concat dim(1) %none, %sevens, %none : (<3x0>, <3x5>, <3x0>) -> <3x5>
      %z = arith.addi %none, %none : <3x0>
      %s = tensor.extract_slice %b[1] [0] [1] : <3> to <0>
      return %r, %n, %c, %z, %s : <3>, <3>, <3x5>, <3x0>, <0>"""
    none = counting(3, 0)
    check("%b: <3>, %none: <3x0>", body, [b, none], b + 35, b, np.full((3, 5), 7), none, b[:0])
