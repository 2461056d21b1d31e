"""Finds a response's answer. Runs in time linear in the response's length."""

import re

from lm_eval_mless.grading.statements import stated_answer

_THINKING_ENDS = re.compile(r"</think(?:ing)?>|\[/THINK\]")
_THINKING_STARTS = re.compile(r"<think(?:ing)?>|\[THINK\]")
# What generation stops at. It ends the graded text too, on a backend that did not stop.
_NEXT_PROBLEM = re.compile(r"\n(?:Problem|Question):")
# These may also head a restatement or a step, so they count only once an answer has been given.
_POSSIBLE_NEXT_PROBLEM = re.compile(
    r"^[ \t#*\[]{0,8}(?:(?:(?:next|new|another) )?(?:problem|question|exercise|Q)(?: ?#?\d{1,4}| statement)?"
    r"[ *]{0,3}(?:[:.\]]|$)|(?:human|user):|please reason step by step)",
    re.IGNORECASE | re.MULTILINE,
)
_BOX_TOKENS = re.compile(r"(?P<box>\\(?:boxed|fbox)\s{0,20}\{)|\\boxed +(?P<bare>[^\s${]+)|\\.|[{}]")
_BOX_START = re.compile(r"\\(?:boxed|fbox)\b")
_MAX_HEADINGS = 20


def extract_answer(response: str) -> str | None:
    return _answer_in(graded_text(response))


def graded_text(response: str) -> str:
    """The part after any thinking block and before any invented next problem."""
    text = _THINKING_ENDS.split(response)[-1]
    text = _THINKING_STARTS.split(text, maxsplit=1)[0]
    text = _NEXT_PROBLEM.split(text.lstrip(), maxsplit=1)[0]
    for _, heading in zip(range(_MAX_HEADINGS), _POSSIBLE_NEXT_PROBLEM.finditer(text), strict=False):
        if _answer_in(text[: heading.start()]) is not None:
            return text[: heading.start()]
    return text


def _answer_in(text: str) -> str | None:
    return last_box(text) if _BOX_START.search(text) else stated_answer(text)


def last_box(text: str) -> str | None:
    r"""The content of the last complete box. An empty one, as in an echo of the instruction, is no answer."""
    opened: list[int | None] = []  # For each open brace, where its box's content starts.
    boxes: list[tuple[int, int]] = []
    for token in _BOX_TOKENS.finditer(text):
        if token["bare"]:
            boxes.append(token.span("bare"))
        elif token["box"] or token[0] == "{":
            opened.append(token.end() if token["box"] else None)
        elif token[0] == "}" and opened and (start := opened.pop()) is not None:
            boxes.append((start, token.start()))
    visible = re.compile(r"[^\s{}]")
    return next((text[a:b].strip() for a, b in reversed(boxes) if visible.search(text, a, b)), None)
