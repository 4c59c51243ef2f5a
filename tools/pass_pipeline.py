"""Textual pass pipelines that mix MLIR's passes and ongrain's.

MLIR's own parser cannot name a pass written in Python, so the text is flattened here:
`builtin.module(func.func(cse,canonicalize),fuse{mode=block})` becomes the three steps
`func.func(cse)`, `func.func(canonicalize)` and `fuse{mode=block}`. Nested passes see only their own
op, so running them one after the other over the whole module changes nothing.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from ..compiler.pipeline import IMPORT, PASSES, pipeline
from ..dialects.support.mlir import ir, passmanager
from ..dialects.targets import Target
from ..passes.support.base import Pass
from ..passes.support.upstream import run_upstream
from .command import UsageError
from .pass_options import configure, end_of_group, format_options

ROOT = "builtin.module"
PIPELINES: dict[str, tuple[str, Callable[[Target], Sequence[Pass]]]] = {
    "ongrain-import": ("The passes that bring any source to normal form.", lambda _: IMPORT),
    "ongrain-pipeline": ("All the passes that compile for the target.", pipeline),
}
UPSTREAM_PASSES = Path(__file__).with_name("upstream_passes.txt")
"""Their names, which the bindings cannot list. It is only for help: MLIR itself decides."""
NAME = re.compile(r"[\w.$-]+")
_SPACED_NAME = re.compile(rf"\s*({NAME.pattern})\s*")


@dataclass(frozen=True)
class PassCall:
    """A pass as the command line names it."""

    name: str
    options: str = ""
    anchors: tuple[str, ...] | None = None
    """The ops that it is nested in, below the root. None for a flag, which nests itself."""

    def __str__(self) -> str:
        anchors = self.anchors or ()
        text = f"{self.name}{{{self.options}}}" if self.options else self.name
        return "".join(f"{anchor}(" for anchor in anchors) + text + ")" * len(anchors)


@dataclass(frozen=True)
class Step:
    call: PassCall
    title: str
    run: Callable[[ir.Module], None]


def parse_pipeline(text: str) -> list[PassCall]:
    """The passes of a --pass-pipeline, in order."""
    calls, anchors, position = [], list[str](), 0

    def fail(expected: str) -> UsageError:
        return UsageError(f"expected {expected} in the pass pipeline\n{text}\n{' ' * position}^")

    def accept(token: str) -> bool:
        nonlocal position
        position = len(text) - len(text[position:].lstrip())
        found = text.startswith(token, position)
        position += found
        return found

    root = _SPACED_NAME.match(text)
    if not root or root[1] not in (ROOT, "any") or not text.startswith("(", root.end()):
        raise fail(f"'{ROOT}(...)' around the passes")
    while True:
        if not (name := _SPACED_NAME.match(text, position)):
            raise fail("the name of a pass")
        position = name.end()
        if accept("("):
            anchors.append(name[1])
            if not accept(")"):
                continue
            anchors.pop()
        else:
            start = position
            position = end_of_group(text, start) if text.startswith("{", start) else start
            options = text[start:position][1:-1].strip()
            calls.append(PassCall(name[1], options, tuple(anchors[1:])))
        while anchors and accept(")"):
            anchors.pop()
        if not anchors:
            if text[position:].strip():
                raise fail("nothing more")
            return calls
        if not accept(","):
            raise fail("',' or ')'")


def schedule(
    calls: Sequence[PassCall],
    target: Target,
    ours: Mapping[str, type[Pass]] = PASSES,
    flags: Iterable[str] = (),
) -> list[Step]:
    """Checks the calls, and expands the named pipelines. Needs an MLIR context.

    `ours` are the passes in Python. An unknown one may be a misspelling of one of the `flags`.
    """
    return [step for call in calls for step in _steps(call, target, ours, flags)]


def upstream_passes() -> list[str]:
    return UPSTREAM_PASSES.read_text().split()


def upstream_defaults(name: str) -> str:
    """A pass's options as it is run without any, or nothing for a pipeline. Needs a context."""
    printed = str(passmanager.PassManager.parse(f"any({name})"))
    options = re.fullmatch(rf"any\({re.escape(name)}\{{(.*)\}}\)", printed)
    return " ".join(options[1].split()) if options else ""


def format_pipeline(steps: Sequence[Step]) -> str:
    return f"{ROOT}({','.join(str(step.call) for step in steps)})"


def _steps(
    call: PassCall, target: Target, ours: Mapping[str, type[Pass]], flags: Iterable[str]
) -> Iterator[Step]:
    if call.name not in ours and call.name not in PIPELINES:
        nested = _checked_upstream(call, [*ours, *(flags if call.anchors is None else ())])
        yield Step(nested, call.name, lambda module: run_upstream(module, str(nested)))
        return
    if call.anchors:
        raise UsageError(f"'{call.name}' runs on the whole module: move it out of '{call}'")
    if call.name in ours:
        passes: Sequence[Pass] = [configure(ours[call.name], call.options)]
    elif call.options:
        raise UsageError(f"'{call.name}' takes no options")
    else:
        passes = PIPELINES[call.name][1](target)
    for each in passes:
        yield Step(PassCall(each.name, format_options(each)), type(each).__name__, each.apply)


def _checked_upstream(call: PassCall, other_names: Sequence[str]) -> PassCall:
    try:
        passmanager.PassManager.parse(f"{ROOT}({call})".encode(errors="replace").decode())
    except ValueError as failure:
        reason = " ".join(str(failure).split())
        # The bindings tell which op a pass runs on only by refusing another.
        if call.anchors is None and (op := re.search(r"restricted to '([^']+)'", reason)):
            return _checked_upstream(replace(call, anchors=(op[1],)), other_names)
        if "does not refer to a registered pass" in reason:
            what = "option or pass" if call.anchors is None else "pass"
            close = get_close_matches(
                call.name, [*other_names, *PIPELINES, *upstream_passes()], n=1
            )
            hint = f"did you mean '{close[0]}'?" if close else "see --help and --list-passes"
            reason = f"unknown {what} '{call.name}'\nnote: {hint}"
        raise UsageError(reason) from None
    return call
