"""HTML and SVG in which every string is text, unless it was built here."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias


class Markup(str):
    """What is already escaped."""


Content: TypeAlias = "str | Iterable[Content]"


def tag(name: str, *content: Content, **attributes: object) -> Markup:
    """`class_` and `text_anchor` stand for `class` and `text-anchor`."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{listed}>{joined(content)}</{name}>")


def joined(content: Content) -> Markup:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else Markup(escape(content, quote=False))
    return Markup("".join(map(joined, content)))


def table(headings: Sequence[str], rows: Iterable[Sequence[Content]]) -> Markup:
    head = tag("tr", (tag("th", heading) for heading in headings))
    return tag("table", head, (tag("tr", (tag("td", cell) for cell in row)) for row in rows))


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
