"""The page's account of the time: the costliest kernels, and the tree of layers."""

from collections.abc import Iterator, Sequence

from .layers import Layer, layer_tree
from .markup import Content, Markup, table, tag
from .roofline import Profile, microseconds

_MOST_DEPTH = 16


def draw_costs(profile: Profile | None) -> Iterator[Content]:
    if not (profile and profile.costs):
        return
    rows = (
        [
            row.share,
            row.microseconds,
            row.roofline,
            [
                tag("a", row.title, href=f"#k{row.launch}"),
                tag("div", row.layers),
                tag("div", tag("code", row.shapes), f" {row.reason}", class_="legend"),
            ],
        ]
        for row in profile.costliest()
    )
    headings = ["share", profile.time_heading, "roofline", "kernel"]
    legend = tag("p", profile.roofline.source, class_="legend")
    yield _section("Costliest kernels", "costliest", legend, table(headings, rows))
    if (root := layer_tree(profile.report, profile.costs)).inner:
        yield _section("Layers", "layers", _inside(profile, root, depth=0))


def draw_time(profile: Profile | None, launch: int) -> Content:
    """Nothing, unless it was measured."""
    cost = profile.costs.get(launch) if profile and profile.is_timed else None
    return tag("span", f"{microseconds(cost.seconds)} us", class_="time") if cost else ""


def _section(title: str, id: str, *content: Content) -> Markup:
    return tag("details", tag("summary", tag("h2", title)), content, id=id, open="")


def _inside(profile: Profile, layer: Layer, depth: int) -> Iterator[Markup]:
    """In the order of their launches."""
    inner = layer.inner.values() if depth < _MOST_DEPTH else ()
    parts = {each.launches[0]: _layer(profile, each, depth) for each in inner}
    for number in layer.own_launches if inner else layer.launches:
        parts[number] = tag("div", _bar(profile, _link(profile, number), [number]), class_="bar")
    return (parts[number] for number in sorted(parts))


def _layer(profile: Profile, layer: Layer, depth: int) -> Markup:
    """One that holds only one other shares its line, and so does one with a single launch."""
    name = layer.name
    while len(layer.inner) == 1 and not layer.own_launches:
        [layer] = layer.inner.values()
        name += layer.name
    name = name.lstrip("./")
    if len(launches := layer.launches) == 1:
        line = _bar(profile, [name, " ", _link(profile, launches[0])], launches)
        return tag("div", line, class_="bar")
    heading = tag("summary", _bar(profile, name, launches), class_="bar")
    is_most = 2 * profile.seconds(launches) > profile.total
    return tag("details", heading, _inside(profile, layer, depth + 1), open="" if is_most else None)


def _link(profile: Profile, launch: int) -> Markup:
    return tag("a", profile.costs[launch].kernel.name, href=f"#k{launch}")


def _bar(profile: Profile, name: Content, launches: Sequence[int]) -> Iterator[Markup]:
    seconds = profile.seconds(launches)
    yield tag("span", name, class_="name")
    yield tag("span", microseconds(seconds), " us" if profile.is_timed else " us at best")
    yield tag("meter", value=f"{seconds / (profile.total or 1):.4f}")
    yield tag("span", profile.share(launches), class_="share")
