"""Sets of layers as users type them. Layers count from 1."""

import re
from typing import Any


def parse_layer_set(given: Any, depth: int, may_be_open: bool = False) -> list[int]:
    """From `3`, `2+3`, `1-3` or a list; with `may_be_open` also from `2-` and `all`."""
    parts = given if isinstance(given, list | tuple) else re.split(r"[+,; ]+", str(given).strip("[] "))
    layers = set[int]()
    for part in map(str, parts):
        if may_be_open:
            part = re.sub(r"-\Z", f"-{depth}", "1-" if part == "all" else part)
        span = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", part)
        if not span or not 1 <= int(span[1]) <= int(span[2] or span[1]) <= depth:
            examples = "1, 2-, all or 1-3" if may_be_open else "3, 2+3 or 1-3"
            raise ValueError(f"Layers go from 1 to {depth}, as in {examples}; not {given!r}.")
        layers.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return sorted(layers)
