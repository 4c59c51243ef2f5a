"""Times the published speech models beside ONNX Runtime, each compiled once for any sentence.

    python -m ongrain.benchmarks.speech [piper] [kokoro] [--threads N]

Piper's noise is turned off, so that both speak for as long. Kokoro's file has none, but its
vocoder reads the phases of rounding errors: with and without its optimizer, ONNX Runtime's own
waves are about 0.3 apart in spectral distance.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..compiler.api import compile
from ..compiler.runtime.pool import available_threads
from .peers.onnx_runtime import open_session
from .turns import fastest_call, take_turns

# fmt: off
SENTENCES = (
    "həlˈoʊ wˈɜːld.",  # noqa: RUF001
    "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.",  # noqa: RUF001
    "ɐ pɹˈoʊɡɹæm ɪz kəmpˈaɪld wˈʌns, ænd ðˈɛn ɪt spˈiːks sˈɛntənsɪz ʌv ˈɛni lˈɛŋθ, "  # noqa: RUF001
    "bɪkˈʌz ðə dˈeɪɾə dɪsˈaɪdz hˌaʊ lˈɔŋ ˈiːtʃ sˈaʊnd wɪl lˈæst.",  # noqa: RUF001
)
# fmt: on
_PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"


def _downloaded(repository: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def piper_inputs(phonemes: str) -> dict[str, Any]:
    table = json.loads(_downloaded(_PIPER[0], f"{_PIPER[1]}.json").read_bytes())["phoneme_id_map"]
    ids = [n for sign in f"^_{'_'.join(phonemes)}_$" for n in table[sign]]
    scales = np.array([0, 1, 0], np.float32)
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}


def kokoro_inputs(phonemes: str) -> dict[str, Any]:
    """The voice is a random one."""
    table = json.loads(_downloaded(_KOKORO[0], "tokenizer.json").read_bytes())["model"]["vocab"]
    style = np.random.default_rng(0).standard_normal((1, 256), np.float32) * 0.1
    ids = np.array([[0, *(table[sign] for sign in phonemes), 0]])
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


MODELS = {
    "piper": (partial(_downloaded, *_PIPER), piper_inputs),
    "kokoro": (partial(_downloaded, *_KOKORO), kokoro_inputs),
}
"""What gives each one's path, and its inputs for a sentence."""


def spectral_distance(wave: Any, expected: Any) -> float:
    """The mean difference of their spectrograms' logarithms, which takes no notice of phases."""
    frames = (sliding_window_view(x.ravel(), 1024)[::256] for x in (wave, expected))
    found, wanted = (abs(np.fft.rfft(each * np.hanning(1024))) for each in frames)
    return float(abs(np.log((found + 0.01) / (wanted + 0.01))).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("models", nargs="*", default=[*MODELS], help="by default, both")
    parser.add_argument("--threads", type=int, default=available_threads())
    flags = parser.parse_args()
    for name in flags.models:
        (path, inputs_for), start = MODELS[name], time.perf_counter()
        program = compile(path(), "cpu", threads=flags.threads)
        print(f"{name}: compiled in {time.perf_counter() - start:.0f} s")
        session = open_session(path(), flags.threads)
        for inputs in map(inputs_for, SENTENCES):
            calls = {"ours": partial(program, **inputs), "its": partial(session.run, None, inputs)}
            found, [expected] = (call() for call in calls.values())
            rounds = {key: partial(fastest_call, call, 0.2) for key, call in calls.items()}
            ours, its = (median(x) * 1e3 for x in take_turns(rounds, 5, 0.2).values())
            distance = spectral_distance(found, expected)
            print(
                f"{found.size:8} samples: {ours:7.1f} ms, ONNX Runtime {its:7.1f} ms, "
                f"speedup {its / ours:.2f}, spectral distance {distance:.1e}"
            )


if __name__ == "__main__":
    main()
