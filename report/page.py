"""Assembles the page: one file, with every chart inside it."""

import base64
import hashlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from lm_eval_mless.printing import printable

from . import gallery, provenance, tables, wording
from .analysis import Analysis
from .charts import accuracy, attention, sweeps
from .charts.canvas import Chart
from .charts.mechanism import mechanism
from .flips import list_flips
from .internals import LayerView

_TEMPLATES = Path(__file__).with_name("templates")


def render_page(analysis: Analysis, heads: list[int] | None = None, figures: Path | None = None) -> str:
    charts = _charts(analysis, heads, figures)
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


def _charts(analysis: Analysis, heads: list[int] | None, figures: Path | None) -> dict[str, Any]:
    views = [view for view in analysis.views if attention.has_curves(view)]
    first_layers = [view for view in views if view.layer == 1]
    groups = [
        _accuracy_charts(analysis),
        chain(
            attention.by_model(first_layers, heads) if len(first_layers) > 1 else (),
            attention.mless_and_random(first_layers, heads),
        ),
        *(chain(sweeps.lengths(s), sweeps.arm_grid(s), accuracy.breakdown(s)) for s in analysis.studies),
        *(_attention_charts(view, heads) for view in views),
        *(map(mechanism, [view]) for view in analysis.views),
    ]
    images = iter(gallery.draw(groups, figures))
    return {  # In the order of `groups`.
        "accuracy_charts": next(images),
        "across_models": next(images),
        "study_charts": [(study, next(images)) for study in analysis.studies],
        "attention_charts": [(view, next(images)) for view in views],
        "mechanism_charts": [(view, next(images)) for view in analysis.views],
    }


def _accuracy_charts(analysis: Analysis) -> Iterator[Chart]:
    for number, ranking in enumerate(analysis.rankings, 1):
        yield from accuracy.bars(ranking, number)
        yield from accuracy.differences(ranking, number)


def _attention_charts(view: LayerView, heads: list[int] | None) -> Iterator[Chart]:
    yield from attention.by_head(view, heads, is_mean=False)
    yield from attention.by_head(view, heads, is_mean=True)
    yield from attention.mless_and_mful(view, heads)
    yield from attention.shares(view)
