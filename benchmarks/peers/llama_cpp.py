"""llama.cpp, through its own benchmark, on a Llama whose matrices are all in Q4_0."""

import json
import subprocess
from importlib import import_module
from pathlib import Path
from typing import Any


def write_gguf(model: Any, path: Path) -> None:
    """For timing alone: it has no vocabulary, and its heads are not in the order of llama.cpp's."""
    gguf, config = import_module("gguf"), model.config
    writer, kind = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType.Q4_0
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    # A tied head is stored again, which lets llama.cpp repack it for its fastest kernel.
    for own, weight in model.named_parameters(remove_duplicate=False):
        name, array = names.get_name(own, try_suffixes=[".weight"]), weight.detach().numpy()
        if array.ndim == 2:
            writer.add_tensor(name, gguf.quantize(array, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def fastest_run(
    command: str, path: Path, threads: int, past: int, prompt: int, steps: int
) -> float:
    """In seconds, with flash attention or without."""
    sizes = "-t", threads, "-d", past, "-p", prompt, "-n", steps, "-r", 3, "-fa", "0,1"
    arguments = [command, "-m", str(path), *map(str, sizes), "-o", "json"]
    tests = json.loads(subprocess.run(arguments, check=True, capture_output=True).stdout)
    return float(min(time for test in tests for time in test["samples_ns"]) * 1e-9)
