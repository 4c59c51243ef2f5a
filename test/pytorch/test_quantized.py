"""PT2E's ops and weight-only products, against eager."""

import pytest

import ongrain

torch = pytest.importorskip("torch")
pytest.importorskip("torch.ao.quantization.fx._decomposed")

ops = torch.ops.quantized_decomposed
SIGNED, UNSIGNED = (-128, 127, torch.int8), (0, 255, torch.uint8)


def round_trips(x, scales, zeros):
    found = []

    def both(quantize, dequantize, *parameters, last=()):
        codes = quantize(x, *parameters)
        found.extend([codes, dequantize(codes, *parameters, *last)])

    both(ops.quantize_per_tensor, ops.dequantize_per_tensor, 0.1, 3, -100, 100, torch.int8)
    for choose in ops.choose_qparams, ops.choose_qparams_symmetric:
        found.extend(chosen := choose.tensor(x, 0, 255, 1e-7, torch.uint8))
        both(ops.quantize_per_tensor.tensor, ops.dequantize_per_tensor.tensor, *chosen, *UNSIGNED)
    columns = scales[:, 0], zeros[:, 0], 0
    both(ops.quantize_per_channel, ops.dequantize_per_channel, *columns, *SIGNED)
    found.extend(chosen := ops.choose_qparams_per_token_asymmetric(x, torch.int8))
    both(ops.quantize_per_token, ops.dequantize_per_token, *chosen, *SIGNED, last=[x.dtype])
    found.append(ops.choose_qparams_per_token(x, torch.int8)[0].float())
    groups = scales, zeros, -8, 7, torch.int8, 16
    both(ops.quantize_per_channel_group, ops.dequantize_per_channel_group, *groups, last=[x.dtype])
    return found


def test_codes_are_eagers():
    x = torch.randn(5, 48).mul(100).round() / 20
    arguments = x, torch.rand(5, 3) / 4, torch.randint(-5, 5, (5, 3))
    compiled = torch.compile(round_trips, backend="ongrain", options={"fallback": False})
    torch.testing.assert_close(compiled(*arguments), round_trips(*arguments), rtol=0, atol=0)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


class Linear(torch.nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form, groups = form, 4 if form == "groups" else 1
        most = 8 if form == "groups" else 128
        self.codes = torch.nn.Buffer(torch.randint(-most, most, (192, 128), dtype=torch.int8))
        self.scales = torch.nn.Buffer(torch.rand(192, groups) / 100)
        self.zeros = torch.nn.Buffer(torch.randint(-3, 3, (192, groups)))

    def forward(self, x):
        if self.form == "weights":
            return torch._weight_int8pack_mm(x, self.codes, self.scales[:, 0])
        if self.form == "integers":
            return torch._int_mm((x * 20).to(torch.int8), self.codes.t())
        if self.form == "static":
            x = ops.dequantize_per_tensor(
                ops.quantize_per_tensor(x, 0.03, 9, *SIGNED), 0.03, 9, *SIGNED
            )
        elif self.form == "dynamic":
            given = *ops.choose_qparams.tensor(x, 0, 255, 1e-7, torch.uint8), *UNSIGNED
            x = ops.dequantize_per_tensor.tensor(ops.quantize_per_tensor.tensor(x, *given), *given)
        else:
            given = *ops.choose_qparams_per_token_asymmetric(x, torch.int8), *SIGNED
            x = ops.dequantize_per_token(ops.quantize_per_token(x, *given), *given, x.dtype)
        if self.form == "groups":
            given = self.scales, self.zeros, -8, 7, torch.int8, 32, x.dtype
            return x @ ops.dequantize_per_channel_group(self.codes, *given).t()
        given = self.scales[:, 0], self.zeros[:, 0], 0, *SIGNED
        return torch.nn.functional.linear(x, ops.dequantize_per_channel(self.codes, *given))


@pytest.mark.parametrize(
    "form", ["static", *map(slow, ["weights", "groups", "integers", "dynamic", "tokens"])]
)
def test_constant_weights_stay_narrow(form, tmp_path):
    layer, x = Linear(form), torch.randn(24, 128)
    torch.export.save(torch.export.export(layer, (x,)), exported := tmp_path / "layer.pt2")
    program = ongrain.compile(exported, "cpu")
    torch.testing.assert_close(program(x), layer(x), rtol=1e-4, atol=1e-4)
    stored = sum(each.bytes for each in program.report.tensors if each.role == "constant")
    assert stored < 1.5 * layer.codes.nbytes
    if form != "weights":  # Its activations are not rounded.
        kernels = ongrain.compile(exported, "cpu:x86-64-v3").kernels
        assert any("vpmadd" in kernel.code for kernel in kernels)


class Shifted(torch.nn.Module):
    def __init__(self, zeros):
        super().__init__()
        self.zeros = torch.nn.Buffer(zeros)
        self.codes = torch.nn.Buffer(torch.randint(-9, 9, (32, 16), dtype=torch.int8))

    def forward(self, x):
        return (x.float() - self.zeros[: x.shape[0], None]) @ self.codes.float()


@pytest.mark.parametrize(("step", "is_symbolic"), [(30, False), slow(0.5, False), slow(1, True)])
def test_constants_that_are_no_zero_points(step, is_symbolic):
    layer, x = Shifted(torch.arange(64.0) * step), torch.randint(-9, 9, (7, 32), dtype=torch.int8)
    shapes = [{0: ongrain.Dim("rows", min=2, max=60)}] if is_symbolic else None
    assert torch.equal(ongrain.compile(layer, "cpu", [x], dynamic_shapes=shapes)(x), layer(x))
