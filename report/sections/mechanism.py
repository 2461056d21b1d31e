"""What a change does inside the model, for one named comparison at a time: in sentences, and then in measures."""

import math
from collections.abc import Iterator
from functools import partial

from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.comparing.mechanism import OF_THE_FILLER, LayerView, Summary, affine_support, shift_support
from lm_eval_mless.comparing.study import Study

from ..charts import mechanism
from ..charts.numbers import with_interval
from ..report import Report
from .blocks import Block, Cell, Charts, Column, Finding, Fold, Section, Statement, Table, Text
from .claims import AFFINE, SHIFT, causal_statement, claims_of
from .columns import count
from .wording import listed

_HELP = (
    "Shi et al. 2025 say that filler helps through what it does to a model's first layer. Much of that would happen in "
    "any layer, so each measure stands beside its value in an untrained copy, whose weights are shuffled."
)
_MEASURES = {
    "filler_share": ("Filler share", "The share of the question's attention that goes to the filler."),
    "uniform_share": ("Uniform share", "The same, for a head that attends evenly to all tokens."),
    "scale": ("Scale", "The factor by which a head's output is multiplied. 1 is no change."),
    "change_explained": ("Change explained", "The share of the change that a scale and a shift account for."),
    "relative_sparsity": ("Sparsity", "The share of activations below the plain prompt's median. 0.5 is no change."),
    "l1_ratio": ("L1 ratio", "The activations' L1 norm over the plain prompt's."),
    "l2_ratio": ("L2 ratio", "The same for the L2 norm."),
    "gini": ("Gini", "How unequal the activations' sizes are, from 0 to 1."),
    "baseline_gini": ("Plain Gini", "The same under the plain prompt."),
}


def section(report: Report) -> Section:
    studies = report.by_importance if report.has_conditions else []
    blocks = [
        block for study in studies if study.causal_tests or report.views_of(study) for block in _of(report, study)
    ]
    return Section("mechanism", "What happens inside the model?", _HELP, blocks, "Inside")


def _of(report: Report, study: Study) -> Iterator[Block]:
    views, tests = report.views_of(study), study.causal_tests
    measured = [view.lead.result for view in views[:1] if view.lead]
    for comparison in study.by_importance:
        if comparison.result in measured or any(test.plain is comparison for test in tests):
            explanation = " ".join(_explanation(comparison, study, views))
            yield Finding(f"{report.heading(study)} with {comparison.result.name}", [Statement("", explanation, "")])
    details: list[Block] = []
    if tests:
        details.append(
            Finding("What happens when later tokens cannot see the filler", list(map(causal_statement, tests)))
        )
    for view in views:
        if statements := claims_of(view):
            about = f", for {view.lead.result.name}" if view.lead else ""
            details.append(Finding(f"The paper's claims in layer {view.layer}{about}", statements))
    if details:
        yield Fold(f"The evidence for {study.title}", details)
    measures = [block for view in views for block in _measures(view)]
    if measures:
        yield Fold(f"All measures of {study.title}", measures, is_printed=False)


def _explanation(comparison: Comparison, study: Study, views: list[LayerView]) -> Iterator[str]:
    """Say what there is to explain, what was measured of it, and whether that is shown to be its cause."""
    yield _to_explain(comparison)
    if views and views[0].lead and views[0].lead.result is comparison.result:
        yield _measured(views[0], views[0].lead)
    result = comparison.result
    if tests := [test for test in study.causal_tests if test.plain is comparison]:
        yield causal_statement(max(tests, key=lambda test: (test.is_decisive, test.reading != "open"))).conclusion
    elif comparison.verdict != "inconclusive" and result.condition.length and not result.intervention:
        yield "Whether layer 1 causes this effect is untested, and a run with hide_filler=1 would tell."


def _to_explain(lead: Comparison) -> str:
    subject = lead.result.action
    if lead.verdict == "helps":
        return f"There is a gain to explain, since {subject} helps."
    if lead.verdict == "hurts":
        return f"There is a loss to explain, not a gain, since {subject} hurts."
    return f"This run has not shown a gain from {subject}, so nothing here explains one."


def _measured(view: LayerView, lead: Summary) -> str:
    if lead.lacks_a_span:
        return f"The paper's measures are of added text, and with {lead.result.name} there is no one stretch of that."
    share, even = (lead.mean(name).value for name in OF_THE_FILLER)
    text = f"In layer {view.layer}, the question gives {share:.0%} of its attention to {lead.result.name}, where"
    text = f"{text} uniform attention would give {even:.0%}." if math.isfinite(share) else ""
    found = {AFFINE: affine_support(lead), SHIFT: shift_support(lead)}
    if seen := [claim for claim, support in found.items() if support == "supported"]:
        return f"{text} The filler {listed(seen)}, as the paper describes, and more so than in an untrained layer."
    if set(found.values()) <= {"refuted", "no_better_than_untrained"}:
        return f"{text} What the paper describes there is absent, or no stronger than in an untrained layer."
    return text


def _measures(view: LayerView) -> list[Block]:
    """Tabulate and draw the measures. A row is a summary with the prefix of its trained or its untrained measures."""

    def mean(name: str, row: tuple[Summary, str]) -> Cell | None:
        estimate = row[0].mean(row[1] + name)
        if row[0].result.condition.kind == "template" and math.isnan(estimate.value):
            return Cell("no added span" if name in OF_THE_FILLER else "no shared question")
        value, _, ends = with_interval(estimate).partition(" ")
        return None if value == "–" else Cell(value, estimate.value, ends)

    columns: list[Column[tuple[Summary, str]]] = [
        Column("Condition", lambda row: row[0].result.name + (", untrained" if row[1] else "")),
        Column("n", lambda row: count(len(row[0].series[f"{row[1]}scale"])), "Problems."),
        *(Column(header, partial(mean, name), meaning) for name, (header, meaning) in _MEASURES.items()),
    ]
    rows = [(s, prefix) for s in view.treated for prefix in ("", "untrained_") if s.has_control or not prefix]
    table = Table.of(f"{view.title}: measures", columns, rows, "Means over problems, with 95% intervals.")
    terms = " ".join(f"{column.header}: {column.help}" for column in table.columns[2:])
    return [table, Text(terms), Charts(lambda: [*mechanism.affine_fit(view), *mechanism.activations(view)])]
