"""Shows what a condition changes, on a prompt that was really sent."""

import difflib
import re
from collections.abc import Iterator

from lm_eval_mless.comparing.comparison import Comparison
from lm_eval_mless.experiment.names import capitalized
from lm_eval_mless.experiment.prompts import common_length
from lm_eval_mless.results.run import Context

from .blocks import Block, Edit, Text
from .wording import changes_made_by

_SHORT_PROBLEM = 200
_KEPT_AT_EACH_END = {"kept": 160, "added": 240, "removed": 160}


def what_changes(comparison: Comparison, problem_id: str | None) -> Block:
    """Mark a condition's change in one prompt: that of `problem_id`, or else of the first short problem."""
    result, before, after = comparison.result, comparison.baseline.samples, comparison.treated.samples
    applied = result.intervention
    inside = f" The model is changed too: {applied.description}." if applied else ""
    if applied and result.condition.is_baseline:
        return Text(f"{result.name} leaves the prompt as it is. It is {applied.description}.")
    if not comparison.ids:
        change = changes_made_by(result.condition) if result.condition.template_name else result.name
        return Text(f"The change is {change}. To see it in a prompt, run with --log_samples.{inside}")
    asked = (key for key in result.tested_samples if key in after)
    short = next((key for key in asked if len(after[key].problem) < _SHORT_PROBLEM), comparison.ids[0])
    shown = problem_id if problem_id in after else short
    parts = _differences(as_text(before[shown].context), as_text(after[shown].context))
    note = f"Problem {shown}, as the model received it. The marked text is the change.{inside}"
    return Edit(
        f"The change: {result.name}", capitalized(note), [piece for part in parts for piece in _shortened(*part)]
    )


def as_text(context: Context) -> str:
    if isinstance(context, str):
        return context
    return "".join(f"[{message.get('role')}]\n{message.get('content')}\n" for message in context)


def _differences(before: str, after: str) -> Iterator[tuple[str, str]]:
    """Compare line by line, and then narrow each changed stretch down to the words that differ."""
    old_lines, new_lines = before.splitlines(keepends=True), after.splitlines(keepends=True)
    for _, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old_lines, new_lines).get_opcodes():
        old, new = _words(old_lines[old_start:old_end]), _words(new_lines[new_start:new_end])
        head = common_length(old, new)
        tail = common_length(old[head:][::-1], new[head:][::-1])
        pieces = (
            ("kept", new[:head]),
            ("removed", old[head : len(old) - tail]),
            ("added", new[head : len(new) - tail]),
            ("kept", new[len(new) - tail :]),
        )
        yield from ((kind, "".join(words)) for kind, words in pieces if words)


def _words(lines: list[str]) -> list[str]:
    return re.findall(r"\w+|\W", "".join(lines))


def _shortened(kind: str, text: str) -> list[tuple[str, str]]:
    keep = _KEPT_AT_EACH_END[kind]
    if len(text) < 2.5 * keep:
        return [(kind, text)]
    return [(kind, text[:keep]), ("omitted", f" [{len(text) - 2 * keep:,} characters] "), (kind, text[-keep:])]
