"""Generates text with SmolLM2 through ongrain, and checks the tokens against eager mode.

python examples/generate.py ["PROMPT"]

It downloads the model, 270 MB, and needs `pip install '.[torch]' transformers`. The model's own
`generate()` runs it, with a cache that grows by a row at each token. PyTorch first asks for a
program for the prompt and one for the first token. It then sees the cache's length change, and asks
for one in which that is symbolic. They all share one packed copy of the weights.
"""

import sys
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Why is the sky blue?"
NEW_TOKENS = 32


def generate(model: Any, prompt: Any) -> tuple[list[int], float]:
    """The greedy tokens, and the time for each."""
    start = time.perf_counter()
    text = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
    tokens = text[0, prompt["input_ids"].shape[1] :].tolist()
    return tokens, (time.perf_counter() - start) / len(tokens)


def main(question: str = PROMPT) -> int:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    # In its own bf16, even eager's attention implementations part ways within a few tokens.
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    expected, eager_seconds = generate(model, prompt)

    options = {"freeze": True, "fallback": False}
    model.forward = torch.compile(model.forward, backend="ongrain", options=options)
    generate(model, prompt)  # This call compiles.
    tokens, seconds = generate(model, prompt)

    print(tokenizer.decode(tokens))
    print(f"\n{seconds * 1e3:.1f} ms a token; eager mode takes {eager_seconds * 1e3:.1f}.")
    print(f"The {len(tokens)} tokens {'are' if tokens == expected else 'are NOT'} eager mode's.")
    return int(tokens != expected)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
