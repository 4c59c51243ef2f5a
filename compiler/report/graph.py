"""Draws the kernels in launch order, one to a row, with a wire for each tensor between them.

A wire runs down a lane of its own from its writer to its last reader, and the lane is then free
again. Arguments and constants need no lane, since they are named at each use. So the drawing is as
wide as the most tensors that are alive at once, however many kernels there are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import groupby

from .figures import count_ops
from .findings import Findings, TensorReport
from .markup import Markup, shortened, tag

_LINE, _GAP, _LANE, _LABEL, _BOX = 17, 12, 7, 290, 200
_MOST_NAMED, _MOST_OPS = 5, 4
_LABEL_LENGTH, _OP_LENGTH = 43, 28


@dataclass
class _Row:
    title: str
    lines: list[str]
    reads: list[int]
    writes: list[int]
    kind: str = "host"
    link: str | None = None


@dataclass
class _Wire:
    start: int
    taps: list[int] = field(default_factory=list)
    """Like `start`, distances from the top."""
    lane: int = 0


def describe(tensor: TensorReport) -> str:
    return f"{tensor.type} {tensor.layout}"


def draw_graph(report: Findings, kinds: Sequence[str]) -> Markup:
    """`kinds` has a CSS class for each kernel."""
    rows = list(_rows(report, kinds))
    wires: list[_Wire] = []
    latest: dict[int, _Wire] = {}
    parts, top = [], _GAP
    for row in rows:
        wired = [number for number in row.reads if number in latest]
        named = [number for number in row.reads if number not in latest]
        edges = [_edge(report.tensors[n], "in wired") for n in wired]
        edges += [_edge(report.tensors[n], "in") for n in named[:_MOST_NAMED]]
        if len(named) > _MOST_NAMED:
            edges.append((f"and {len(named) - _MOST_NAMED} more", "", "in"))
        for line, number in enumerate(wired):
            latest[number].taps.append(top + _height_of(line))
        for number in row.writes:
            latest[number] = _Wire(top + _height_of(len(edges)))
            wires.append(latest[number])
            edges.append(_edge(report.tensors[number], f"out {report.tensors[number].role}"))
        height = _LINE * max(len(edges), 1 + len(row.lines)) + 8
        parts.append(_draw_row(row, edges, top, height))
        top += height + _GAP
    wires = [wire for wire in wires if wire.taps]
    left = _LANE * _assign_lanes(wires) + 8
    width = left + _LABEL + _BOX + 2
    view = f"{-left} 0 {width} {top}"
    return tag("svg", map(_draw_wire, wires), parts, width=width, height=top, viewBox=view)


def _rows(report: Findings, kinds: Sequence[str]) -> Iterator[_Row]:
    """What no kernel makes is drawn just before it is read, or else at the end."""
    waiting = {number: row for row in _host_rows(report) for number in row.writes}

    def made_by_host(wanted: Sequence[int]) -> list[_Row]:
        needed, found = list(wanted), []
        for number in needed:
            if row := waiting.get(number):
                found.append(row)
                needed += row.reads
                for written in row.writes:
                    del waiting[written]
        return sorted(found, key=lambda row: row.writes)

    for number, (kernel, kind) in enumerate(zip(report.kernels, kinds, strict=True)):
        yield from made_by_host(kernel.reads)
        lines = count_ops(kernel.ops)
        if len(lines) > _MOST_OPS + 1:
            lines[_MOST_OPS:] = [f"and {len(lines) - _MOST_OPS} more"]
        reads = list(dict.fromkeys(kernel.reads))
        yield _Row(f"{number}  {kernel.name}", lines, reads, kernel.writes, kind, f"#k{number}")
    yield from made_by_host(list(waiting))


def _host_rows(report: Findings) -> Iterator[_Row]:
    """The results of one loop, branch or call are neighbours, and share a row."""
    makers = [(tensor.origin, tensor.sources) for tensor in report.tensors]
    for (origin, sources), numbers in groupby(range(len(makers)), makers.__getitem__):
        if sources:
            yield _Row(origin, [], list(dict.fromkeys(sources)), list(numbers))


def _edge(tensor: TensorReport, kind: str) -> tuple[str, str, str]:
    label = shortened(f"{shortened(tensor.name, 12)} {describe(tensor)}", _LABEL_LENGTH)
    return label, f"{tensor.role} {tensor.name}: {describe(tensor)}", kind


def _height_of(line: int) -> int:
    return _LINE * (line + 1)


def _assign_lanes(wires: Sequence[_Wire]) -> int:
    """Returns how many there are."""
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for wire in wires:
        while busy and busy[0][0] < wire.start:
            heappush(free, heappop(busy)[1])
        wire.lane = heappop(free) if free else len(busy)
        heappush(busy, (wire.taps[-1], wire.lane))
    return len(busy) + len(free)


def _draw_wire(wire: _Wire) -> Markup:
    x = -_LANE * (wire.lane + 1)
    taps = "".join(f"M{x} {y - 4}q0 4 4 4H0" for y in wire.taps)
    path = f"M0 {wire.start}H{x + 4}q-4 0 -4 4V{wire.taps[-1] - 4}{taps}"
    return tag("path", d=path, class_="wire")


def _draw_row(row: _Row, edges: Sequence[tuple[str, str, str]], top: int, height: int) -> Markup:
    drawn = []
    for line, (label, full, kind) in enumerate(edges):
        y, start = _height_of(line), 40 * (kind == "in")
        head = f"M{_LABEL - 5} {y - 3}l5 3l-5 3" if "in" in kind.split() else f"M7 {y - 3}l-5 3l5 3"
        text = tag("text", label, x=_LABEL - 9, y=y - 3, text_anchor="end")
        path = tag("path", d=f"M{start} {y}H{_LABEL}{head}")
        drawn.append(tag("g", tag("title", full), path, text, class_=f"edge {kind}"))
    box = [tag("rect", x=_LABEL, width=_BOX, height=height, rx=5)]
    for line, words in enumerate([row.title, *row.lines]):
        place = {"x": _LABEL + 8, "y": _height_of(line), "class_": None if line else "name"}
        box.append(tag("text", shortened(words, _OP_LENGTH), **place))
    node = tag("a" if row.link else "g", box, href=row.link, class_=f"node {row.kind}")
    return tag("g", drawn, node, transform=f"translate(0 {top})")
