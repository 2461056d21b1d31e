"""Every pattern of the grader is a rule, and does what its examples say."""

import re
from pathlib import Path

import pytest

from lm_eval_mless.grading import metrics, rules
from lm_eval_mless.grading.comparison import compare

FOLDER = Path(rules.__file__).parent


@pytest.mark.parametrize("rule", rules.RULES, ids=lambda rule: ascii(rule.takes))
def test_a_rule_takes_one_example_and_leaves_the_other(rule):
    assert rule.pattern.search(rule.takes)
    assert rule.leaves
    assert not rule.pattern.search(rule.leaves)
    if rule.gives is not None:
        assert rule(rule.takes) == rule.gives


def test_no_pattern_is_made_without_examples():
    patterns = {rule.pattern for rule in rules.RULES}
    assert compare._PHRASE in patterns
    assert metrics._LIGHTLY_NORMALIZED.pattern in patterns
    calls = re.compile(r"\bre\.(?:compile|search|match|fullmatch|sub|split|findall|finditer)\(")
    assert [path.name for path in FOLDER.rglob("*.py") if calls.search(path.read_text("utf-8"))] == ["rules.py"]
