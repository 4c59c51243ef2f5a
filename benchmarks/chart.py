"""A bar chart as SVG, legible on a light page and on a dark one."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

_COLOURS = {"ongrain": "#1a7f5a", "XLA": "#d98324", "IREE": "#7a86c9", "IREE O3": "#b9bfe2"}
_COLOURS |= {"Inductor": "#8c5a3c", "ONNX Runtime": "#4fb0c6"}
_OTHER_COLOUR = "#999"
_BAR, _GAP, _LABEL, _SPAN, _TOP = 9, 8, 135, 200, 56
_COLUMN = _LABEL + _SPAN + 45
_LARGEST = 6
"""Longer bars are cut, and still carry their figure."""

Rows = Mapping[str, Sequence[float | None]]


def bar_chart(title: str, series: Sequence[str], rows: Rows, loses_below: float = 0) -> str:
    """Rows fill two columns, each with a line at 1. Figures that are losses are marked."""
    pitch, depth = len(series) * _BAR + _GAP, -(-len(rows) // 2)
    unit = _SPAN / min(_LARGEST, max([1, *(v for row in rows.values() for v in row if v)]))
    width, height = 2 * _COLUMN, _TOP + depth * pitch + _GAP
    parts = [
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        f'<text x="12" y="20" font-size="13">{escape(title)}</text>',
    ]
    colours = [_COLOURS.get(name, _OTHER_COLOUR) for name in series]
    for n, (name, colour) in enumerate(zip(series, colours, strict=True)):
        parts.append(f'<rect x="{12 + 100 * n}" y="32" width="10" height="10" fill="{colour}"/>')
        parts.append(f'<text x="{26 + 100 * n}" y="41">{escape(name)}</text>')
    for n, (name, values) in enumerate(rows.items()):
        x, y = n // depth * _COLUMN + _LABEL, _TOP + n % depth * pitch
        parts += _row(name, [*zip(values, colours, strict=True)], x, y, unit, loses_below)
    for one in _LABEL + unit, _COLUMN + _LABEL + unit:
        parts.append(f'<path d="M{one:.0f} {_TOP - 4}V{height - _GAP}" stroke="#0004"/>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
        f'font-family="sans-serif" font-size="11" fill="#222">\n{chr(10).join(parts)}\n</svg>\n'
    )


def _row(
    name: str,
    bars: Sequence[tuple[float | None, str]],
    x: int,
    y: int,
    unit: float,
    loses_below: float,
) -> Iterator[str]:
    middle = y + len(bars) * _BAR // 2 + 4
    yield f'<text x="{x - 6}" y="{middle}" text-anchor="end">{escape(name)}</text>'
    for n, (value, colour) in enumerate(bars):
        top, length = y + n * _BAR, round(min(_SPAN, (value or 0) * unit))
        yield f'<rect x="{x}" y="{top}" width="{length}" height="{_BAR - 1}" fill="{colour}"/>'
        figure = "no figure" if value is None else f"{value:.2f}"
        if value is not None and value < loses_below:
            figure = f'<tspan fill="#c00" font-weight="bold">{figure}, a loss</tspan>'
        yield f'<text x="{x + length + 3}" y="{top + _BAR - 2}" font-size="8">{figure}</text>'
