"""Shows what a run is busy with: as a progress bar, or where there is none, as a line every few seconds."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from tqdm import tqdm

_SECONDS_BEFORE_THE_FIRST_LINE, _SECONDS_BETWEEN_LINES = 2, 8
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n}/{total} {unit} [{elapsed}{postfix}]"


@dataclass(eq=False)
class Activity:
    """Describes one piece of work, and how far it has come."""

    name: str
    total: int = 0
    unit: str = ""
    done: int = 0
    detail: str = ""
    bar: tqdm | None = None
    is_visible: bool = False
    """Whether some bar shows it already, so that a line would only break that bar."""

    def advance(self, count: int = 1) -> None:
        self.done += count
        if self.bar is not None:
            self.bar.update(count)

    def explain(self, detail: str) -> None:
        self.detail = detail
        if self.bar is not None:
            self.bar.set_postfix_str(detail)

    def __str__(self) -> str:
        counted = f"{self.name}: {self.done:,}/{self.total:,} {self.unit}" if self.total else self.name
        return f"{counted}, {self.detail}" if self.detail else counted


_under_way: list[Activity] = []


@contextlib.contextmanager
def busy_with(activity: Activity, draws_bar: bool = False) -> Iterator[Activity]:
    """Make this the current activity for the length of a `with` block. Blocks nest, and the innermost counts."""
    with contextlib.ExitStack() as stack:
        if draws_bar:
            bar = tqdm(None, activity.name, activity.total, unit=activity.unit, initial=activity.done, bar_format=_BAR)
            activity.bar, activity.is_visible = stack.enter_context(bar), True
        _under_way.append(activity)
        stack.callback(_under_way.remove, activity)
        yield activity


@contextlib.contextmanager
def signs_of_life() -> Iterator[None]:
    """Write the current activity to standard error every few seconds. A thread does it, since a step can take long."""
    has_ended, started = threading.Event(), time.monotonic()

    def write_lines() -> None:
        seconds = _SECONDS_BEFORE_THE_FIRST_LINE
        while not has_ended.wait(seconds):
            seconds = _SECONDS_BETWEEN_LINES
            for activity in _under_way[-1:]:
                if not activity.is_visible:
                    sys.stderr.write(f"[{tqdm.format_interval(time.monotonic() - started)}] {activity}\n")

    if os.environ.get("LOCAL_RANK", "0") == "0":
        threading.Thread(target=write_lines, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()
