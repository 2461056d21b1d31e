"""The paper's claim about ARM."""

from lm_eval_mless.interventions.arm.settings import ArmSettings

from ..analysis.claims import gain_support
from ..analysis.studies import Study
from .blocks import Statement
from .wording import claim, name_of, statement

_CLAIM = "ARM raises accuracy without filler"


def arm_claim(study: Study) -> Statement:
    runs = [
        c
        for c in study.comparisons
        if isinstance(c.result.intervention, ArmSettings) and c.result.condition.is_baseline
    ]
    if not runs:
        return Statement(f"{_CLAIM}: not tested.", "It takes one run with arm=true and one without.", "open")
    best = max(runs, key=lambda c: (c.verdict == "helps", c.difference.value))
    found = statement(name_of(best.result), best.judgement, best.result.has_one_wording)
    among = f"Best of {len(runs)} settings: " if len(runs) > 1 else ""
    return claim(_CLAIM, gain_support(runs), f"{among}{found.conclusion} {found.evidence}")
