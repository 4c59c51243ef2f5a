"""The report as one page that needs nothing else: the graph, and beside it the kernels."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from hashlib import sha256
from importlib.resources import files
from itertools import zip_longest
from math import prod

from ..executable import Kernel
from ..simulator import Counters, Request
from .costs import draw_costs, draw_time
from .figures import Explained, Verdict, count_ops, format_bytes, side_by_side
from .findings import KernelReport
from .graph import describe, draw_graph
from .lanes import draw_request
from .markup import Content, Markup, shortened, table, tag

_OPEN_KERNELS = 3
"""With no more than these, the kernels start unfolded."""
_COUNTERS = (
    *("global_bytes", "global_requests", "load_efficiency", "store_efficiency", "dram_bytes"),
    *("dram_efficiency", "shared_wavefronts", "bank_conflicts", "instructions", "mma_instructions"),
)


def in_notebook(explained: Explained) -> str:
    """The page in a frame, which keeps its styles and its script from the notebook's."""
    page = render_page("ongrain", explained)
    style = "width: 100%; height: 640px; border: 1px solid #8884; resize: vertical"
    return str(tag("iframe", srcdoc=page, sandbox="allow-scripts", style=style, title="ongrain"))


def render_page(title: str, main: Explained, modes: Mapping[str, Explained] | None = None) -> str:
    """`modes` are ways to compile the same graph, whose totals are set side by side."""
    report = main.report
    kinds = list(map(_css_class, main.verdicts)) or [""] * len(report.kernels)
    sections = [
        _totals(modes or {"": main}),
        draw_costs(main.profile),
        _copies(main),
        _concats(main),
        _kernels(main),
    ]
    heading = tag("header", tag("h1", title), tag("p", _method(main)))
    panes = tag("nav", draw_graph(report, kinds), aria_label="graph"), tag("main", sections)
    style, script = (files(__package__).joinpath(f"page.{k}").read_text() for k in ("css", "js"))
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = [
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("title", title),
        tag("style", Markup(style)),
    ]
    body = tag("body", heading, panes, tag("script", Markup(script)))
    return f"<!DOCTYPE html>\n{tag('html', tag('head', head), body, lang='en')}\n"


def _method(main: Explained) -> str:
    compiled = f"Compiled for {main.target}. " * bool(main.target)
    counted = f"The simulator counted up to {main.blocks} blocks of each launch. "
    is_timed = main.profile and main.profile.is_timed
    times = "Each kernel was timed alone, with warm caches." if is_timed else "Nothing was timed."
    return f"{compiled}{counted * bool(main.counted)}{times}"


def _totals(modes: Mapping[str, Explained]) -> Content:
    rows = side_by_side(modes.values())
    if len(modes) > 1:
        return table(["fusion", *modes], rows)
    return tag("dl", (tag("div", tag("dd", value), tag("dt", name)) for name, value in rows))


def _predicted_miss(kernel: KernelReport) -> Verdict | None:
    return Verdict("off grain", "; ".join(kernel.misses)) if kernel.misses else None


def _css_class(verdict: Verdict) -> str:
    return verdict.word.replace(" ", "-")


def _folded(title: str, count: int, content: Content) -> Content:
    if not count:
        return tag("h2", f"No {title}")
    heading = tag("summary", tag("h2", f"{title.capitalize()} ({count})"))
    return tag("details", heading, content, open="" if count <= 8 else None, id=title)


def _copies(main: Explained) -> Content:
    report = main.report
    numbers = (number for number, kernel in enumerate(report.kernels) if kernel.moves_only)
    rows = (
        [
            tag("a", f"{number} {copy.kernel}", href=f"#k{number}"),
            format_bytes(copy.bytes),
            copy.cause,
        ]
        for number, copy in zip(numbers, report.copies, strict=True)
    )
    return _folded("copies", len(report.copies), table(["kernel", "bytes", "cause"], rows))


def _concats(main: Explained) -> Content:
    concats = main.report.concats
    rows = (
        [
            _location(each.location),
            f"{each.operands} along axis {each.axis} of {each.shape}",
            format_bytes(each.bytes),
            each.lowering,
            format_bytes(each.bytes_saved),
        ]
        for each in concats
    )
    headings = ["location", "pieces", "bytes", "lowering", "bytes saved"]
    return _folded("concats", len(concats), table(headings, rows))


def _location(location: str) -> Markup:
    """The file "-" is the source itself."""
    short = location.partition(", node ")[0].rpartition("/")[2]
    return tag("span", re.sub(r"^-:", "line ", short), title=location or None)


