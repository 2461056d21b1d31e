"""The paper's claims about what filler does inside the model, and the causal test."""

import math
from collections.abc import Iterator
from functools import partial

from lm_eval_mless.interventions.hiding import Hiding

from ..analysis import Analysis, claims
from ..analysis.contrasts import CausalTest, Reading
from ..analysis.studies import Study
from ..analysis.summaries import MEASURES, OF_THE_FILLER, LayerView, Summary
from ..charts.mechanism import mechanism
from ..charts.numbers import change, interval, with_interval
from .arm import arm_claim
from .blocks import Block, Cell, Charts, Column, Finding, Section, Statement, Table, Text, by_model
from .columns import count
from .wording import claim, name_of

_HELP = (
    "The paper's claims about what filler does inside the model. Each measure stands beside its value for the same "
    "layer with shuffled weights, and a claim is supported only as far as it beats that untrained control."
)
_READINGS = {
    "no_effect": "there is no effect to explain",
    "vanishes": "the effect vanishes",
    "remains": "the effect remains",
    "shrinks": "the effect shrinks",
    "open": "this run cannot tell whether the effect remains",
}
_CONSEQUENCES: dict[tuple[object, Reading], str] = {
    (Hiding("1"), "vanishes"): "layer 1 is needed, as the paper says",
    (Hiding("1"), "remains"): "layer 1 is not needed",
    (Hiding("2-"), "remains"): "layer 1 is enough",
    (Hiding("2-"), "vanishes"): "layer 1 is not enough",
    (Hiding("all"), "remains"): "it is only the shift in positions",
    (Hiding("all"), "vanishes"): "it is not only the shift in positions",
}


def section(analysis: Analysis) -> Section:
    blocks = by_model(analysis, partial(_of_study, analysis))
    missing = Text("This section needs the same recordings as the attention charts.", is_notice=True)
    return Section("mechanism", "Mechanism", _HELP, blocks or ([missing] if analysis.has_conditions else []))


def _of_study(analysis: Analysis, study: Study) -> Iterator[Block]:
    if tests := [test for test in analysis.causal_tests if test.study is study]:
        yield Finding(f"{study.title}: causal test", [causal_statement(test) for test in tests])
    for view in analysis.views_of(study):
        if statements := claims_of(view):
            yield Finding(view.title, statements)
        yield _measures(view)
        yield Charts(partial(mechanism, view))


def causal_statement(test: CausalTest) -> Statement:
    applied = test.altered.result.intervention
    assert applied
    consequence = _CONSEQUENCES.get((applied, test.reading)) if test.is_decisive else None
    reading = _READINGS[test.reading]
    if test.reading == "open" and test.plain.verdict == "inconclusive":
        reading = "this run cannot tell whether there is an effect to explain"
    conclusion = f"{name_of(test.altered.result)}: {reading}{f', so {consequence}' if consequence else ''}."
    is_share = test.study.is_share
    parts = {"The filler's effect": test.plain, f"with {applied.title}": test.altered, "the change": test.change}
    evidence = "; ".join(
        f"{name}: {change(c.difference.value, is_share)} ({interval(c.difference, is_share)}), {c.verdict}"
        for name, c in parts.items()
    )
    if share := test.remaining:
        evidence = f"{share.value:.0%} of it remains (95% interval {share.low:.0%} to {share.high:.0%}). {evidence}"
    return Statement(conclusion, f"{evidence}.", "bounded" if consequence else "open")


def claims_of(view: LayerView) -> list[Statement]:
    """Judge the paper's claims on the first filler. A template that adds no one span is no filler."""
    filler = next((summary for summary in view.fillers if not summary.lacks_a_span), None)
    statements = [_affine_claim(view, filler), _shift_claim(filler)] if filler else []
    return [*statements, arm_claim(view.study)] if view.layer == 1 else statements


def _affine_claim(view: LayerView, filler: Summary) -> Statement:
    explained = _beside_control(filler, "change_explained", 2)
    evidence = f"With {name_of(filler.result)}, the map explains {explained} of the change"
    if (random := view.of_kind("random")) and random is not filler:
        evidence += f", and for a random sentence {_beside_control(random, 'change_explained', 2)}"
    evidence += ". Support takes more than half, and more than the untrained layer."
    return claim("Filler acts on the attention output as an affine map", claims.affine_support(filler), evidence)


def _shift_claim(filler: Summary) -> Statement:
    sparsity, l1, l2 = (_beside_control(filler, name, 3) for name in ("relative_sparsity", "l1_ratio", "l2_ratio"))
    evidence = (
        f"With {name_of(filler.result)}, relative sparsity is {sparsity}, the L1 ratio {l1} and the L2 ratio {l2}. "
        "Support takes sparsity below 0.5, both ratios above 1, and each beyond the untrained layer's."
    )
    support = claims.shift_support(filler)
    return claim("Filler moves activations away from zero", support, "" if support == "unmeasured" else evidence)


def _beside_control(summary: Summary, name: str, digits: int) -> str:
    control = f" [untrained: {summary.mean(f'untrained_{name}').value:.{digits}f}]" if summary.has_control else ""
    return with_interval(summary.mean(name), digits) + control


def _measures(view: LayerView) -> Table:
    """Tabulate the measures. A row is a summary with the prefix of its trained or its untrained measures."""

    def mean(name: str, row: tuple[Summary, str]) -> Cell | None:
        estimate = row[0].mean(row[1] + name)
        if row[0].result.condition.kind == "template" and math.isnan(estimate.value):
            return Cell("no added span" if name in OF_THE_FILLER else "no shared question")
        value, _, ends = with_interval(estimate).partition(" ")
        return None if value == "–" else Cell(value, estimate.value, ends)

    columns: list[Column[tuple[Summary, str]]] = [
        Column("Condition", lambda row: row[0].result.label + (", untrained" if row[1] else "")),
        Column("n", lambda row: count(len(row[0].series[f"{row[1]}scale"]))),
        *(
            Column(name.replace("_", " ").capitalize().replace("gini", "Gini"), partial(mean, name))
            for name in MEASURES
        ),
    ]
    rows = [(s, prefix) for s in view.treated for prefix in ("", "untrained_") if s.has_control or not prefix]
    return Table.of(f"{view.title}: measures", columns, rows, "Means over problems, with 95% intervals.")
