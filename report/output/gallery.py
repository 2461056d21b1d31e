"""Turns charts into images for the page, and into files for `--figures`."""

import base64
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..analysis.parallel import forked_map
from ..charts.canvas import Chart, chart_style

_PIXELS_PER_INCH = 100
_FILE_KINDS = ("pdf", "png")


@dataclass(frozen=True)
class Image:
    name: str
    source: str
    caption: str
    width: int
    height: int
    files: dict[str, bytes]
    """By suffix."""


def draw(groups: Sequence[Callable[[], Iterable[Chart]]], folder: Path | None) -> list[list[Image]]:
    """Draw the groups of charts in parallel, and with a `folder`, also save each chart there."""
    kinds = _FILE_KINDS if folder else ()
    with chart_style():
        images = forked_map(lambda group: [_image(chart, kinds) for chart in group()], groups)
    if folder:
        _save(itertools.chain(*images), folder)
    return images


def _image(chart: Chart, kinds: Iterable[str]) -> Image:
    files = {kind: chart.render(kind) for kind in kinds}
    # Hundredths of a point are finer than any screen, and halve the size.
    svg = re.sub(rb'd="[^"]*"', lambda path: re.sub(rb"(\.\d\d)\d+", rb"\1", path[0]), chart.render("svg"))
    width, height = (round(inches * _PIXELS_PER_INCH) for inches in chart.figure.get_size_inches())
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return Image(_file_name(chart.name), source, chart.caption, width, height, files)


def _file_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[-120:].strip("-")


def _save(images: Iterable[Image], folder: Path) -> None:
    used = Counter[str]()
    for image in images:
        used[image.name] += 1
        number = f"_{used[image.name]}" if used[image.name] > 1 else ""
        for kind, content in image.files.items():
            (folder / f"{image.name}{number}.{kind}").write_bytes(content)
