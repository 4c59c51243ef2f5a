"""Where PyTorch's own tracing or decompositions differ from eager mode, which is the reference."""

from math import inf, nan

import pytest

import ongrain

torch = pytest.importorskip("torch")

from ongrain.compiler.frontends.pytorch import history  # noqa: E402

from .tables import check, check_gradients, numbered  # noqa: E402

F = torch.nn.functional


def compiled(function):
    return torch.compile(function, backend="ongrain", options={"fallback": False})


def test_operands_and_terms_that_are_scaled_by_zero_are_not_read():
    table = {
        "addmm": lambda x, bad: [
            torch.addmm(x[0], bad, x.T @ x, alpha=0, beta=n) for n in (0, 1, 2)
        ],
        "addmv": lambda x, bad: torch.addmv(x[:, 0], bad, x[0], alpha=0),
        "baddbmm": lambda x, bad: torch.baddbmm(x[:, :1], bad[None], x.T[None], alpha=0),
        "activated": lambda x, bad: torch._addmm_activation(x[:, 0] - 50, bad, x.T, alpha=0),
        "beta": lambda x, bad: [
            torch.addmv(bad[:, 0], x, x[0], beta=0),
            torch.addr(bad, x[:, 0], x[0], beta=0),
            torch.baddbmm(bad[:, :1], x[None], x.T[None], beta=0),
        ],
    }
    references = {  # BLAS defines these, but not every library follows it.
        "addmm": lambda x, bad: [(x[0] * n).repeat(9, 1) for n in (0, 1, 2)],
        "addmv": lambda x, bad: x[:, 0].clone(),
        "baddbmm": lambda x, bad: x[:, :1].repeat(1, 1, 9),
        "activated": lambda x, bad: (x[:, 0] - 50).relu().repeat(9, 1),
    }
    check(table, numbered(9, 11), torch.full((9, 11), nan), references=references)


def test_results_that_are_the_operand_or_a_view_of_it():
    def change(tensors):
        F.dropout(tensors[0], 0.5, training=False).add_(1)
        F.dropout(tensors[1], 0.0).add_(1)
        F.dropout2d(tensors[2], 0.5, training=False).add_(1)
        F.alpha_dropout(tensors[3], 0.5).add_(1)
        tensors[4].unsafe_chunk(2, -1)[1].add_(1)
        tensors[5].unsafe_split_with_sizes([1, 2], 1)[0].add_(1)
        return F.dropout(tensors[6], 0.5, training=False)

    ours, eager = ([torch.zeros(2, 3, 1, 4) for _ in range(7)] for _ in "ab")
    assert compiled(change)(ours).data_ptr() == ours[6].data_ptr()
    change(eager)
    torch.testing.assert_close(ours, eager)


def test_dropout_gives_its_operand_in_an_exported_program():
    class Model(torch.nn.Module):
        def forward(self, x):
            y = x * 2
            F.dropout(y, 0.5, training=False).add_(1)
            return y

    x = numbered(2, 3)
    assert torch.equal(ongrain.compile(Model(), example_inputs=[x])(x), x * 2 + 1)


def test_noise_is_drawn_in_the_order_of_memory():
    def drop(x):
        return F.alpha_dropout(x, 0.5, training=True), F.dropout(x + 1, inplace=True)

    def seeded(function):
        torch.manual_seed(1)
        return function(torch.arange(60.0).view(3, 4, 5).permute(1, 2, 0))

    torch.testing.assert_close(seeded(compiled(drop)), seeded(drop))


def test_other_back_ends_keep_their_kernels():
    kernels = dict(torch.ops.aten.dropout.default.py_kernels)
    compiled(torch.neg)(torch.ones(2))
    assert torch.ops.aten.dropout.default.py_kernels == kernels


def test_max_pool_picks_the_last_nan_or_the_first_of_the_largest():
    image = torch.tensor([nan, -inf, -inf, 2, 2, 1, -inf])[
        numbered(2, 1, 5, 6, dtype=torch.long) % 7
    ]
    image[1, 0, :3, :3] = -inf
    table = {
        "2-D": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        "3-D": lambda x: F.max_pool3d(x, (1, 2, 2), 1, (0, 1, 0), (1, 2, 1), return_indices=True),
    }
    check(table, image)
    check_gradients({"1-D": lambda x: F.max_pool1d(x[:, 0], 4, 2)}, image)


def test_what_is_not_finite_spreads_no_further_than_in_eager_mode():
    def with_infinity(x):
        return torch.where(x == x.flatten()[0], inf, x)

    grid = torch.tensor([[[[1.0, 1.0], [1.2, 0.6], [3, -3]]]])
    table = {
        "dropout": lambda x: F.dropout(with_infinity(x), 1.0),
        "grid": lambda x: [
            F.grid_sample(with_infinity(x), grid, "bilinear", padding, True)
            for padding in ("zeros", "border")
        ],
        "softmax": lambda x: torch._softmax_backward_data(with_infinity(x), x + 1, -1, x.dtype),
        "margin": lambda x: F.multi_margin_loss(torch.where(x > 9, nan, x)[0, 0], torch.arange(4)),
        "bins": lambda x: torch.ops.aten._adaptive_avg_pool2d_backward(
            with_infinity(x[..., :3, :2]), x
        ),
        "one window": lambda x: F.adaptive_max_pool3d(torch.where(x > 9, nan, x), 1, True),
    }
    check(table, numbered(1, 1, 4, 5))


