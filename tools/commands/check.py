"""ongrain check: whether ongrain is right and fast on this machine's GPU, or else its CPU."""

import json
import sys
import textwrap
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from shutil import get_terminal_size

from ...compiler.storage.files import atomic_output
from ..check.step import FAILURES, NOT_RUN, OK, SKIPPED, SLOW, Setting, Step
from ..check.suite import DEVICE, STEPS, VERSIONS
from ..check.worker import Record, Worker
from ..command import Format, UsageError, check_output, tidy_termination

FORMAT = 1
_TARGETS = "auto", "cuda", "cuda:sm_80", "cuda:sm_90", "cuda:sm_90a", "cpu"
_GROUPS = list(dict.fromkeys(step.group for step in STEPS))
_RESERVE_SECONDS = 8
"""To start, to stop the last step, and to write the record."""
_ROW = "{:26}{:8}{:>5}  "
_SHOWN_CHARACTERS = 400


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("names", metavar="NAME", nargs="*", help=f"steps, or groups: {', '.join(_GROUPS)}")
    add("--target", default="auto", choices=_TARGETS, help="by default the GPU, if there is one")
    add("--quick", action="store_true", help="use small tensors, whose times say little")
    add("--time-limit", type=int, default=300, metavar="SECONDS", help="for all (default: 300)")
    help = "where to write the record; by default ongrain-check.json, or the next free name"
    add("-o", "--output", metavar="FILE", type=Path, help=help)


def main(flags: Namespace) -> bool:
    steps, output = _chosen(flags.names), flags.output or _free_name()
    if not 2 * _RESERVE_SECONDS <= flags.time_limit <= 86_400:
        raise UsageError(f"--time-limit takes from {2 * _RESERVE_SECONDS} seconds to a day")
    check_output(output, format=Format("a record of the check", ".json", b'{\n "format"'))
    records: list[Record] = []
    whole = {"format": FORMAT, "quick": flags.quick, "complete": False, "steps": records}
    print(f"{_ROW.format('step', 'result', 's')}notes", flush=True)
    with tidy_termination(), Worker() as worker:
        for record in _run(worker, steps, Setting(flags.target, flags.quick), flags.time_limit):
            records.append(record)
            if output.is_file() or not output.exists():  # A check that is cut short leaves this.
                _write(output, whole)
            _print_row(record)
        _write(output, whole | {"complete": True})
    return _conclude(records, output)


def _chosen(names: Sequence[str]) -> list[Step]:
    for name in names:
        if name not in (*_GROUPS, *(step.name for step in STEPS)):
            siblings = [step.name for step in STEPS if step.group == name.partition("/")[0]]
            raise UsageError(
                f"there is no step {name!r}\nnote: there are {', '.join(siblings or _GROUPS)}"
            )
    return [step for step in STEPS if not names or {step.name, step.group} & set(names)]


def _free_name() -> Path:
    paths = (Path(f"ongrain-check{f'-{n}' * (n > 1)}.json") for n in count(1))
    return next(path for path in paths if not (path.exists() or path.is_symlink()))


def _run(worker: Worker, steps: Sequence[Step], setting: Setting, limit: int) -> Iterator[Record]:
    """No step gets more than half of the time that is left, so that several can hang."""
    deadline = time.monotonic() + limit - _RESERVE_SECONDS
    for step in VERSIONS, DEVICE, *steps:
        if (seconds := min(step.share * limit, (deadline - time.monotonic()) / 2)) < 1:
            summary = "the time was up; --time-limit gives more"
            yield {"name": step.name, "status": NOT_RUN, "summary": summary, "seconds": 0}
            continue
        record = worker.run(step, setting, seconds)
        setting = replace(setting, target=record.get("target", setting.target))
        yield record


def _write(path: Path, whole: Record) -> None:
    with atomic_output(path) as file:
        file.write(f"{json.dumps(whole, indent=1)}\n".encode())


def _print_row(record: Record) -> None:
    """As each step ends, since whoever waits for a check that hangs wants to see where."""
    start = _ROW.format(record["name"], record["status"], f"{record['seconds']:.1f}")
    width = max(get_terminal_size((120, 0)).columns - len(start), 39)
    lines = textwrap.wrap(record["summary"][:_SHOWN_CHARACTERS], width)
    print(start + f"\n{' ' * len(start)}".join(lines), flush=True)


def _conclude(records: Sequence[Record], output: Path) -> bool:
    counts = Counter(record["status"] for record in records)
    tally = (f"{counts[s]} {s.lower()}" for s in (OK, SLOW, SKIPPED, *FAILURES) if counts[s])
    seconds = sum(record["seconds"] for record in records)
    target = next((f" on {each['target']}" for each in records if "target" in each), "")
    print(
        f"\n{', '.join(tally)}{target}, in {seconds:.0f} s. The record is in {output}.", flush=True
    )
    if failed := [record["name"] for record in records if record["status"] in FAILURES]:
        print(
            f"ongrain: error: the check failed at {', '.join(failed)}\n"
            f"note: `ongrain check {failed[0]}` runs a step alone, and {output} has the details",
            file=sys.stderr,
        )
    return not failed
