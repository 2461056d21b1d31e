"""Finds the answer cue of another task's question: the words at its end that only call for the answer.

Filler at position `end` goes before the cue. After it, the filler would be the start of the answer.
"""

import re
from collections.abc import Sequence

from lm_eval_mless.experiment.prompts import common_length

# Matches a short last line such as "\nAnswer:".
_SHORT_LABEL = re.compile(r"\n+[^\n]{1,30}[:：]\s*\Z")
# These could be a part of one question, so they count only where all the task's questions end in them.
_SHARED_CUES = (
    re.compile(r"\n+(?:A|Answer|Solution)[:：]\s*[^\n]*\s*\Z"),  # "\nA:\nLet's think step by step."
    re.compile(r"\n+(?![B-J][:：])[^\n:：]{1,30}[:：][^\n]*\s*\Z"),  # "\nRéponse : Réfléchissons.", but no option
    re.compile(r"\n+(?:\[[^\n\]]+\]|```\w*|<[^\n>]+>|Let's [^\n]*)\s*\Z"),  # "\n[BEGIN]\n"
    re.compile(r"\n+[^\n]*[:：]\s*\Z"),  # "\nGive the letter of the right option, and nothing else:"
    re.compile(r" +(?:A|Answer)[:：]\s*\Z"),  # " Answer:" on the question's own line
)


def shared_ending(questions: Sequence[str]) -> str:
    """The longest text with which all these questions end."""
    length = min(common_length(questions[0][::-1], other[::-1]) for other in questions)
    return questions[0][len(questions[0]) - length :]


def cue_length(question: str, ending: str = "") -> int:
    """The length of the question's cue, with the line breaks before it. `ending` is its task's `shared_ending`."""
    shared = (pattern.search(ending) for pattern in _SHARED_CUES if question.endswith(ending))
    cue = _SHORT_LABEL.search(question) or next(filter(None, shared), None)
    return len(cue[0]) if cue else 0
