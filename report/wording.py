"""Numbers and findings as sentences."""

import math

from .comparisons import Comparison
from .entries import featured
from .internals import LayerView
from .statistics import Estimate
from .studies import Study

_MOST = 0.5


def points(share: float) -> str:
    text = f"{100 * share:+.1f}"
    return "0.0" if text[1:] == "0.0" else text


def interval(estimate: Estimate) -> str:
    return f"{points(estimate.low)} to {points(estimate.high)}"


def with_interval(estimate: Estimate, digits: int = 3) -> str:
    if math.isnan(estimate.value):
        return "–"
    ends = "" if math.isnan(estimate.low) else f" ({estimate.low:.{digits}f} to {estimate.high:.{digits}f})"
    return f"{estimate.value:.{digits}f}{ends}"


def finding(comparison: Comparison) -> str:
    difference = comparison.difference
    kind = "95% interval" if comparison.ids else "unpaired 95% interval"
    text = (
        f"{_name(comparison)}: {points(difference.value)} points ({kind} {interval(difference)}), {comparison.verdict}"
    )
    if comparison.verdict != "inconclusive":
        return text
    if comparison.detectable > 1:
        return f"{text}; this run has too few problems to detect any effect"
    return f"{text}; this run could detect about {100 * comparison.detectable:.1f}"


def headline(study: Study) -> str:
    if not study.comparisons:
        only = study.measured[0]
        return f"{only.accuracy.value:.1%} of {only.n} problems {only.entry.label}, with nothing to compare it with."
    first = next(iter(featured([c.entry for c in study.comparisons])), study.comparisons[0].entry)
    text = finding(next(c for c in study.comparisons if c.entry is first))
    decided = [
        f"{_name(c)} {c.verdict}" for c in study.comparisons if c.entry is not first and c.verdict != "inconclusive"
    ]
    more = f" and {len(decided) - 3} more have a verdict" if len(decided) > 3 else ""
    return f"{text}; {', '.join(decided[:3])}{more}." if decided else f"{text}."


def _name(comparison: Comparison) -> str:
    return comparison.entry.label.removeprefix("w/ ")


def claims(view: LayerView) -> list[str]:
    """A sentence for each of the paper's claims about mechanism."""
    sentences = [_affine_claim(view), _activation_claim(view)] if view.fillers else []
    return [*sentences, _arm_claim(view.study)] if view.layer == 1 else sentences


def _affine_claim(view: LayerView) -> str:
    filler = view.fillers[0]
    explained = filler.mean("change_explained")
    support = _support(explained.low > _MOST, explained.high < _MOST)
    text = (
        f"Filler acts on the attention output as an affine map: {support}. "
        f"The map explains {with_interval(explained, 2)} of the change {_under(filler.entry.label)}"
    )
    if (random := view.of_kind("random")) and random is not filler:
        text += f", and {with_interval(random.mean('change_explained'), 2)} for a random sentence"
    return f"{text}; support takes more than half."


def _activation_claim(view: LayerView) -> str:
    filler = view.fillers[0]
    sparsity, l1, l2 = (filler.mean(name) for name in ("relative_sparsity", "l1_ratio", "l2_ratio"))
    is_shown = sparsity.high < 0.5 and l1.low > 1 and l2.low > 1
    is_refuted = sparsity.low >= 0.5 or l1.high <= 1 or l2.high <= 1
    return (
        f"Filler moves activations away from zero: {_support(is_shown, is_refuted)}. Relative sparsity "
        f"{_under(filler.entry.label)} is {with_interval(sparsity)}, the L1 ratio {with_interval(l1)} and the L2 ratio "
        f"{with_interval(l2)}; support takes sparsity below 0.5 and both ratios above 1."
    )


def _arm_claim(study: Study) -> str:
    claim = "ARM raises accuracy without filler"
    runs = [c for c in study.comparisons if c.entry.arm and c.entry.condition.is_baseline]
    if not runs:
        return f"{claim}: not tested. It takes one run with arm=true and one without."
    best = max(runs, key=lambda c: (c.verdict == "helps", c.difference.value))
    support = _support(best.verdict == "helps", all(c.verdict == "hurts" for c in runs))
    return f"{claim}: {support}. {f'Best of {len(runs)} settings, ' if len(runs) > 1 else ''}{finding(best)}."


def _under(label: str) -> str:
    return f"with {label.removeprefix('w/ ')}"


def _support(is_shown: bool, is_refuted: bool) -> str:
    if is_shown:
        return "this run supports it"
    return "this run does not support it" if is_refuted else "this run is inconclusive"
