"""torch.compile's `options`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any

import torch

from ....errors import CompileError
from ...api import compile

_OURS = {"freeze": False, "fallback": True}
_DECIDED_BY_THE_CALL = "example_inputs", "input_layouts", "output_layouts", "constants", "donate"
_PASSED_ON = [
    name for name in signature(compile).parameters if name not in ("source", *_DECIDED_BY_THE_CALL)
]


@dataclass(frozen=True)
class Settings:
    freeze: bool
    fallback: bool
    passed_on: Mapping[str, Any]
    threads: int | None = None
    """PyTorch's count, on the thread that calls the graph."""

    @staticmethod
    def read(options: Mapping[str, Any] | None, mode: str | None) -> Settings:
        hint = f"options are {', '.join([*_OURS, *_PASSED_ON])}"
        if mode not in (None, "default"):
            raise CompileError(f"mode={mode!r} is Inductor's", hint=f"leave it out; {hint}")
        given = {**_OURS, **(options or {})}
        for name, value in given.items():
            if name in _DECIDED_BY_THE_CALL:
                message = f"under torch.compile, the call decides {name}"
                raise CompileError(message, hint=f"leave it out, or use ongrain.compile; {hint}")
            if name not in _OURS and name not in _PASSED_ON:
                raise CompileError(f"unknown option {name!r}", hint=hint)
            if name in _OURS and not isinstance(value, bool):
                raise CompileError(f"{name} cannot be {value!r}", hint="pass True or False")
        return Settings(given.pop("freeze"), given.pop("fallback"), given)

    def compile_options(self, device: torch.device) -> dict[str, Any]:
        options = {"target": "auto", **self.passed_on}
        if options["target"] == "auto":
            options["target"] = device.type
        if options["target"] == "cpu":
            options.setdefault("threads", self.threads)
        return options