def test_gradients():
    target, weights = torch.tensor([1, 1, -100]), torch.tensor([1.0, 0, 2, 3])
    labels = torch.tensor([[3, 1, -1, 2], [-1, 0, 1, 2], [2, 2, 0, -1]])
    table = {
        "weightless targets": lambda x: F.nll_loss(x[0, 0], target, weights),
        "labels that end": lambda x: F.multilabel_margin_loss(
            x[0, 0] / 9, labels, reduction="none"
        ),
        "margin": lambda x: F.multi_margin_loss(x[0, 0], target.abs() % 3, 2, 1.0, weights),
        "wide output padding": lambda x: F.conv_transpose2d(x, x, output_padding=2, dilation=3),
    }
    check_gradients(table, numbered(1, 1, 3, 4))


def test_a_number_is_rounded_to_16_bits_where_that_matters():
    table = {
        "remainders": lambda x: [x % 0.1, x.fmod(0.1), 1000.1 % x, x % x[0].double().sqrt()],
        "power": lambda x: [1.0001**x, x**3.0001],
        "not rounded": lambda x: torch.ops.aten.threshold_backward(x, x, 0.09997),
    }
    check(table, torch.tensor([0.1, 1, 2049, -300], dtype=torch.half))


def test_a_decomposition_that_overflows_falls_back():
    x = numbered(3) / 7
    with pytest.warns(UserWarning, match="round"):
        found = torch.compile(lambda: x.round(decimals=25), backend="ongrain")()
    assert torch.equal(found, x.round(decimals=25))


def test_evenly_spaced_integers():
    table = {
        "long": lambda x: torch.linspace(0, 2**40 + 4, 5, dtype=torch.long),
        "truncated ends": lambda x: torch.linspace(4.3, -3.9, 8, dtype=torch.int32),
        "from tensors": lambda x: torch.linspace(x[0], x[1], 3, dtype=torch.long),
    }
    check(table, torch.tensor([0.9, 4.9]))


def test_writing_to_the_diagonal_of_a_view():
    def shift(x):
        y = x * 2
        y[1].diagonal().add_(1)
        y[:, 1:, ::2].diagonal(-1, 2, 0).mul_(3)
        return y

    check({"shift": shift}, numbered(3, 4, 5))


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimizer_step_is_compiled(foreach):
    def train(wrap):
        weights = [torch.arange(6.0).view(2, 3).requires_grad_(), torch.ones(5, requires_grad=True)]
        step = wrap(torch.optim.AdamW(weights, lr=0.1, foreach=foreach).step)
        for _ in range(2):
            for weight in weights:
                weight.grad = weight.detach().cos()
            step()
        return weights

    torch.testing.assert_close(train(compiled), train(lambda step: step))
    assert any(record.reports for record in history())


def _gates(x):
    y = x * 2
    first, second = y.unsafe_chunk(2, 1)
    return first.sigmoid_() * second.tanh_(), first, y


def _changed_whole(x):
    y = x * 2
    first, second = y.unsafe_split_with_sizes([1, 3], 1)
    return y.mul_(3), first + second


def _changed_input(x):
    first, second = x.unsafe_split(2, 1)
    return (first.mul_(3) * second,)


def _changed_and_returned(x):
    first, second = x.unsafe_split(3, 1)
    return first.mul_(3), second


@pytest.mark.filterwarnings("ignore:ongrain. the whole graph")
@pytest.mark.parametrize(
    "function",
    [lambda x: x.unsafe_chunk(2), _gates, _changed_whole, _changed_input, _changed_and_returned],
)
def test_unsafe_pieces_of_a_tensor_with_a_gradient_are_views(function):
    def observed(function):
        leaf = (torch.arange(12.0).view(3, 4) / 7).requires_grad_()
        tensors = [x := leaf * 1, *function(x)]
        sum(each.sum() * n for n, each in enumerate(tensors, 1)).backward()
        memories = [each.untyped_storage().data_ptr() for each in tensors]
        return tensors, leaf.grad, list(map(memories.index, memories))

    options = {"fallback": function is _changed_and_returned}
    ours = torch.compile(function, backend="ongrain", options=options)
    torch.testing.assert_close(observed(ours), observed(function))


def test_a_weight_that_is_not_finite_meets_no_hole_or_padding_of_a_transposed_convolution():
    def input_gradient(grad, weight, stride):
        return torch.nn.grad.conv2d_input((2, 4, 3 * stride, 5 * stride), weight, grad, stride, 1)

    table = {
        "phases": lambda x, w: F.conv_transpose2d(x, w, x[0, :4, 0, 0], (2, 3), (0, 1), (1, 2)),
        "dilated": lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, dilation=(2, 3)),
        "depthwise": lambda x, w: F.conv_transpose1d(x[0].mT[:, 0], w[:, :1, 0], None, 2, groups=6),
        "gradients": lambda x, w: [input_gradient(x, w, stride) for stride in (1, 2)],
    }
    x, w = numbered(2, 6, 3, 5) % 7 - 3, numbered(6, 4, 3, 3) % 5 - 2
    w[1, 0, 0, 1], w[2, 0, 0, 1], w[3, 1, 2, 2], w[4, 2, 1, 0], x[1, 1, 1, 1] = (
        inf,
        -inf,
        nan,
        inf,
        inf,
    )
    check(table, x.double(), w.double())  # In f64, eager's kernel is the same on every processor.
