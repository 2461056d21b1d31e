"""The exports for programs: JSON, the comparisons as CSV, and the outcomes. docs/report.md lists the fields."""

import json
import math
from typing import Any

from lm_eval_mless.records.table import OutcomeRow, outcomes_of

from ..analysis import Analysis
from ..analysis.comparisons import Comparison
from ..analysis.pooling import Pooled
from ..analysis.studies import Study
from ..analysis.summaries import MEASURES, LayerView, Summary
from ..sections.wording import note_text
from .tables import csv_text

FORMAT_VERSION = 1
_CSV_COLUMNS = ["model", "task", "n", "accuracy"]


def to_json(analysis: Analysis) -> str:
    def contrast(study: Study, comparison: Comparison) -> dict[str, Any]:
        return _comparison(analysis, study, comparison) | {"against": comparison.baseline.result.task_name}

    content = {
        "format_version": FORMAT_VERSION,
        "comparisons": _comparisons(analysis),
        "pooled": [_pooled(pooled) for pooled in analysis.pooled],
        "contrasts": [
            *(contrast(found.study, found.comparison) for found in analysis.contrasts),
            *(contrast(test.study, test.change) | {"reading": test.reading} for test in analysis.causal_tests),
        ],
        "mechanism": [_mechanism(analysis, view, summary) for view in analysis.views for summary in view.treated],
        "notes": [
            {"model": study.model, "note": note_text(note)} for study in analysis.studies for note in study.notes
        ],
        "skipped": [{"path": str(file.path), "reason": file.reason} for file in analysis.skipped],
    }
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def to_csv(analysis: Analysis) -> str:
    rows = _comparisons(analysis)
    return csv_text([rows[0] if rows else _CSV_COLUMNS, *(row.values() for row in rows)])


def to_outcomes(analysis: Analysis) -> str:
    return csv_text([OutcomeRow._fields, *outcomes_of(analysis.runs)])


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _comparisons(analysis: Analysis) -> list[dict[str, Any]]:
    return [_comparison(analysis, study, comparison) for study in analysis.studies for comparison in study.comparisons]


def _comparison(analysis: Analysis, study: Study, comparison: Comparison) -> dict[str, Any]:
    """The CSV has its columns in this order, so new fields go last."""
    treated, baseline, judgement, plan = comparison.treated, comparison.baseline, comparison.judgement, comparison.plan
    difference, (gained, lost) = judgement.difference, judgement.gains_and_losses
    return {
        "model": study.model,
        "task": comparison.result.task_name,
        "n": treated.n,
        "accuracy": treated.accuracy.value,
        "baseline_accuracy": baseline.accuracy.value,
        "delta": difference.value,
        "ci_low": _finite(difference.low),
        "ci_high": _finite(difference.high),
        "gained": gained,
        "lost": lost,
        "p_value": difference.p_value,
        "p_adjusted": judgement.p_adjusted,
        "verdict": judgement.verdict,
        "detectable": _finite(judgement.detectable),
        "condition": comparison.result.label,
        "paired": bool(comparison.ids),
        "method": difference.method,
        "cut_off": treated.cut_off,
        "baseline_cut_off": baseline.cut_off,
        "no_answer": treated.no_answer,
        "baseline_no_answer": baseline.no_answer,
        "table": analysis.table_of(study),
        "bound": judgement.bound,
        "margin": judgement.margin,
        "primary": judgement.is_primary,
        "wordings": comparison.result.task.info.wordings,
        "wordings_needed": plan and plan.wordings,
        "problems_needed": plan and plan.problems,
        "boxed_delta": comparison.boxed_delta,
        "unfinished_thought": treated.share_of("unfinished_thought"),
        "baseline_unfinished_thought": baseline.share_of("unfinished_thought"),
        "undecided": treated.reasons["undecided"],
        "baseline_undecided": baseline.reasons["undecided"],
        "metric": comparison.result.metric.name,
        "higher_is_better": judgement.higher_is_better,
    }


def _pooled(pooled: Pooled) -> dict[str, Any]:
    judgement, difference = pooled.judgement, pooled.judgement.difference
    return {
        "task": pooled.result.task_name,
        "models": [study.model for study, _ in pooled.members],
        "n": judgement.n,
        "delta": difference.value,
        "ci_low": _finite(difference.low),
        "ci_high": _finite(difference.high),
        "p_value": difference.p_value,
        "p_adjusted": judgement.p_adjusted,
        "verdict": judgement.verdict,
        "bound": judgement.bound,
    }


def _mechanism(analysis: Analysis, view: LayerView, summary: Summary) -> dict[str, Any]:
    means = {name: summary.mean(name) for name in (*MEASURES, *(f"untrained_{name}" for name in MEASURES))}
    return {
        "model": view.study.model,
        "task": summary.result.task_name,
        "layer": view.layer,
        "n": summary.n,
        "untrained_n": len(summary.series["untrained_scale"]),
        "table": analysis.table_of(view.study),
        **{name: _finite(mean.value) for name, mean in means.items()},
        "intervals": {name: [_finite(mean.low), _finite(mean.high)] for name, mean in means.items()},
    }
