"""Speaks with Piper's published ONNX file, and writes a .wav.

python examples/speak.py OUT.wav ["PHONEMES" ...] [--seed N]

It downloads a voice, 64 MB, and needs `pip install '.[onnx]' huggingface_hub`. A sentence is given
in phonemes, as `espeak-ng -q --ipa -v en-us "TEXT"` prints them. The model decides how long each
one lasts, so data decides the length of the result. One program serves every sentence.
"""

import argparse
import json
import time
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import ongrain

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = ["həlˈoʊ wˈɜːld.", "ðɪs vˈɔɪs wʌz kəmpˈaɪld ˈoʊnli wˈʌns."]  # noqa: RUF001


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("out", help="the file to write")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--seed", type=int, help="to speak the same way each time")
    flags = parser.parse_args()
    config = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    table, rate = config["phoneme_id_map"], config["audio"]["sample_rate"]
    if unknown := sorted(set("".join(flags.sentences)) - table.keys()):
        parser.error(f"the voice has no phoneme {unknown[0]!r}")
    knobs = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]

    program = ongrain.compile(hf_hub_download(REPOSITORY, VOICE))
    print(program)
    with wave.open(flags.out, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        for sentence in flags.sentences:
            ids = [number for sign in f"^_{'_'.join(sentence)}_$" for number in table[sign]]
            inputs = np.array([ids]), np.array([len(ids)]), np.array(knobs, np.float32)
            start = time.perf_counter()
            samples = program(*inputs, seed=flags.seed).ravel()
            print(f"{samples.size / rate:.2f} s of speech in {time.perf_counter() - start:.2f} s")
            file.writeframes((samples * 32767).astype("<i2").tobytes())


if __name__ == "__main__":
    main()
