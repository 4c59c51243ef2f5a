"""A chat in a terminal with SmolLM2, in 4-bit weights.

python examples/chat.py [FILE]

The first run downloads the model, 270 MB, and compiles it into FILE with `llama_4bit.py`. It needs
`pip install '.[torch]' transformers`. Later runs load the one program, and do not import PyTorch.
So small a model loses a good deal in 4 bits, and its answers show it.
"""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import ongrain

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT, LONGEST_ANSWER = 8192, 512
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
START, END = "<|im_start|>", "<|im_end|>"


class Context:
    """The keys and values of all tokens so far. A call reads a prefix, and writes its last rows."""

    def __init__(self, program: ongrain.Program) -> None:
        self.program, self.length = program, 0
        self.caches = [np.zeros((CONTEXT, *x.shape[1:]), x.dtype) for x in program.inputs[1:]]

    def read(self, tokens: Sequence[int]) -> Any:
        """The logits of the token after these."""
        self.length += len(tokens)
        return self.program(np.array(tokens), *(x[: self.length] for x in self.caches))[0]

    def answer(self, prompt: Sequence[int], end: int) -> Iterator[int]:
        token = int(self.read(prompt).argmax())
        for _ in range(LONGEST_ANSWER):
            if token == end:
                break
            yield token
            token = int(self.read([token]).argmax())


def main(file: str = "smollm2-4bit.ongrain") -> None:
    if not Path(file).exists():
        print(f"Compiling {MODEL} into {file}, which takes a minute or two.", flush=True)
        subprocess.run(
            [sys.executable, Path(__file__).with_name("llama_4bit.py"), file], check=True
        )
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    context = Context(ongrain.load(file))
    print("Ask something. Ctrl-D ends the chat.\n> ", end="", flush=True)
    for question in sys.stdin:
        before = "" if context.length else f"{START}system\n{SYSTEM}"
        turn = f"{before}{END}\n{START}user\n{question.strip()}{END}\n{START}assistant\n"
        prompt = tokenizer.encode(turn).ids
        if context.length + len(prompt) + LONGEST_ANSWER > CONTEXT:
            sys.exit(f"The chat has outgrown the model's {CONTEXT} tokens. Start a new one.")
        text, count, start = DecodeStream(), 0, time.perf_counter()
        for token in context.answer(prompt, tokenizer.token_to_id(END)):
            print(text.step(tokenizer, token) or "", end="", flush=True)
            count += 1
        print(
            f"\n[{count / (time.perf_counter() - start):.0f} tokens a second]\n> ",
            end="",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:2])
