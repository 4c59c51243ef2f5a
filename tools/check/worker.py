"""Runs steps in a second process, which is replaced whenever one fails.

A fault on a GPU spoils its context for good, and one on a CPU may have spoilt any memory. The
first process never loads the driver or a kernel, and so always lives to tell.
"""

import faulthandler
import os
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from ...errors import Error
from .privacy import anonymous
from .step import CRASHED, FAILED, FAILURES, HUNG, SKIPPED, Setting, Skipped, Step, Verdict

Record = dict[str, Any]

_MAIN = f"""
import sys
descriptor, *sys.path = sys.argv[1:]
from {__name__} import serve
serve(int(descriptor))
"""
_LOG_CHARACTERS = 6000
_GRACE_SECONDS = 2
"""For a process that hangs to say where, and for one that is killed to go."""
_WITHOUT_SIDE_EFFECTS = {
    "ONGRAIN_CACHE_SIZE": "0",
    "CUDA_CACHE_DISABLE": "1",
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


class Worker:
    def __enter__(self) -> Self:
        self._scratch = TemporaryDirectory(prefix="ongrain-check-", ignore_cleanup_errors=True)
        self._log = Path(self._scratch.name, "output")
        self._process: subprocess.Popen[bytes] | None = None
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()
        self._scratch.cleanup()

    def run(self, step: Step, setting: Setting, seconds: float) -> Record:
        """The step's name, status, summary and seconds, and then all that it noted."""
        started, facts = time.monotonic(), Record()
        self._log.write_bytes(b"")
        if self._process is None:
            self._start()
        status, summary = self._follow(step, setting, seconds, facts)
        if status in FAILURES:
            self._stop()
            output = anonymous(self._log.read_text(errors="replace"))
            facts["output"] = output[:_LOG_CHARACTERS].splitlines()
        spent = round(time.monotonic() - started, 2)
        return {"name": step.name, "status": status, "summary": summary, "seconds": spent, **facts}

    def _follow(self, step: Step, setting: Setting, seconds: float, facts: Record) -> Verdict:
        deadline = time.monotonic() + seconds
        try:
            self._pipe.send((step, setting, seconds))
            while self._pipe.poll(max(0, deadline + _GRACE_SECONDS - time.monotonic())):
                if isinstance(message := self._pipe.recv(), Verdict):
                    return message
                facts |= message
        except (EOFError, OSError):
            if time.monotonic() < deadline:
                return Verdict(CRASHED, f"its process {_fate(self._stop(_GRACE_SECONDS))}")
        return Verdict(HUNG, f"it was stopped after {seconds:.0f} s")

    def _start(self) -> None:
        """In a process group of its own, which Ctrl-C does not reach and one signal ends."""
        self._pipe, theirs = Pipe()
        scratch = dict.fromkeys(("TMPDIR", "TORCHINDUCTOR_CACHE_DIR"), self._scratch.name)
        with theirs, self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-uXfaulthandler", "-c", _MAIN, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | scratch | _WITHOUT_SIDE_EFFECTS,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    def _stop(self, patience: float = 0) -> int | None:
        """Its exit code. A process that is stuck in the driver may outlast even SIGKILL."""
        process, self._process = self._process, None
        if process is None:
            return None
        with suppress(subprocess.TimeoutExpired):
            process.wait(patience)
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        self._pipe.close()
        return process.returncode


def _fate(code: int | None) -> str:
    if code is not None and code < 0:
        return f"died of a signal: {signal.strsignal(-code)}"
    return f"exited with status {code}"


def serve(descriptor: int) -> None:
    """The second process. A step that hangs ends it, after it has printed each thread's stack."""
    pipe = Connection(descriptor)
    while True:
        step, setting, seconds = pipe.recv()
        faulthandler.dump_traceback_later(seconds, exit=True)
        verdict = _attempt(step, setting, pipe)
        faulthandler.cancel_dump_traceback_later()
        pipe.send(Verdict(verdict.status, anonymous(verdict.summary)))


def _attempt(step: Step, setting: Setting, pipe: Connection) -> Verdict:
    try:
        return step.run(setting, lambda **facts: pipe.send(facts))
    except Skipped as reason:
        return Verdict(SKIPPED, str(reason))
    except Exception as failure:
        pipe.send({"traceback": anonymous(traceback.format_exc()).splitlines()})
        kind = "" if isinstance(failure, Error) else f"{type(failure).__name__}: "
        return Verdict(FAILED, f"{kind}{failure}")
