"""A comparison's figures as tables and as a chart, in which losses show as plainly as wins."""

from collections.abc import Callable, Iterator, Mapping
from statistics import geometric_mean
from typing import NamedTuple

from .cases import CASES
from .chart import bar_chart
from .figures import COPY, IN_PLACE, Cases, Figures, Results
from .peers import OURS
from .workloads import MIB

_TIE = 1.05
"""Figures within this ratio of each other count as equal."""
_LONGEST_REMARK = 160
_MOVERS = {"movement and concat": ("movement", "concat"), "TTC": ("ttc",)}
"""The groups of cases that ought to take no longer than a copy."""


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]

    def __str__(self) -> str:
        rule = ["---", *["---:"] * (len(self.headings) - 1)]
        return "\n".join(f"| {' | '.join(row)} |" for row in (self.headings, rule, *self.rows))


class _Measure(NamedTuple):
    """Less is better."""

    key: str
    title: str
    show: Callable[[float], str] = "{:.3g}".format
    slack: float = 0
    """A difference this small is no difference."""

    def of(self, figures: Mapping[str, Figures], name: str) -> float | None:
        return figures.get(name, {}).get(self.key)

    def outcome(self, figures: Mapping[str, Figures], peer: str) -> int | None:
        """1 if ongrain is better, -1 if the peer is, and 0 for a tie."""
        ours, theirs = self.of(figures, OURS), self.of(figures, peer)
        if ours is None or theirs is None:
            return None
        return int(theirs > ours * _TIE + self.slack) - int(ours > theirs * _TIE + self.slack)

    def cell(self, figures: Mapping[str, Figures], name: str) -> str:
        if (figure := self.of(figures, name)) is None:
            return "fails" if "failure" in figures.get(name, {}) else "-"
        is_loss = name not in (COPY, IN_PLACE) and self.outcome(figures, name) == -1
        return f"**{self.show(figure)}**" if is_loss else self.show(figure)

    def score(self, cases: Cases, peer: str) -> str:
        outcomes = [self.outcome(figures, peer) for figures in cases.values()]
        return f"{outcomes.count(1)} / {outcomes.count(0)} / {outcomes.count(-1)}"


_DRAM = _Measure("dram_bytes", "DRAM bytes", "{:.2f}".format)
_COUNTS = [
    _Measure("launches", "Launches"),
    _Measure("temp_bytes", "Temporary MiB", lambda size: f"{round(size / MIB, 2):.3g}", 1 << 16),
    _DRAM,
    _Measure("instructions", "Instructions", "{:.2f}".format),
    _Measure("compile_seconds", "Compile, CPU s", "{:.2f}".format, 0.05),
]
_TIMES = {
    "timed": _Measure("microseconds", "microseconds", "{:.1f}".format),
    "cpu": _Measure("microseconds", "milliseconds", lambda time: f"{time / 1e3:.2f}"),
}
_FASTEST = "The fastest peer"
_MOST_LISTED = 40


def as_markdown(results: Results) -> str:
    """A set of very many cases, as TTC's transposes are, is only summarized."""
    listed = [cases for cases in results.sets().values() if len(cases) <= _MOST_LISTED]
    if results.method == "counted":
        verb, legend = "Counted", f"Each cell below is {' / '.join(results.versions)}."
        summary = [_count_scores(results)]
        tables = [_counts(results, cases) for cases in listed]
    else:
        verb = "Timed"
        legend = f"A call's {_TIMES[results.method].title}, and the speedup over the fastest peer."
        summary = summaries(results)
        tables = [times(results, cases) for cases in listed]
    parts = [
        "\n".join(f"- {name}: {text}" for name, text in results.versions.items()),
        f"{verb} on: {results.hardware}.",
        f"A score is the cases that ongrain wins / ties / loses. A tie is within {_TIE - 1:.0%}.",
        *map(str, summary),
        f"{legend} **Bold** is a peer that beats ongrain.",
        *map(str, tables),
        "\n".join(f"- {remark}" for remark in remarks(results)),
    ]
    return "\n\n".join(filter(None, parts))


def remarks(results: Results) -> Iterator[str]:
    for case, figures in results.cases.items():
        for name, own in figures.items():
            if problem := own.get("failure"):
                yield f"{name} on {case}: {problem.splitlines()[0][:_LONGEST_REMARK].rstrip()}"
            elif problem := own.get("not_counted"):
                yield f"{name} on {case} is not counted: {problem}"
            elif count := own.get("uncounted_launches"):
                yield f"{name} on {case}: {count} copies or fills are left uncounted"


