"""Asks Math-Verify, in a process of its own.

Its own time-outs work only on the main thread and cannot interrupt big-integer arithmetic. A process can
always be ended, and its memory limited.
"""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from lm_eval_mless.log import logger

TIMEOUT_SECONDS = 5


class _Worker:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lock = threading.Lock()
        self.process: subprocess.Popen[str] | None = None

    def ask(self, given: str, wanted: str) -> bool | None:
        """None if the worker ran out of time or memory."""
        with self.lock:
            reply = ""
            try:
                if self.process is None or self.process.poll() is not None:
                    self._start()
                assert self.process and self.process.stdin and self.process.stdout
                print(json.dumps([given, wanted]), file=self.process.stdin, flush=True)
                reply = self.process.stdout.readline()
            finally:
                # Also after Ctrl-C: a late reply must not be taken for the next question's.
                if not reply:
                    self.stop()
            return json.loads(reply) if reply else None

    def _start(self) -> None:
        self.stop()
        script = Path(__file__).with_name("worker.py")
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(script), str(TIMEOUT_SECONDS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        assert self.process.stdout
        if self.process.stdout.readline() != "ready\n":
            raise RuntimeError("Math-Verify did not start, so nothing can be graded. Its error is above.")

    def stop(self) -> None:
        if self.process is not None:
            with contextlib.suppress(BrokenPipeError), self.process:
                self.process.kill()
            self.process = None


_worker = _Worker()
atexit.register(_worker.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.forget)


def symbolically_equal(given: str, wanted: str) -> bool:
    verdict = _worker.ask(given, wanted)
    if verdict is None:
        logger.warning(
            f"Grading timed out after {TIMEOUT_SECONDS} s or ran out of memory, and counts as wrong: "
            f"{given[:80]!r} against {wanted[:80]!r}"
        )
    return bool(verdict)
