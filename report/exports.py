"""The tables as JSON, CSV and Markdown. docs/report.md lists the fields."""

import csv
import io
import json
import math
import re
from typing import Any

from lm_eval_mless.printing import printable

from .analysis import Analysis
from .comparisons import Comparison
from .internals import MEASURES
from .studies import Study
from .tables import Number, Table, detail_tables, leaderboards, mechanism_table
from .wording import headline

FORMAT_VERSION = 1
_CSV_COLUMNS = ["model", "task", "n", "accuracy"]


def to_json(analysis: Analysis) -> str:
    mechanism = []
    for view in analysis.views:
        for summary in view.treated:
            means = {name: summary.mean(name) for name in MEASURES}
            mechanism.append(
                {"model": view.study.model, "task": summary.entry.task, "layer": view.layer, "n": summary.n}
                | {"table": analysis.table_of(view.study)}
                | {name: _finite(mean.value) for name, mean in means.items()}
                | {"intervals": {name: [_finite(mean.low), _finite(mean.high)] for name, mean in means.items()}}
            )
    content = {
        "format_version": FORMAT_VERSION,
        "comparisons": _comparisons(analysis),
        "mechanism": mechanism,
        "notes": [{"model": study.model, "note": note} for study in analysis.studies for note in study.notes],
        "skipped": [{"path": str(file.path), "reason": file.reason} for file in analysis.skipped],
    }
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _comparisons(analysis: Analysis) -> list[dict[str, Any]]:
    return [
        _comparison(study, c) | {"table": analysis.table_of(study)}
        for study in analysis.studies
        for c in study.comparisons
    ]


def _comparison(study: Study, comparison: Comparison) -> dict[str, Any]:
    treated, baseline, difference = comparison.treated, comparison.baseline, comparison.difference
    return {
        "model": study.model,
        "task": comparison.entry.task,
        "n": treated.n,
        "accuracy": treated.accuracy.value,
        "baseline_accuracy": baseline.accuracy.value,
        "delta": difference.value,
        "ci_low": difference.low,
        "ci_high": difference.high,
        "gained": difference.gained,
        "lost": difference.lost,
        "p_value": difference.p_value,
        "p_adjusted": comparison.p_adjusted,
        "verdict": comparison.verdict,
        "detectable": comparison.detectable,
        "condition": comparison.entry.label,
        "paired": bool(comparison.ids),
        "method": difference.method,
        "cut_off": treated.cut_off,
        "baseline_cut_off": baseline.cut_off,
        "no_answer": treated.no_answer,
        "baseline_no_answer": baseline.no_answer,
    }


def to_csv(analysis: Analysis) -> str:
    rows = _comparisons(analysis)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0] if rows else _CSV_COLUMNS)
    writer.writerows([_inert(value) for value in row.values()] for row in rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula."""
    if not isinstance(value, str):
        return value
    return ("'" if re.match(r"\s*[=+\-@]|[\t\r]", value) else "") + printable(value)


def to_markdown(analysis: Analysis) -> str:
    blocks = ["\n".join(f"- **{_escaped(study.title)}**: {_escaped(headline(study))}" for study in analysis.studies)]
    blocks += map(_markdown_table, leaderboards(analysis.rankings))
    blocks += (_escaped(f"{study.title}: {note}") for study in analysis.studies for note in study.notes)
    blocks += (_markdown_table(table) for study in analysis.studies for table in detail_tables(study))
    blocks += (_markdown_table(mechanism_table(view)) for view in analysis.views)
    return "\n\n".join(blocks) + "\n"


def _markdown_table(table: Table) -> str:
    rows: list[Any] = [table.headers, ["---"] * len(table.headers), *table.rows]
    lines = ["| " + " | ".join(map(_escaped, row)) + " |" for row in rows]
    return "\n\n".join(filter(None, [f"### {_escaped(table.title)}", _escaped(table.note), "\n".join(lines)]))


def _escaped(cell: str | Number) -> str:
    text = " ".join(printable(str(cell)).split())
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_\[\]|$~#!]", r"\\\g<0>", text)