def _count_scores(results: Results) -> Table:
    rows = [
        [f"{peer}, {title}", *(measure.score(cases, peer) for measure in _COUNTS)]
        for title, cases in results.sets().items()
        for peer in results.peers
    ]
    return Table(["Against", *(measure.title for measure in _COUNTS)], rows)


def _counts(results: Results, cases: Cases) -> Table:
    rows = [
        [case, *(" / ".join(m.cell(figures, name) for name in results.versions) for m in _COUNTS)]
        for case, figures in cases.items()
    ]
    return Table(["Case", *(measure.title for measure in _COUNTS)], rows)


def times(results: Results, cases: Cases) -> Table:
    time, cases = _TIMES[results.method], _with_fastest(results, cases)
    beside = [name for name in (IN_PLACE, COPY) if any(name in each for each in cases.values())]
    speedups = _ratios(cases, _FASTEST, OURS)
    rows = [
        [
            case,
            *(time.cell(figures, name) for name in results.versions),
            f"{speedups[case]:.2f}" if case in speedups else "-",
            *(time.cell(figures, name) for name in beside),
        ]
        for case, figures in cases.items()
    ]
    return Table(["Case", *results.versions, "Speedup", *beside], rows)


def summaries(results: Results) -> list[Table]:
    return [table for table in (_speeds(results), _beside_a_copy(results)) if table.rows]


def _speeds(results: Results) -> Table:
    """Each over the cases in which the peer has a time."""
    time, rows = _TIMES[results.method], []
    for title, cases in results.sets().items():
        cases = _with_fastest(results, cases)
        for peer in [*results.peers, _FASTEST] if len(results.peers) > 1 else results.peers:
            failures = sum("failure" in figures.get(peer, {}) for figures in cases.values())
            spread = _spread(_ratios(cases, peer, OURS), min)
            rows.append([f"{peer}, {title}", time.score(cases, peer), str(failures), *spread])
    return Table(["Speed over", "Score", "It fails", "Geometric mean", "Worst"], rows)


def _beside_a_copy(results: Results) -> Table:
    rows = []
    for title, groups in _MOVERS.items():
        cases = {n: x for n, x in results.cases.items() if n in CASES and CASES[n].group in groups}
        for name, suffix in (OURS, ""), (IN_PLACE, f", {IN_PLACE}"):
            if ratios := _ratios(cases, name, COPY):
                rows.append([title + suffix, str(len(ratios)), *_spread(ratios, max)])
    return Table(["Time over a copy's", "Cases", "Geometric mean", "Worst"], rows)


def _with_fastest(results: Results, cases: Cases) -> Cases:
    """With one more peer, which on each case is as fast as the best."""

    def fastest(figures: Mapping[str, Figures]) -> Figures:
        timed = (figures[p] for p in results.peers if "microseconds" in figures.get(p, {}))
        return min(timed, key=lambda own: own["microseconds"], default={})

    return {case: figures | {_FASTEST: fastest(figures)} for case, figures in cases.items()}


def _ratios(cases: Cases, name: str, other: str) -> dict[str, float]:
    """One's time over the other's, for each case in which both have one."""
    return {
        case: figures[name]["microseconds"] / figures[other]["microseconds"]
        for case, figures in cases.items()
        if all(figures.get(each, {}).get("microseconds") for each in (name, other))
    }


def _spread(ratios: Mapping[str, float], worst_of: Callable[..., str]) -> list[str]:
    if not ratios:
        return ["-", "-"]
    worst = worst_of(ratios, key=ratios.__getitem__)
    return [f"{geometric_mean(ratios.values()):.2f}", f"{ratios[worst]:.2f} ({worst})"]


def chart_title(results: Results) -> str:
    if results.method == "counted":
        return "Simulated DRAM bytes for each byte of input and output. Not a timing."
    return f"Each peer's time over ongrain's, on {results.hardware}. Below 1, the peer wins."


def as_chart(results: Results) -> str:
    """Of the suite. A chart of times has the transposes too, as one row."""
    suite, transposes = (results.sets().get(title, {}) for title in ("suite", "TTC"))
    if results.method == "counted":
        rows = {
            case: [_DRAM.of(figures, name) for name in results.versions]
            for case, figures in suite.items()
            if _DRAM.of(figures, OURS)
        }
        return bar_chart(chart_title(results), list(results.versions), rows)
    slowdowns = [_ratios(suite, peer, OURS) for peer in results.peers]
    rows = {case: [each.get(case) for each in slowdowns] for case in suite}
    if transposes:
        slowdowns = [_ratios(transposes, peer, OURS) for peer in results.peers]
        means = [geometric_mean(each.values()) if each else None for each in slowdowns]
        rows["TTC, geometric mean"] = means
    return bar_chart(chart_title(results), results.peers, rows, loses_below=1 / _TIE)
