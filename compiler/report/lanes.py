"""Draws one request of a warp: the sectors or the banks that its lanes touch.

Each lane has a colour. Whatever is drawn and left grey is fetched, or waited for, in vain.
"""

from collections import defaultdict
from collections.abc import Iterator

from ..simulator import Request
from ..simulator.counters import BANK_WIDTH, BANKS, IDLE, SECTOR
from .markup import Markup, tag

_WIDTH, _ROW = 576, 15
_SECTORS_IN_A_ROW = 8


def draw_request(request: Request, tensor: str) -> Markup:
    lanes = {lane: at for lane, at in enumerate(request.offsets) if at != IDLE}
    draw = _sectors if request.space == "global" else _banks
    verdict, rows, shapes = draw(lanes, request.width)
    caption = f"{request.kind.capitalize()} of {tensor}, {request.width} B a lane: {verdict}"
    picture = tag("svg", shapes, viewBox=f"0 0 {_WIDTH} {rows * _ROW}", width=_WIDTH)
    return tag("figure", tag("figcaption", caption), picture)


def _sectors(lanes: dict[int, int], width: int) -> tuple[str, int, list[Markup]]:
    sectors = sorted({at // SECTOR for at in lanes.values()})
    pitch, shapes, corners = _WIDTH // _SECTORS_IN_A_ROW, [], {}
    for n, sector in enumerate(sectors):
        row, column = divmod(n, _SECTORS_IN_A_ROW)
        corners[sector] = x, y = column * pitch + 6, row * _ROW
        shapes.append(tag("rect", x=x, y=y, width=2 * SECTOR, height=_ROW - 2, class_="unused"))
        if n and sector != sectors[n - 1] + 1:
            shapes.append(tag("path", d=f"M{x - 4} {y}v{_ROW - 2}", class_="jump"))
    for at, lane in {at: lane for lane, at in reversed(lanes.items())}.items():
        x, y = corners[at // SECTOR]
        shapes += _lane(lane, x + at % SECTOR * 2, y, width * 2)
    fewest = -(-len(set(lanes.values())) * width // SECTOR)
    return _verdict(len(sectors), fewest, "sector"), row + 1, shapes


def _banks(lanes: dict[int, int], width: int) -> tuple[str, int, list[Markup]]:
    """A row is a wavefront: a pass in which each bank gives one word."""
    word = max(width, BANK_WIDTH)
    banks = BANKS * BANK_WIDTH // word
    phases = defaultdict[int, dict[int, int]](dict)
    for lane, at in lanes.items():
        phases[lane // banks].setdefault(at // word, lane)
    rows, shapes, pitch = 0, list[Markup](), _WIDTH // banks
    for words in phases.values():
        queues = [0] * banks
        for address, lane in words.items():
            bank = address % banks
            shapes += _lane(lane, bank * pitch, (rows + queues[bank]) * _ROW, pitch - 1)
            queues[bank] += 1
        rows += max(queues)
    idle = [
        tag("rect", y=row * _ROW, width=_WIDTH - 1, height=_ROW - 2, class_="unused")
        for row in range(rows)
    ]
    return _verdict(rows, len(phases), "wavefront"), rows, idle + shapes


def _verdict(used: int, fewest: int, unit: str) -> str:
    count = f"{used} {unit}{'s' * (used > 1)}"
    return (
        f"{count}, the fewest possible" if used == fewest else f"{count}, where {fewest} would do"
    )


def _lane(lane: int, x: int, y: int, width: int) -> Iterator[Markup]:
    colour = f"hsl({lane * 9} 70% {72 - lane % 2 * 10}%)"
    yield tag(
        "rect", tag("title", f"lane {lane}"), x=x, y=y, width=width, height=_ROW - 2, fill=colour
    )
    if width >= 14:
        yield tag("text", str(lane), x=x + width // 2, y=y + 10)