def _kernels(main: Explained) -> Iterator[Content]:
    kernels, first = main.report.kernels, dict[str, int]()
    yield tag("h2", f"Kernels ({len(kernels)})")
    yield Markup(
        '<input type="search" placeholder="Filter by layer, op, tensor, location or verdict">'
    )
    for number, kernel in enumerate(kernels):
        launch = main.launches[number] if main.launches else None
        counters = main.counted[number] if main.counted else None
        verdict = main.verdicts[number] if main.counted else _predicted_miss(kernel)
        twin = first.setdefault(kernel.name, number)
        yield tag(
            "details",
            tag("summary", _summary(number, kernel, verdict), draw_time(main.profile, number)),
            tag(
                "div",
                _reasons(kernel, verdict),
                _ops(kernel),
                _tensors(main, kernel),
                class_="about",
            ),
            _figures(kernel, launch, counters),
            _details(main, kernel, launch, counters) if twin == number else _same_code(twin),
            id=f"k{number}",
            class_="kernel",
            open="" if len(kernels) <= _OPEN_KERNELS else None,
        )


def _summary(number: int, kernel: KernelReport, verdict: Verdict | None) -> Iterator[Markup]:
    yield tag("b", f"{number} {kernel.name}")
    work = ", ".join(count_ops(kernel.ops))
    work = f"{kernel.layer}: {work}" if kernel.layer else work
    yield tag("span", shortened(work, 200), class_="ops")
    if kernel.moves_only:
        yield tag("mark", "copy")
    yield tag("span", format_bytes(kernel.bytes))
    if verdict:
        yield tag("mark", verdict.word, class_=_css_class(verdict))


def _reasons(kernel: KernelReport, verdict: Verdict | None) -> Iterator[Markup]:
    yield tag("p", tag("b", "Why it ends here: "), kernel.reason)
    if verdict and verdict.detail:
        yield tag("p", tag("b", "Why it is not on grain: "), verdict.detail)


def _ops(kernel: KernelReport) -> Markup:
    rows = zip_longest(kernel.ops, kernel.layers, kernel.locations, fillvalue="")
    return tag("ul", (tag("li", tag("code", op), f" {x} ", _location(at)) for op, x, at in rows))


def _tensors(main: Explained, kernel: KernelReport) -> Markup:
    tensors = main.report.tensors
    rows = (
        [
            verb,
            f"{tensor.role} {tensor.name}",
            tag("code", describe(tensor)),
            format_bytes(tensor.bytes),
        ]
        for verb, numbers in (("reads", kernel.reads), ("writes", kernel.writes))
        for tensor in map(tensors.__getitem__, numbers)
    )
    return tag("div", table(["", "tensor", "type and layout", "bytes"], rows), class_="tensors")


def _figures(
    kernel: KernelReport, launch: Kernel | None, counters: Counters | None
) -> Iterator[Content]:
    columns = {"simulated": counters, "predicted": kernel.predicted}
    known = {heading: column for heading, column in columns.items() if column}
    if not known:
        return
    moved, least = next(iter(known.values())).dram_bytes, kernel.least_bytes or kernel.bytes
    yield tag(
        "p",
        tag("b", "Bytes against the floor: "),
        f"its blocks move {format_bytes(moved)}, which is {moved / max(least, 1):.2f} times "
        f"the {format_bytes(least)} that it needs. ",
        "A cache may serve what several blocks load." * (moved > least),
    )
    if launch:
        yield tag(
            "p",
            tag("b", "Launch: "),
            f"{prod(launch.grid)} blocks of {prod(launch.block)} threads, "
            f"with {format_bytes(launch.shared_bytes)} of shared memory.",
        )
    rows = (
        [name.replace("_", " "), *(_figure(name, column) for column in known.values())]
        for name in _COUNTERS
        if name != "mma_instructions" or (counters and counters.mma_instructions)
    )
    yield tag("div", table(["counter", *known], rows), class_="counters")


def _figure(name: str, counters: object) -> str:
    if (value := getattr(counters, name, None)) is None:
        return ""
    if name.endswith("bytes"):
        return format_bytes(value)
    return f"{value:.2f}" if name.endswith("efficiency") else f"{value:,}"


def _details(
    main: Explained, kernel: KernelReport, launch: Kernel | None, counters: Counters | None
) -> Iterator[Content]:
    if counters and counters.examples:
        yield tag("h3", "What one warp touches")
        legend = (
            "Each colour is a lane, and grey is wasted. Global memory is drawn as 32-byte sectors, "
            "with a bar where addresses jump; shared memory as its 32 banks, one pass to a row."
        )
        yield tag("p", legend, class_="legend")
        yield (draw_request(each, _touched(main, kernel, each)) for each in counters.examples)
    if launch:
        lines = launch.code.count("\n")
        yield tag("details", tag("summary", f"Code ({lines:,} lines)"), tag("pre", launch.code))


def _touched(main: Explained, kernel: KernelReport, request: Request) -> str:
    """The simulator names a buffer by its pointer's position, perhaps in an array of them."""
    position = re.search(r"(\d+)\]?$", request.buffer)
    numbers = (kernel.reads + kernel.writes)[int(position[1]) :] if position else []
    return main.report.tensors[numbers[0]].name if numbers else f"{request.space} memory"


def _same_code(twin: int) -> Content:
    link = tag("a", f"launch {twin}", href=f"#k{twin}")
    return tag("p", "Its code and its accesses are those of ", link, ".")
