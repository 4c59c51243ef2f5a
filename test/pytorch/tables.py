"""Compares a table of functions with eager mode. A table is one graph, which compiles quickly."""

import torch

TOLERANCES = {torch.half: 2e-3, torch.bfloat16: 1.6e-2, torch.float32: 2e-5, torch.float64: 1e-9}


def check(table, *inputs, references=None):
    """`references` has a function for each name that should not be held to its own eager result."""

    def run(table, *arguments):
        return {name: function(*arguments) for name, function in table.items()}

    options = {"fallback": False}
    found = torch.compile(run, backend="ongrain", fullgraph=True, options=options)(table, *inputs)
    wrong = []
    for name, expected in run(table | (references or {}), *inputs).items():
        pairs = [(found[name], expected)]
        if not torch.is_tensor(expected):
            pairs = zip(found[name], expected, strict=True)
        for ours, theirs in pairs:
            bound = TOLERANCES.get(theirs.dtype.to_real(), 0)
            try:
                torch.testing.assert_close(ours, theirs, rtol=bound, atol=bound, equal_nan=True)
                assert _steps(ours) == _steps(theirs), (ours.stride(), theirs.stride())
            except AssertionError as failure:
                wrong.append(f"{name}: {failure}")
    assert not wrong, "\n".join(wrong)


def check_gradients(table, *inputs, references=None):
    """Each function has copies of the inputs to itself, so that no error hides behind another."""

    def gradients(wrap, table):
        copies = {name: [each.clone().requires_grad_() for each in inputs] for name in table}
        results = wrap(lambda: {name: table[name](*copies[name]) for name in table})()
        ends = torch.utils._pytree.tree_leaves(results)
        weights = [torch.arange(end.numel()).view(end.shape).cos().to(end.dtype) for end in ends]
        torch.autograd.backward(ends, weights)
        return {name: (results[name], [each.grad for each in copies[name]]) for name in table}

    compiler = torch.compile(backend="ongrain", fullgraph=True, options={"fallback": False})
    expected = gradients(lambda function: function, table | (references or {}))
    bound = TOLERANCES[inputs[0].dtype]
    torch.testing.assert_close(
        gradients(compiler, table), expected, rtol=bound, atol=bound, equal_nan=True
    )


def named(names, module=torch):
    return {name: getattr(module, name) for name in names.split()}


def numbered(*shape, dtype=torch.float32):
    return torch.randperm(torch.Size(shape).numel()).reshape(shape).to(dtype)


def _steps(tensor):
    return [step for step, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1]
