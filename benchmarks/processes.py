"""Runs a command and measures it."""

import os
import subprocess
import sys
import time
from pathlib import Path

SCRIPTS = Path(sys.executable).parent
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def run(*command: str | Path) -> tuple[float, float]:
    """Seconds, and peak resident megabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss * BYTES_PER_RSS_UNIT / 1e6
