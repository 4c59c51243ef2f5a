"""transformers' own generate() and its default cache, on small models with random weights."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from ongrain.compiler.frontends.pytorch import history  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:ongrain")

TEXT = {"vocab_size": 97, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
MODELS = {
    "GPT2LMHeadModel": {"n_embd": 32, "n_layer": 1, "n_head": 2, "initializer_range": 0.3},
    "LlamaForCausalLM": {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 3}
    | {"num_attention_heads": 6, "num_key_value_heads": 2, "initializer_range": 0.3},
    "T5ForConditionalGeneration": {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1}
    | {"num_heads": 2, "decoder_start_token_id": 1, "initializer_factor": 3.0},
    "WhisperForConditionalGeneration": {"d_model": 24, "encoder_layers": 1, "decoder_layers": 1}
    | {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_mel_bins": 8, "max_source_positions": 10}
    | {"decoder_start_token_id": 1, "init_std": 0.3, "begin_suppress_tokens": None},
}


@pytest.mark.parametrize(
    ("kind", "lengths"),
    [
        ("GPT2LMHeadModel", [5]),
        *(pytest.param(kind, [5, 11, 2, 17], marks=pytest.mark.slow) for kind in MODELS),
    ],
)
def test_greedy_tokens_are_eagers(kind, lengths):
    architecture = getattr(transformers, kind)
    model = architecture(architecture.config_class(**TEXT, **MODELS[kind])).eval()
    hears = "Whisper" in kind
    prompts = [torch.randn(1, 8, 20) if hears else torch.randint(3, 97, (1, n)) for n in lengths]

    def generate():
        settings = {"min_new_tokens": 6, "max_new_tokens": 6, "do_sample": False}
        return [model.generate(prompt, **settings).tolist() for prompt in prompts]

    expected, counts = generate(), torch._dynamo.utils.counters["stats"]
    options, before = {"freeze": True, "fallback": False}, counts["unique_graphs"]
    model.forward = torch.compile(model.forward, backend="ongrain", options=options)
    assert generate() == expected
    assert len(history()) == counts["unique_graphs"] - before <= 6
    assert any(each.symbols for each in history()) and not any(each.fixed for each in history())
