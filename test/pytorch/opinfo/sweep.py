"""Compares torch.compile with eager mode on PyTorch's OpInfo samples, and prints each fault."""

import argparse
import gc
import json
import multiprocessing
import re
import sys
import time
import warnings
from collections import Counter
from itertools import chain, pairwise, product
from pathlib import Path

import torch

if not __package__:  # Run as a script.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    __package__ = "opinfo"

from .batches import (
    FAULTS,
    KINDS,
    Failed,
    Untraceable,
    Verdict,
    _gist,
    batches_of,
    families_of,
    judge,
)
from .cases import OPS, cases_of
from .modes import MODES
from .screening import is_suspect

DEPTHS = 0, 3, 12, 64, 256, None
"""Every op gets this many samples in every mode before any gets more."""
PATIENCE_SECONDS = 300


def in_child(function, *args):
    """So that a crash or an endless loop is just one more exception."""
    processes = multiprocessing.get_context("fork")
    receiver, sender = processes.Pipe(duplex=False)

    def answer():
        gc.disable()
        try:
            sender.send(function(*args))
        except Untraceable as failure:
            sender.send(failure)
        except Exception as failure:
            sender.send(Failed(_gist(failure)))

    child = processes.Process(target=answer)
    gc.freeze()
    child.start()
    sender.close()
    try:
        if not receiver.poll(PATIENCE_SECONDS):
            raise TimeoutError(f"unfinished after {PATIENCE_SECONDS} s")
        found = receiver.recv()
    except EOFError:
        raise RuntimeError("the process crashed") from None
    finally:
        child.kill()
        child.join()
    if isinstance(found, Exception):
        raise found
    return found


def read_log(log):
    """The latest verdict on each case."""
    lines = log.read_text().splitlines() if log and log.exists() else []
    return {name: Verdict(*verdict) for name, *verdict in map(json.loads, lines)}


def _due_cases(options, known):
    """In lists of one op and mode."""

    def is_due(case):
        if case.name not in known:
            return not options.faults
        names = [case.name, f"{case.name} edges"][: 1 + options.edges]
        kinds = FAULTS if options.screen or options.faults else (*FAULTS, "screened")
        return any(name in known and known[name].kind in kinds for name in names)

    ops = [op for op in OPS if re.fullmatch(options.ops, op)]
    part, parts = map(int, options.part.split("/"))
    for (start, stop), mode in product(pairwise(DEPTHS), options.mode or MODES):
        for op in ops[part - 1 :: parts]:
            yield list(filter(is_due, cases_of(mode, op)[: options.depth][start:stop]))


def _verdicts(options, known):
    """In dictionaries, as they come."""
    families = (families_of(cases, options.edges) for cases in _due_cases(options, known))
    if not options.screen:
        for batch in batches_of(chain.from_iterable(families)):
            yield judge(batch, options.traces, in_child)
        return
    for cases in _due_cases(options, known):
        suspects = list(filter(is_suspect, cases))
        yield {case.name: Verdict("screened") for case in cases if case not in suspects}
        for batch in batches_of(families_of(suspects, edges=False)):
            yield judge(batch, options.traces, in_child)


def summary(verdicts):
    counts = {}
    for name, verdict in verdicts.items():
        row = counts.setdefault(name.split()[0] + " edges" * name.endswith("edges"), Counter())
        row.update({"cases": 1, verdict.kind: 1})
        row.update({"fall back": verdict.falls_back, "other strides": verdict.other_strides})
        row.update({"fixed": bool(verdict.fixed)})
    columns = "cases", *KINDS, "fall back", "other strides", "fixed"
    lines = [f"{'':24}" + "".join(f"{column:>{len(column) + 3}}" for column in columns)]
    for mode, row in counts.items():
        lines.append(f"{mode:24}" + "".join(f"{row[c]:{len(c) + 3}}" for c in columns))
    return "\n".join(lines)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="?", default=".*", help="a regular expression for their names")
    parser.add_argument("--mode", action="append", help=f"by default, {', '.join(MODES)}")
    parser.add_argument("--depth", type=int, help="the most samples of an op in a mode")
    parser.add_argument("--part", default="1/1", help="as 2/3, the second of three shares of ops")
    parser.add_argument("--minutes", type=float, default=torch.inf, help="stop after so long")
    parser.add_argument("--traces", action="store_true", help="let Dynamo trace each op's Python")
    parser.add_argument("--edges", action="store_true", help="also with ties, zeros and extremes")
    parser.add_argument("--screen", action="store_true", help="compile only what looks wrong")
    parser.add_argument("--log", type=Path, help="note each case here, and skip those that passed")
    parser.add_argument("--faults", action="store_true", help="only repeat the log's faults")
    return parser.parse_args()


def main():
    options = parse_arguments()
    deadline, verdicts = time.monotonic() + 60 * options.minutes, read_log(options.log)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for mode in "float32", "float32+backward":  # Loads the compiler once, for all the children.
        judge(families_of(cases_of(mode, "sin"), edges=False))
    for found in _verdicts(options, dict(verdicts)):
        verdicts |= found
        for name, verdict in found.items():
            if verdict.kind in FAULTS:
                print(f"{name}: {verdict.detail}", flush=True)
        if options.log:
            with options.log.open("a") as file:
                file.write("".join(json.dumps([name, *v]) + "\n" for name, v in found.items()))
        if time.monotonic() > deadline:
            break
    print(summary(verdicts))
    return int(any(verdict.kind in FAULTS for verdict in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
