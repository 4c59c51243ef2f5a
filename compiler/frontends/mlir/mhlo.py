"""Today's spelling of IR that was printed by older tools: MHLO, and early StableHLO.

MHLO is StableHLO under another name, with a few more ops that `rewrite_xla_ops` removes.
The edits are made in the text, since the parser would refuse it, and each stays on its line.
"""

import re
from collections.abc import Callable

from ....dialects.support.mlir import ir

_NOW_ARRAYS = re.compile(
    r"(broadcast_|window_|known_\w+_)?(dimensions|sizes|strides)|permutation|slice_sizes|fft_length"
    r"|(start|limit)_indices|edge_padding_(low|high)|interior_padding|window_reversal|\w+_dilations?"
)


def _renamed(found: re.Match[str]) -> str:
    name = "stablehlo." + (found[1] or found[2]).replace("-", "_")
    if not ir.Context.current.is_registered_operation(name):
        return found[0]
    return name if found[1] else f'"{name}"'


def _in_generic_form(found: re.Match[str]) -> str:
    """Only that form can be parsed without the dialect."""
    name, operand, attributes, source, result = found.groups("")
    return f'= "mhlo.{name}"({operand}){attributes} : ({source or result}) -> {result}'


def _as_array(found: re.Match[str]) -> str:
    name, listed, count, element = found.groups()
    if not _NOW_ARRAYS.fullmatch(name) or len(count) > 3:
        return found[0]
    items = listed.split(",") if listed else []
    items *= int(count) if len(items) == 1 else 1
    return f"{name} = array<{element}{':' * bool(items)} {','.join(items)}>"


RESPELLINGS: list[tuple[str, str, str | Callable[[re.Match[str]], str]]] = [
    ("#mhlo<", r'#mhlo<"(\w+ \w+)">', r"#stablehlo<\1>"),
    ("mhlo", r"([#!])mhlo(?=[.<])(?!<fusion_kind)", r"\1stablehlo"),
    (
        'comparison_direction = "',
        r'\bcomparison_direction = "(\w+)"',
        r"comparison_direction = #stablehlo<comparison_direction \1>",
    ),
    (
        'compare_type = "',
        r'\bcompare_type = "(\w+)"',
        r"compare_type = #stablehlo<comparison_type \1>",
    ),
    (
        'precision_config = ["',
        r'\bprecision_config = \["(\w+)", "(\w+)"\]',
        r"precision_config = [#stablehlo<precision \1>, #stablehlo<precision \2>]",
    ),
    ("mhlo.topk", r"= mhlo\.topk\((.*?)(, largest = true)?\)", r"= chlo.top_k(\1)"),
    (
        "mhlo.",
        r'(?<![\w@#!."])mhlo\.([a-z_0-9-]+)\b(?! ?=)|"mhlo\.([a-z_0-9-]+)"(?= ?\()',
        _renamed,
    ),
    (
        "= mhlo.",
        r"= mhlo\.(\w+) (%[\w#.$-]+)( \{.*\})? : (?:\((tensor<\w*>)\) -> )?(tensor<\w*>)",
        _in_generic_form,
    ),
    (
        " = dense<",
        r"\b(\w+) = dense<\[?([\w, -]*)\]?> : (?:tensor|vector)<(\d+)x(i64|i1)>",
        _as_array,
    ),
]
"""A word that any match has, which spares a large file the search; a pattern; its replacement."""
