"""Published models with their own weights. They are downloaded."""

import runpy
from pathlib import Path

import pytest

import ongrain

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from ongrain.benchmarks.torch_models import load  # noqa: E402
from ongrain.compiler.frontends.pytorch import history, plan  # noqa: E402

pytestmark = pytest.mark.slow
NAMES = "smollm2-prompt", "smollm2-decode", "swin-t", "resnet-50"


def assert_few_launches_only_move(report):
    assert len(report.copies) <= 0.02 * len(report.kernels), report.copies


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_on_the_cpu(name):
    model, inputs = load(name)
    compiled = torch.compile(model, backend="ongrain", options={"freeze": True, "fallback": False})
    torch.testing.assert_close(compiled(*inputs), model(*inputs), rtol=1e-3, atol=1e-3)
    [record] = history()
    [report] = record.reports
    assert_few_launches_only_move(report)


@pytest.mark.parametrize("name", NAMES)
def test_compiles_for_cuda(name):
    model, inputs = load(name)
    report = ongrain.compile(model, "cuda", inputs).report
    assert_few_launches_only_move(report)
    if name.startswith("smollm2"):  # Its layers share their code.
        assert (
            len({kernel.name for kernel in report.kernels}) < model.model.config.num_hidden_layers
        )


def test_the_example_generates_eagers_tokens(monkeypatch):
    programs = []

    def compile(*args, **options):
        programs.append(ongrain.compile(*args, **options))
        return programs[-1]

    monkeypatch.setattr(plan, "compile", compile)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "generate.py"))
    assert example["main"]() == 0
    for program in programs:
        assert_few_launches_only_move(program.report)
    prompt, first, rest = ({id(c): c.size for c in x._executable.constants} for x in programs)
    assert sum((prompt | first | rest).values()) < 1.1 * sum(rest.values()), (
        "weights are not shared"
    )
