"""What a comparison has measured, and the data file that keeps it."""

import json
import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ongrain.tools.command import UsageError

from .cases import CASES
from .peers import OURS, Peer

FOLDER = Path(__file__).with_name("data")
COPY, IN_PLACE = "copy", "with out="
"""What is timed beside ongrain and its peers, and competes with neither."""

Figures = dict[str, Any]
Cases = dict[str, dict[str, Figures]]
"""By case, and then by compiler."""


@dataclass(frozen=True)
class Results:
    method: str
    """For a GPU, "counted" or "timed". Or else "cpu"."""
    hardware: str
    versions: dict[str, str]
    cases: Cases

    @property
    def peers(self) -> list[str]:
        return [name for name in self.versions if name != OURS]

    def has_failed(self, names: Iterable[str]) -> bool:
        """Whether ongrain has, on any of these cases."""
        return any("failure" in self.cases[name][OURS] for name in names)

    def sets(self) -> dict[str, Cases]:
        """The cases in their usual order, with the many transposes apart from the others."""
        found: dict[str, Cases] = {}
        for name, case in CASES.items():
            if name in self.cases:
                title = "TTC" if case.group == "ttc" else "suite"
                found.setdefault(title, {})[name] = self.cases[name]
        return found


def versions(ours: str, peers: Iterable[Peer]) -> dict[str, str]:
    return {OURS: f"{version('ongrain')}, {ours}"} | {p.name: p.description for p in peers}


def processor_model() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def read(path: Path) -> Results:
    try:
        return Results(**json.loads(path.read_text()))
    except (TypeError, ValueError):
        raise UsageError(f"{path} is not a file of results") from None


def continued(path: Path, new: Results) -> Results:
    """With the file's figures, if they come from this machine and these versions of the peers."""
    if not path.exists():
        return new
    old = read(path)
    changed = {name for name, now in new.versions.items() if old.versions.get(name, now) != now}
    if (old.method, old.hardware) != (new.method, new.hardware) or changed - {OURS}:
        raise UsageError(
            f"{path} holds figures from other hardware or other versions\n"
            "note: delete it, or name another file with --data"
        )
    return Results(new.method, new.hardware, old.versions | new.versions, old.cases)


def as_json(results: Results) -> str:
    """With a line for each compiler on each case."""
    text = json.dumps(vars(results), indent=1)
    return re.sub(r"\n {4}|\n {3}(?=\})", " ", text) + "\n"
