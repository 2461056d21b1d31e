"""The user's own prompts. A template is text with two placeholders; nothing in it is ever evaluated."""

import difflib
import re

INSTRUCTION, PROBLEM = "{instruction}", "{problem}"
MAX_CHARACTERS = 20_000

_BRACED = re.compile(r"(?P<latex>(?:\\[A-Za-z]*|[_^])?)(?P<doubled>\{)?\{(?P<inside>[^{}]*)\}")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f]|\t(?:imes|ext|heta)")


def parse_template(template: str) -> list[str]:
    """Its placeholders and, one by one, its other characters. Raises ValueError with what is wrong."""
    if len(template) > MAX_CHARACTERS:
        raise ValueError(f"is longer than {MAX_CHARACTERS} characters")
    if control := _CONTROL.search(template):
        raise ValueError(f"has the control character {control[0][0]!r}: in JSON, LaTeX's backslashes are doubled")
    parts, position = list[str](), 0
    for braced in _BRACED.finditer(template):
        if braced["latex"] and not braced["doubled"]:
            continue
        placeholder = f"{{{braced['inside']}}}"
        if placeholder not in (INSTRUCTION, PROBLEM):
            _refuse_misspelling(braced, template)
            continue
        if braced["doubled"] and not braced["latex"]:
            raise ValueError(f"has {{{placeholder}}}: a placeholder takes single braces")
        parts += [*template[position : braced.start("inside") - 1], placeholder]
        position = braced.end()
    if PROBLEM not in parts:
        raise ValueError(f"has no {PROBLEM}, so the model would never see it")
    return [*parts, *template[position:]]


def _refuse_misspelling(braced: re.Match[str], template: str) -> None:
    first_word = re.match(r"\s*(\w*)", braced["inside"].lower())
    assert first_word
    is_close = difflib.get_close_matches(first_word[1], ("instruction", "problem"), cutoff=0.7)
    is_latex_argument = braced["latex"] or template[: braced.start()].endswith(("}", "]"))
    is_lone_word = re.fullmatch(r"\s*[A-Za-z]\w{3,}\s*", braced["inside"])
    if is_close or (is_lone_word and not is_latex_argument):
        raise ValueError(f"has the unknown placeholder {{{braced['inside']}}}: there are {INSTRUCTION} and {PROBLEM}")
