"""Complex numbers and FFTs."""

import pytest

import ongrain

torch = pytest.importorskip("torch")

from ongrain.compiler.frontends.pytorch import history  # noqa: E402

from .tables import check, check_gradients  # noqa: E402


def test_arguments_and_results_with_any_strides_and_flags():
    table = {
        "arithmetic": lambda z, w, x: (z * w + 2j) / (x - w) - z.exp() * x,
        "conjugates": lambda z, w, x: [
            z.conj() * 2,
            w.imag + 1,
            z.conj().imag * x,
            w.conj().real + x,
        ],
        "moves": lambda z, w, x: torch.cat([z, x, w])[1::2].T.sum(0),
        "product": lambda z, w, x: z @ w.mH,
        "polar form": lambda z, w, x: [z.abs(), w.angle(), torch.polar(x.abs(), x), z == w],
        "transforms": lambda z, w, x: [torch.fft.ifft2(w, norm="ortho"), torch.fft.irfft(z, 7, 0)],
    }
    z, w = torch.randn(5, 6, dtype=torch.cfloat).T[::2], torch.randn(3, 5, dtype=torch.cfloat)
    check(table, z, w.conj(), torch.randn(3, 5))


@pytest.mark.parametrize(("fallback", "programs"), [(True, 3), (False, 1)])
def test_transforms_are_left_to_pytorch_if_allowed(fallback, programs):
    def filtered(x):
        return torch.fft.irfft(torch.fft.rfft(x + 1), 7, 0).relu()

    x, options = torch.randn(3, 10), {"fallback": fallback}
    torch.compiler.reset()
    found = torch.compile(filtered, backend="ongrain", options=options)(x)
    torch.testing.assert_close(found, filtered(x))
    assert (len(history()[-1].reports), history()[-1].fallbacks) == (programs, [])


def test_an_input_that_changes():
    def turn(z):
        z.mul_(1j)[0] += 1
        return z.real * 2

    ours = torch.randn(3, 4, dtype=torch.cdouble)
    theirs, run = ours.clone(), torch.compile(turn, backend="ongrain", options={"fallback": False})
    torch.testing.assert_close((run(ours), ours), (turn(theirs), theirs))


@pytest.mark.slow
def test_gradients():
    table = {
        "filter": lambda x, y: torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(y), 7),
        "power": lambda x, y: torch.fft.fft(torch.complex(x, y), dim=0).abs() ** 2,
    }
    check_gradients(table, torch.randn(3, 7), torch.randn(3, 7))


class Listener(torch.nn.Module):
    """Whisper's spectrogram, turned as by Llama's rotary embedding."""

    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.hann_window(400))
        self.register_buffer("turns", torch.polar(torch.ones(100), torch.arange(100.0)))

    def forward(self, samples):
        power = torch.stft(samples, 400, 160, window=self.window, return_complex=True).abs() ** 2
        pairs = torch.view_as_complex(power[:, :200].mT.reshape(2, -1, 100, 2).contiguous())
        return torch.view_as_real(pairs * self.turns).flatten(2)


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
def test_a_module_with_complex_numbers_inside(target):
    module, samples = Listener(), torch.randn(2, 1000) / 10
    program = ongrain.compile(module, target, [samples])
    found = program(samples) if target == "cpu" else program.simulate(samples).outputs[0]
    torch.testing.assert_close(torch.as_tensor(found), module(samples), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
class Filter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("taps", torch.randn(5, dtype=torch.complex64))
        self.register_buffer("total", torch.zeros(5, dtype=torch.complex64))

    def forward(self, z, gain):
        self.total.add_(z.sum(0))
        return (z * self.taps * gain).conj().T, z.abs()


@pytest.mark.parametrize("rows", [None, pytest.param("rows", marks=pytest.mark.slow)])
def test_complex_arguments_and_results(rows):
    model, z, gain = Filter(), torch.randn(5, 3, dtype=torch.complex64).T, torch.randn(5)
    shapes = rows and {"z": {0: ongrain.Dim(rows)}}
    program = ongrain.compile(model, example_inputs=[z, gain], dynamic_shapes=shapes)
    assert [spec.dtype for spec in program.inputs] == ["complex64", "float32", "complex64"]
    z = z[:2] if rows else z
    found = program(z, gain, model.total.clone())
    torch.testing.assert_close(found, (*model(z, gain), model.total))


def test_frozen_complex_weights():
    module, samples = Listener(), torch.randn(2, 1000) / 10
    run = torch.compile(module, backend="ongrain", options={"fallback": False, "freeze": True})
    with torch.no_grad():
        torch.testing.assert_close(run(samples), module(samples), rtol=1e-4, atol=1e-4)
