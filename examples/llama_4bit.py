"""Compiles a Llama with 4-bit weights into one program, for prompts and decoding at any length.

python examples/llama_4bit.py FILE [MODEL]

Weights are rounded as llama.cpp's Q4_0 rounds them, with an f16 scale for each 32, and activations
to bytes in the same blocks. It is plain PyTorch, in which ongrain finds the integer products.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

import ongrain

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 32


class Matrix(nn.Module):
    def __init__(self, *weights: Tensor) -> None:
        """Of their rows, one after another."""
        super().__init__()
        blocks = torch.cat(weights).detach().unflatten(1, (-1, BLOCK))
        scales = blocks.gather(2, blocks.abs().argmax(2, keepdim=True)) / -8
        codes = (blocks / scales + 8.5).nan_to_num(8).clamp(0, 15).to(torch.uint8)
        low, high = codes.unflatten(2, (-1, 2, 4)).unbind(3)
        self.codes = nn.Buffer(low | high << 4)  # ongrain's order, so embeddings are kept once.
        self.scales = nn.Buffer(scales.half())

    def rows(self, which: Any = slice(None)) -> Tensor:
        shifts = torch.arange(2, dtype=torch.uint8)[:, None] * 4
        codes = (self.codes[which, ..., None, :] >> shifts & 15).flatten(-3)
        return ((codes.float() - 8) * self.scales[which].float()).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        blocks = x.unflatten(1, (-1, BLOCK))
        scales = blocks.abs().amax(2, keepdim=True).clamp(min=1e-30) / 127
        codes = (blocks * (1 / scales)).round().to(torch.int8)
        return (codes.float() * scales).flatten(1) @ self.rows().T


class Layer(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        heads, mlp = layer.self_attn, layer.mlp
        self.norms = nn.ModuleList([layer.input_layernorm, layer.post_attention_layernorm])
        self.qkv = Matrix(heads.q_proj.weight, heads.k_proj.weight, heads.v_proj.weight)
        self.out, self.down = Matrix(heads.o_proj.weight), Matrix(mlp.down_proj.weight)
        self.gate, self.up = Matrix(mlp.gate_proj.weight), Matrix(mlp.up_proj.weight)

    def forward(self, x: Tensor, cache: Tensor, positions: Tensor, turns: Tensor) -> Tensor:
        length, _, key_heads, width = cache.shape
        heads = self.qkv(self.norms[0](x)).unflatten(1, (-1, width))
        q, k, v = heads.tensor_split([-2 * key_heads, -key_heads], 1)
        q, k = (y * turns[0] + y.roll(width // 2, 2) * turns[1] for y in (q, k))
        cache[length - x.shape[0] :] = torch.stack([k, v], 1)
        seen = torch.arange(length) <= positions[:, None]
        y = nn.functional.scaled_dot_product_attention(
            *(y.transpose(0, 1)[None] for y in (q, *cache.unbind(1))), seen, enable_gqa=True
        )
        x = x + self.out(y[0].transpose(0, 1).flatten(1))
        y = self.norms[1](x)
        return x + self.down(nn.functional.silu(self.gate(y)) * self.up(y))


class Llama(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.embedding, self.head = (
            Matrix(model.model.embed_tokens.weight),
            Matrix(model.lm_head.weight),
        )
        self.layers, self.norm = nn.ModuleList(map(Layer, model.model.layers)), model.model.norm
        self.frequencies = nn.Buffer(model.model.rotary_emb.inv_freq)

    def forward(self, tokens: Tensor, caches: list[Tensor]) -> Tensor:
        """The next token's logits. The last rows of each cache are written, one for each token."""
        length = caches[0].shape[0]
        positions = torch.arange(length - tokens.shape[0], length)
        angles = positions[:, None, None] * self.frequencies
        cos, sin = angles.cos(), angles.sin()
        turns = torch.stack([torch.cat([cos, cos], 2), torch.cat([-sin, sin], 2)])
        x = self.embedding.rows(tokens)
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, cache, positions, turns)
        return self.head(self.norm(x[-1:]))[0]


def compiled(model: Any, **options: Any) -> ongrain.Program:
    config, new, past = (
        model.config,
        ongrain.Dim("new", min=1, hint=64),
        ongrain.Dim("past", hint=64),
    )
    row = 2, config.num_key_value_heads, config.head_dim
    caches = [torch.zeros(12, *row) for _ in model.model.layers]
    shapes = [{0: new}, [{0: past + new}] * len(caches)]
    inputs = [torch.zeros(5, dtype=torch.int64), caches]
    return ongrain.compile(Llama(model).eval(), "cpu", inputs, dynamic_shapes=shapes, **options)


def main(file: str, name: str = MODEL) -> None:
    compiled(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)).save(Path(file))


if __name__ == "__main__":
    main(*sys.argv[1:])
