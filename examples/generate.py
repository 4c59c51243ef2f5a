"""Generates text with SmolLM2 through ongrain, and checks the tokens against eager mode.

python examples/generate.py ["PROMPT"]

It downloads the model, 270 MB, and needs `pip install '.[torch]' transformers`. The KV cache
is static, so there are two programs: one for the prompt and one for a token. Both have the weights
as packed constants, and write only the new rows of the cache, which is donated to them.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Why is the sky blue?"
NEW_TOKENS = 32


def next_token(model: Any, tokens: torch.Tensor, cache: Any) -> Any:
    # The cache goes by position, after the mask and the positions: its name varies by release.
    return model(tokens, None, None, cache, logits_to_keep=1).logits.argmax(-1)


def generate(step: Callable[..., Any], model: Any, prompt: torch.Tensor) -> tuple[list[int], float]:
    """The greedy tokens, and the median time for one."""
    config = model.config
    cache = StaticCache(config, max_cache_len=prompt.shape[1] + NEW_TOKENS)
    cache.early_initialization(1, config.num_key_value_heads, config.head_dim, model.dtype, "cpu")
    tokens, seconds = [prompt], []
    for _ in range(NEW_TOKENS):
        start = time.perf_counter()
        with torch.no_grad():
            tokens.append(step(model, tokens[-1], cache))
        seconds.append(time.perf_counter() - start)
    return [token.item() for token in tokens[1:]], sorted(seconds)[NEW_TOKENS // 2]


def main(question: str = PROMPT) -> int:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    # In its own bf16, even eager's attention implementations part ways within a few tokens.
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")

    options = {"freeze": True, "fallback": False}
    compiled = torch.compile(next_token, backend="ongrain", options=options, dynamic=False)
    tokens, seconds = generate(compiled, model, prompt["input_ids"])
    expected, eager_seconds = generate(next_token, model, prompt["input_ids"])

    print(tokenizer.decode(tokens))
    print(f"\n{seconds * 1e3:.1f} ms a token; eager mode takes {eager_seconds * 1e3:.1f}.")
    print(f"The {NEW_TOKENS} tokens {'are' if tokens == expected else 'are NOT'} eager mode's.")
    return int(tokens != expected)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
