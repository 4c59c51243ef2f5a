"""The comparison's data files, and the tables and the chart that are made from them.

`python -m ongrain.benchmarks.results` writes those into docs/.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from ongrain.tools.command import UsageError

from .cases import CASES
from .chart import bar_chart
from .peers import OURS
from .timing import COPY
from .workloads import MIB

FOLDER = Path(__file__).with_name("data")
DOCS = Path(__file__).parent.parent / "docs"
_TIE = 1.05
"""Figures within this ratio of each other count as equal."""

Figures = dict[str, Any]


@dataclass(frozen=True)
class Results:
    method: str
    """Either "counted" or "timed"."""
    hardware: str
    versions: dict[str, str]
    cases: dict[str, dict[str, Figures]]
    """By case, and then by compiler."""

    def of(self, *, ttc: bool) -> dict[str, dict[str, Figures]]:
        chosen = (name for name, case in CASES.items() if (case.group == "ttc") == ttc)
        return {name: self.cases[name] for name in chosen if name in self.cases}


class Measure(NamedTuple):
    """Less is better."""

    key: str
    title: str
    show: Callable[[float], str] = "{:.3g}".format
    slack: float = 0
    """A difference this small is no difference."""


_MEASURES = {
    "timed": [Measure("microseconds", "Microseconds", "{:.1f}".format)],
    "counted": [
        Measure("launches", "Launches"),
        Measure("temp_bytes", "Temporary MiB", lambda size: f"{round(size / MIB, 2):.3g}", 1 << 16),
        Measure("dram_bytes", "DRAM bytes", "{:.2f}".format),
        Measure("instructions", "Instructions", "{:.2f}".format),
        Measure("compile_seconds", "Compile, CPU s", "{:.2f}".format, 0.05),
    ],
}


def read(path: Path) -> Results:
    try:
        return Results(**json.loads(path.read_text()))
    except (TypeError, ValueError):
        raise UsageError(f"{path} is not a file of results") from None


def as_json(results: Results) -> str:
    """With a line for each compiler on each case."""
    text = json.dumps(vars(results), indent=1)
    return re.sub(r"\n {4}|\n {3}(?=\})", " ", text) + "\n"


def _peers(results: Results) -> list[str]:
    return [name for name in results.versions if name != OURS]


def _outcome(measure: Measure, figures: dict[str, Figures], peer: str) -> int | None:
    """1 if ongrain is better, -1 if the peer is, and 0 for a tie."""
    ours, theirs = (figures.get(name, {}).get(measure.key) for name in (OURS, peer))
    if ours is None or theirs is None:
        return None
    return int(theirs > ours * _TIE + measure.slack) - int(ours > theirs * _TIE + measure.slack)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def _cell(measure: Measure, figures: dict[str, Figures], names: Sequence[str]) -> str:
    def part(name: str) -> str:
        own = figures.get(name, {})
        if measure.key not in own:
            return "fails" if "failure" in own else "-"
        text = measure.show(own[measure.key])
        return f"**{text}**" if name != COPY and _outcome(measure, figures, name) == -1 else text

    return " / ".join(map(part, names))


def _scores(results: Results, ttc: bool) -> Iterator[list[str]]:
    for peer in _peers(results):
        row = [f"{peer}, {'TTC' if ttc else 'suite'}"]
        for measure in _MEASURES[results.method]:
            outcomes = [_outcome(measure, each, peer) for each in results.of(ttc=ttc).values()]
            row.append(f"{outcomes.count(1)} / {outcomes.count(0)} / {outcomes.count(-1)}")
        yield row


def _remarks(results: Results) -> Iterator[str]:
    for case, figures in results.cases.items():
        for name, own in figures.items():
            if problem := own.get("failure"):
                yield f"- {name} on {case}: {problem.splitlines()[0]}"
            elif problem := own.get("not_counted"):
                yield f"- {name} on {case} is not counted: {problem}"
            elif count := own.get("uncounted_launches"):
                yield f"- {name} on {case}: {count} copies or fills are left uncounted"


def _speed(results: Results) -> Iterator[str]:
    speeds = [speed for _, (speed,) in _speeds(results)]
    if speeds:
        yield f"Speed over the fastest peer's, as a geometric mean: {geometric_mean(speeds):.2f}."


def _speeds(results: Results) -> Iterator[tuple[str, list[float]]]:
    for case, figures in results.of(ttc=False).items():
        ours, *theirs = (figures.get(n, {}).get("microseconds") for n in (OURS, *_peers(results)))
        if ours and any(theirs):
            yield case, [min(filter(None, theirs)) / ours]


def as_markdown(results: Results) -> str:
    measures, names = _MEASURES[results.method], [OURS, *_peers(results)]
    names += [COPY] * (results.method == "timed")
    titles = [measure.title for measure in measures]
    sets = [ttc for ttc in (False, True) if results.of(ttc=ttc)]
    parts = [
        "\n".join(f"- {name}: {text}" for name, text in results.versions.items()),
        f"{results.method.capitalize()} on: {results.hardware}.",
        *_speed(results),
        "Cases that ongrain wins / ties / loses, where a tie is within 5%:",
        _table(["Against", *titles], [row for ttc in sets for row in _scores(results, ttc)]),
        f"Each cell below is {' / '.join(names)}. **Bold** is a peer that beats ongrain.",
    ]
    for ttc in sets:
        rows = [
            [case, *(_cell(measure, figures, names) for measure in measures)]
            for case, figures in results.of(ttc=ttc).items()
        ]
        parts.append(_table(["Case", *titles], rows))
    return "\n\n".join(filter(None, [*parts, "\n".join(_remarks(results))]))


def as_chart(results: Results) -> str:
    if results.method == "timed":
        title = f"Speed over the fastest peer's, on {results.hardware}; more is better"
        return bar_chart(title, [OURS], dict(_speeds(results)))
    names = list(results.versions)
    rows = {
        case: [figures.get(name, {}).get("dram_bytes") for name in names]
        for case, figures in results.of(ttc=False).items()
        if "dram_bytes" in figures[OURS]
    }
    title = "Simulated DRAM bytes for each byte of input and output; 1 is the least. Not a timing."
    return bar_chart(title, names, rows)


def documents() -> dict[Path, str]:
    """What the files in docs/ must hold. Each method's tables lie between two comments."""
    page, files = DOCS / "comparison.md", {}
    text = page.read_text()
    for results in map(read, sorted(FOLDER.glob("*.json"))):
        opening, closing = f"<!-- {results.method} -->", f"<!-- end of {results.method} -->"
        before, after = text.partition(opening)[0], text.partition(closing)[2]
        text = f"{before}{opening}\n{as_markdown(results)}\n{closing}{after}"
        files[DOCS / f"{results.method}.svg"] = as_chart(results)
    return files | {page: text}


if __name__ == "__main__":
    for path, content in documents().items():
        path.write_text(content)
