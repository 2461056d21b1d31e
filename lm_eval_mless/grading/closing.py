"""The value that a response's last sentence concludes with."""

import re

from lm_eval_mless.grading.sentences import asserted_value, concludes, digits_of, masked, values_in

_TAIL_CHARACTERS = 1200
_LONGEST_SENTENCE = 500
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])(?<!\b(?:Mr|Ms|Dr|St|sq|vs)\.)(?<!Mrs\.)\s+(?=[A-Z*])|(?<![:\s])[ \t]*\n\s*")
_LIST_MARK = re.compile(r"\A\s*(?:[-•*#]+|\d{1,2}[.)]|step \d{1,2}:)\s+", re.IGNORECASE)
_NOISE = re.compile(
    # An empty box goes with the words that announce it.
    r"(?i:(?:(?:so|therefore|thus),? )?(?:the )?(?:final )?(?:answer|result)(?: is)?:? ?\$?\\boxed\{\s*\}\$?\.?)"
    r"|\\boxed\{+\s*\}+|\\(?:begin|end)\{boxed\}|```\w*"
)
_MORE_TO_DO = re.compile(r"\b(?:next|now|then),? (?:I|we)(?! (?:get|have|find|obtain|see|know|conclude)\b) ")
_GOES_ON = re.compile(
    r"\W*(?:(?:so|now|next|then|first|and|but),? )*(?:let\b|next\b|first,|step\b|alternatively|consider\b|note\b"
    r"|(?:I|we)(?:['’]ll| will| need to| must| should| have to| can now))",
    re.IGNORECASE,
)
_SIGN_OFF = re.compile(r"\W*(?:I hope|hope th|let me know|feel free|if you have|please let|is there anything)", re.I)
_RESULT = re.compile(r"(?:=|\\approx|≈)[^=≈\n]*")
_ENDS_WELL = re.compile(r"(?:[.!。]|\\\]|\\end\{[a-z*]+\})[\s*\"')\]`]*\Z|\S[\s.]*\$\$\Z")


def looks_finished(text: str) -> bool:
    """For a backend that does not say why a response ended."""
    tail = text.rstrip()[-40:]
    is_list_number = re.search(r"\n\s*\d+\.\Z", tail)
    is_open_display = tail.endswith("$$") and text.count("$$") % 2
    return bool(_ENDS_WELL.search(tail)) and not is_list_number and not is_open_display


def closing_value(text: str, needs_connective: bool = False) -> str | None:
    sentences = _sentences(_NOISE.sub("", text.rstrip()[-_TAIL_CHARACTERS:]))
    while sentences and _SIGN_OFF.match(sentences[-1]):
        sentences.pop()
    if not sentences:
        return None
    *working, closing = sentences
    closing = _LIST_MARK.sub("", closing)
    is_a_plan = _GOES_ON.match(closing) or (_MORE_TO_DO.search(closing) and "=" not in closing)
    if len(closing) > _LONGEST_SENTENCE or is_a_plan or (needs_connective and not concludes(closing)):
        return None
    return asserted_value(closing, last_result("\n".join(working)))


def last_result(working: str) -> str | None:
    """The digits to the right of the last equals sign."""
    results = _RESULT.findall(working[-_TAIL_CHARACTERS:])
    values = values_in(results[-1][1:].replace("{,}", ",")) if results else []
    return digits_of(values[0].text) if values else None


def _sentences(text: str) -> list[str]:
    breaks = [found.span() for found in _SENTENCE_BREAK.finditer(masked(text))]
    starts, ends = [0, *(end for _, end in breaks)], [*(start for start, _ in breaks), len(text)]
    sentences = (text[start:end].strip() for start, end in zip(starts, ends, strict=True))
    return [sentence for sentence in sentences if re.search(r"\w", sentence)]
