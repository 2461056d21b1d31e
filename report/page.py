"""Assembles the page: one file, with every chart inside it."""

import base64
import contextlib
import gc
import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from lm_eval_mless.printing import printable

from . import provenance, tables, wording
from .analysis import Analysis
from .charts import accuracy, attention, sweeps
from .charts.canvas import Chart, chart_style
from .charts.mechanism import mechanism
from .flips import list_flips

_TEMPLATES = Path(__file__).with_name("templates")
_PIXELS_PER_INCH = 100


@dataclass(frozen=True)
class Image:
    source: str
    caption: str
    width: int
    height: int


class Gallery:
    """Turns each chart into an image as soon as it is drawn, so that only one is in memory."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.names = Counter[str]()

    def images(self, *charts: Iterable[Chart]) -> list[Image]:
        return [self._image(chart) for chart in itertools.chain(*charts)]

    def _image(self, chart: Chart) -> Image:
        if self.folder:
            name = re.sub(r"[^a-z0-9]+", "-", chart.name.lower())[-120:].strip("-")
            self.names[name] += 1
            for kind in ("pdf", "png"):
                number = f"_{self.names[name]}" if self.names[name] > 1 else ""
                (self.folder / f"{name}{number}.{kind}").write_bytes(chart.render(kind))
        # Hundredths of a point are finer than any screen, and halve the size.
        svg = re.sub(rb'd="[^"]*"', lambda path: re.sub(rb"(\.\d\d)\d+", rb"\1", path[0]), chart.render("svg"))
        width, height = (round(inches * _PIXELS_PER_INCH) for inches in chart.figure.get_size_inches())
        return Image(f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}", chart.caption, width, height)


def render_page(analysis: Analysis, heads: list[int] | None = None, figures: Path | None = None) -> str:
    with chart_style(), _old_objects_set_aside():
        charts = _charts(analysis, heads, Gallery(figures))
    script, style = ((_TEMPLATES / name).read_text("utf-8") for name in ("page.js", "page.css"))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    recorded = {view.study for view in analysis.views}
    page = environment.get_template("page.html").render(
        analysis=analysis,
        flips=list_flips(analysis.studies),
        unrecorded=[study.title for study in analysis.studies if study not in recorded],
        tables=tables,
        wording=wording,
        provenance=provenance,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **charts,
    )
    return printable(page)


@contextlib.contextmanager
def _old_objects_set_aside() -> Iterator[None]:
    """Figures set off the garbage collector often, and each time it would walk every model's samples."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _charts(analysis: Analysis, heads: list[int] | None, gallery: Gallery) -> dict[str, Any]:
    views = [view for view in analysis.views if attention.has_curves(view)]
    first_layers = [view for view in views if view.layer == 1]
    overview = (
        itertools.chain(accuracy.bars(ranking, number), accuracy.differences(ranking, number))
        for number, ranking in enumerate(analysis.rankings, 1)
    )
    return {
        "accuracy_charts": gallery.images(*overview),
        "study_charts": [
            (study, gallery.images(sweeps.lengths(study), sweeps.arm_grid(study), accuracy.breakdown(study)))
            for study in analysis.studies
        ],
        "attention_charts": [
            (
                view,
                gallery.images(
                    attention.by_head(view, heads, is_mean=False),
                    attention.by_head(view, heads, is_mean=True),
                    attention.mless_and_mful(view, heads),
                    attention.shares(view),
                ),
            )
            for view in views
        ],
        "across_models": gallery.images(
            attention.by_model(first_layers, heads) if len(first_layers) > 1 else (),
            attention.mless_and_random(first_layers, heads),
        ),
        "mechanism_charts": [(view, gallery.images([mechanism(view)])) for view in analysis.views],
    }
