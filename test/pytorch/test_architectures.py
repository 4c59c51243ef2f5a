"""Small models of many families, with random weights, against eager mode."""

import pytest

import ongrain

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
nn, F = torch.nn, torch.nn.functional

TEXT = {"vocab_size": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
LAYERS |= {"num_attention_heads": 4}
DECODER = TEXT | LAYERS | {"num_key_value_heads": 2, "head_dim": 8, "use_cache": False}


class FirstOutput(nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def family(kind, inputs, **settings):
    def make():
        architecture = getattr(transformers, kind)
        given = inputs()
        return FirstOutput(
            architecture(architecture.config_class(**settings)), given
        ), given.values()

    return make


def tokens():
    return {"input_ids": torch.randint(3, 96, (2, 7))}


def padded_tokens():
    return tokens() | {"attention_mask": (torch.arange(7) < torch.tensor([[7], [4]])).long()}


def with_targets(inputs):
    return lambda: inputs() | {"decoder_input_ids": torch.randint(3, 96, (2, 3))}


def image(size):
    return lambda: {"pixel_values": torch.randn(1, 3, size, size)}


class DiffusionBlock(nn.Module):
    """Stable Diffusion's residual block on a skip connection, then its transformer block."""

    def __init__(self, width=32, context=24, heads=4):
        super().__init__()
        self.heads = heads
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(8, n), nn.SiLU(), nn.Conv2d(n, width, 3, padding=1))
            for n in (2 * width, width)
        )
        self.time, self.shortcut = nn.Linear(16, width), nn.Conv2d(2 * width, width, 1)
        self.enter = nn.Sequential(nn.GroupNorm(8, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.attentions = nn.ModuleList(
            nn.ModuleList(nn.Linear(n, width) for n in (width, source, source, width))
            for source in (width, context)
        )
        self.gates, self.down = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def attend(self, layers, x, source):
        parts = (layer(y) for layer, y in zip(layers, (x, source, source), strict=False))
        heads = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        return layers[3](F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))

    def forward(self, x, skip, time, context):
        x = torch.cat([x, skip], 1)
        x = self.shortcut(x) + self.second(self.first(x) + self.time(F.silu(time))[..., None, None])
        y = self.enter(x).flatten(2).transpose(1, 2)
        y = y + self.attend(self.attentions[0], *[self.norms[0](y)] * 2)
        y = y + self.attend(self.attentions[1], self.norms[1](y), context)
        values, gates = self.gates(self.norms[2](y)).chunk(2, -1)
        y = y + self.down(values * F.gelu(gates))
        return x + self.leave(y.transpose(1, 2).reshape(x.shape))


def diffusion():
    shapes = (2, 32, 8, 8), (2, 32, 8, 8), (2, 16), (2, 5, 24)
    return DiffusionBlock(), [torch.randn(shape) for shape in shapes]


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top, self.middle, self.bottom, self.joined = (
            nn.Sequential(nn.Conv2d(i, o, 3, padding=1), nn.InstanceNorm2d(o), nn.LeakyReLU())
            for i, o in [(3, 8), (8, 16), (16, 16), (32, 16)]
        )
        self.up, self.head = nn.ConvTranspose2d(16, 8, 2, 2), nn.Conv2d(16, 2, 1)

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(F.max_pool2d(top, 2))
        bottom = F.interpolate(self.bottom(F.avg_pool2d(middle, 2)), scale_factor=2)
        joined = self.joined(torch.cat([bottom, middle], 1))
        return self.head(torch.cat([self.up(joined), top], 1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(6, 8)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, x):
        states = [None]
        for step in x.unbind(1):
            states.append(self.cell(step, states[-1]))
        return self.encoder(torch.stack([state[0] for state in states[1:]], 1))


SEQUENCES = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "use_cache": False}
SEQUENCES |= {
    f"{side}coder_{what}": n
    for side in ("en", "de")
    for what, n in [("attention_heads", 4), ("ffn_dim", 48)]
}
CUT_DOWN = {
    "llama": family("LlamaForCausalLM", tokens, **DECODER, tie_word_embeddings=True),
    "swin": family(
        "SwinForImageClassification", image(32), image_size=32, patch_size=2, embed_dim=12,
        depths=[2, 2], num_heads=[2, 4], window_size=4,
    ),
    "resnet": family(
        "ResNetForImageClassification", image(32), embedding_size=8, hidden_sizes=[16, 32],
        depths=[2, 2],
    ),
    "diffusion": diffusion,
}  # fmt: skip
OTHERS = {
    "gpt2": family("GPT2LMHeadModel", padded_tokens, **TEXT, n_embd=32, n_layer=2, n_head=4),
    "bert": family("BertModel", padded_tokens, **TEXT, **LAYERS),
    "roberta": family("RobertaModel", padded_tokens, **TEXT, **LAYERS),
    "qwen3": family("Qwen3ForCausalLM", padded_tokens, **DECODER),
    "gemma2": family("Gemma2ForCausalLM", tokens, **DECODER, sliding_window=4),
    "t5": family(
        "T5ForConditionalGeneration", with_targets(padded_tokens), **TEXT, d_model=32, d_kv=8,
        d_ff=48, num_layers=1, num_heads=4, use_cache=False,
    ),
    "whisper": family(
        "WhisperModel", with_targets(lambda: {"input_features": torch.randn(2, 8, 20)}), **TEXT,
        **SEQUENCES, num_mel_bins=8, max_source_positions=10,
    ),
    "vit": family("ViTForImageClassification", image(16), **LAYERS, image_size=16, patch_size=4),
    "convnext": family(
        "ConvNextForImageClassification", image(32), num_stages=2, hidden_sizes=[8, 16],
        depths=[1, 1], layer_scale_init_value=1.0,
    ),
    "mobilenet": family("MobileNetV2Model", image(32), depth_multiplier=0.25),
    "unet": lambda: (UNet(), [torch.randn(1, 3, 16, 12)]),
    "recurrent": lambda: (Recurrent(), [torch.randn(2, 3, 6)]),
}  # fmt: skip


def prepared(make):
    """Initializers leave biases at zero and scales at one, which would hide faults."""
    model, inputs = make()
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if "running_var" in name:
            tensor.data.uniform_(0.5, 1.5)
        elif isinstance(tensor, nn.Parameter) or "running_mean" in name:
            tensor.data += torch.randn_like(tensor) * min(tensor[0].numel() ** -0.5, 0.2)
    return model.eval(), list(inputs)


def assert_matches(found, expected):
    scale = expected.abs().max().item()
    torch.testing.assert_close(torch.as_tensor(found), expected, rtol=1e-4, atol=1e-4 * scale)


@pytest.mark.parametrize(
    "name", ["llama", *(pytest.param(n, marks=pytest.mark.slow) for n in [*CUT_DOWN, *OTHERS][1:])]
)
@torch.no_grad()
def test_on_the_cpu(name):
    model, inputs = prepared((CUT_DOWN | OTHERS)[name])
    options = {"fallback": False, "freeze": True}
    assert_matches(
        torch.compile(model, backend="ongrain", options=options)(*inputs), model(*inputs)
    )


@pytest.mark.parametrize(("activation", "norm_first"), [("relu", False), ("gelu", True)])
@torch.no_grad()
def test_the_fast_path_of_an_encoder_layer(activation, norm_first):
    settings = {"activation": activation, "norm_first": norm_first, "batch_first": True}
    layer, x = nn.TransformerEncoderLayer(12, 2, 20, **settings).eval(), torch.randn(3, 5, 12)
    for parameter in layer.parameters():
        parameter.normal_(0, 0.5)
    compiled = torch.compile(layer, backend="ongrain", options={"fallback": False})
    assert_matches(compiled(x), layer(x))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CUT_DOWN, *OTHERS])
@torch.no_grad()
def test_in_the_simulator(name):
    model, inputs = prepared((CUT_DOWN | OTHERS)[name])
    program = ongrain.compile(model, target="cuda", example_inputs=inputs)
    assert_matches(program.simulate(*inputs).outputs[0], model(*inputs))
    if name in CUT_DOWN:
        report = program.report.to_dict()
        assert len(report["copies"]) <= 0.02 * len(report["kernels"]), report["copies"]
