"""Rewrites the many spellings of an answer as plain LaTeX, so that the parser's version cannot matter."""

import re
import unicodedata

_SIGNS = str.maketrans(
    {
        **dict.fromkeys("−–—‐‑", "-"),
        **dict.fromkeys("×·⋅∗", r"\cdot "),
        **dict.fromkeys("°º˚", r"^\circ "),
        **dict.fromkeys("\u2009\u202f", r"\,"),
        "÷": "/",
        "π": r"\pi ",
        "θ": r"\theta ",
        "∞": r"\infty ",
        "±": r"\pm ",
        "≤": r"\le ",
        "≥": r"\ge ",
        "≠": r"\ne ",
        "∪": r"\cup ",
        "∈": r"\in ",
        "∅": r"\emptyset ",
        "\u200b": "",
    }
)
NUMBER_NAMES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_FONT = r"\\(?:boxed|fbox|mathbf|boldsymbol|bm|mathit|mathsf|underline)"
_TEXT = r"\\(?:text(?:bf|it|rm|normal|sf|tt)?|mbox|mathrm|operatorname)"
_GROUP = r"\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"
_ROWS = re.compile(r"\\begin\{(?P<name>aligned|align\*?|gathered|cases)\}(?P<rows>.*)\\end\{(?P=name)\}", re.DOTALL)
_DIGIT_GROUPS = r"(?<![\d.])[1-9]\d{0,2}(?:,\d{3})+(?![\d])"
_NUMBER_WORDS = {word: value for value, word in enumerate(NUMBER_NAMES.split())}
_REWRITES = [
    (r"\\\\\s*\[\s*-?[\d.]+\s*[a-z]{2}\s*\]", r"\\\\ "),
    (r"^(['\"`])(.+)\1$|^[‘“](.+)[’”]$", r"\2\3"),
    (r"^\*\*(.+)\*\*$", r"\1"),
    (r"^\\text\{\s*(?:about|approximately)", r"\\text{"),
    # A label, as in "Day 12".
    (r"^\\text\{(?!Not |Over |Under |Above |Below |Minus |Negative )[A-Z][a-z]{2,} (\d+)\}$", r"\1"),
    (r"^\\text\{\s*\}\s*", ""),
    (r"(?<=[)\]])\^\{?(?:T|\\top)\}?$", ""),
    (r"(?<![\\a-zA-Z])abs\(([^()]*)\)", r"|\1|"),
    (r"(?<=[\w)])\*\*(?=[\w(-])", "^"),
    (r"\^\(([^()]*)\)", r"^{\1}"),
    (r"\\langle", "("),
    (r"\\rangle", ")"),
    (r"(?<![a-zA-Z])\\?exp\s*\(([^()]*)\)", r"e^{\1}"),
    (r"(?<![\\a-zA-Z{])(ln|log|(?:arc)?(?:sin|cos|tan)|cot|sec|csc)(?=\s*[(_^])", r"\\\1"),
    (r"(?<=\d)(?:,\s*\\!\s*|\{,\}|\\,|\\ |\\;|~)(?=\d{3}(?!\d))", ""),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\[dt]binom", r"\\binom"),
    (r"\\(?:left|right|[Bb]igg?[lr]?|displaystyle|textstyle)(?![a-zA-Z])\.?|\\!", ""),
    (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
    (r"(?<!\\)\\[()\[\]]", ""),
    (r"\^\s*\{\s*\\circ\s*\}|\^\s*\\circ|\\(?:text)?degree", "°"),
    (r"\\%", "%"),
    (r"(?i)^\\text\{\s*(?:the )?(?:final )?answer(?: is)?:?\s*\}", ""),
    (r"(?<=\d)(?:\^\{\\text\{(?:st|nd|rd|th)\}\}|\^?(?:\\text)?\{(?:st|nd|rd|th)\}|(?:st|nd|rd|th)\b)", ""),
    (r"(?<=\d)\\text\{(?:st|nd|rd|th) ", r" \\text{"),
    (r"\\(?:le|ge)qslant", lambda match: match[0][:3]),
    (r"\\(begin|end)\{bmatrix\}", r"\\\1{pmatrix}"),
    (r"\\varnothing|^\\\{\s*\\\}$", r"\\emptyset"),
    (r"(?<![\\a-zA-Z])sqrt\s*\(([^()]*)\)", r"\\sqrt{\1}"),
    (r"(?<![\\a-zA-Z])pi(?![a-zA-Z])", r"\\pi "),
    (r"(?<![\\a-zA-Z])infinity", r"\\infty "),
    (r"\\sqrt\s*(\d)", r"\\sqrt{\1}"),
    (r"\\frac\s*(\w)\s*(\w)", r"\\frac{\1}{\2}"),
    (r"\\frac\s*(\w)\s*(?=\{)", r"\\frac{\1}"),
    (r"(\\frac\{[^{}]*\})\s*(\w)", r"\1{\2}"),
    (r"(?<![\w.])(\d+) +(\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
    (r"^(-?\d+(?:\.\d+)?)[eE]\+?(-?\d+)$", r"\1\\cdot 10^{\2}"),
]


def clean(text: str) -> str:
    r"""Drop what is only typography. Words stay in `\text{}`, degrees become `°`, percent `%`."""
    text = _from_unicode(text).strip()
    if text.startswith("$") and text.endswith("$"):
        text = text.strip("$")
    text = re.sub(r"(?<!\\)\$([^$]*)(?<!\\)\$", r"\1", text)
    text = _repeat(_FONT + _GROUP, r"\1", text)
    text = re.sub(_TEXT + r"\s*\{", r"\\text{", _on_one_line(text))
    text = _repeat(r"\\text\{\s*\\text" + _GROUP + r"\s*\}", r"\\text{\1}", text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    if (word := unwrap_text(text).lower()) in _NUMBER_WORDS:
        return str(_NUMBER_WORDS[word])
    text = _repeat("^" + _GROUP + "$", r"\1", text.strip().rstrip(". "))
    return _join_thousands(" ".join(text.split()))


def unwrap_text(text: str) -> str:
    return _repeat(r"\\text" + _GROUP, r" \1 ", text).strip()


def for_parser(text: str) -> str:
    """Lists with commas, and exact fractions for decimals, which Math-Verify would round to six places."""
    text = re.sub(r"\s*,?\s*\b(?:and|or)\b\s*|\s*;\s*", ", ", unwrap_text(text))
    text = re.sub(r"(\d*)\.(\d*)\\(?:overline|bar)\s*\{?(\d+)\}?", _repeating_decimal, text)
    text = re.sub(r"(\d*)\.(\d+)", lambda m: rf"{{\frac{{{int(m[1] + m[2])}}}{{{10 ** len(m[2])}}}}}", text)
    return re.sub(r"(?<![\d.])0+(?=\d)", "", text)


def _on_one_line(text: str) -> str:
    """Rows of equations as a list, where a row that opens with `=` goes on from the one before."""
    environment = _ROWS.fullmatch(text.strip())
    if not environment or re.search(r"&(?!\s*=)", environment["rows"]):  # Then its rows have conditions.
        return text
    rows = (row.strip(" \n,.") for row in environment["rows"].replace("&", "").split("\\\\"))
    return ", ".join(filter(None, rows)).replace(", =", " =")


def _repeating_decimal(match: re.Match[str]) -> str:
    whole, fixed, period = match.groups()
    numerator = int(whole + fixed + period) - int(whole + fixed or 0)
    return rf"{{\frac{{{numerator}}}{{{(10 ** len(period) - 1) * 10 ** len(fixed)}}}}}"


def _from_unicode(text: str) -> str:
    # NFKC alone would turn 2² into 22 and 1½ into 11/2.
    text = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda m: f"^{{{m[0]}}}", text)
    text = re.sub("[₀-₉]+", lambda m: f"_{{{m[0]}}}", text)
    text = re.sub("[¼-¾⅐-⅞]", lambda m: rf"\frac{{{m[0]}}}", text)
    text = unicodedata.normalize("NFKC", text.translate(_SIGNS)).translate(_SIGNS)
    text = re.sub(r"\\frac\{(\d+)⁄(\d+)\}", r"\\frac{\1}{\2}", text).replace("⁄", "/")
    return re.sub(r"√\s*(?:\(([^()]*)\)|\{([^{}]*)\}|(\d+|\w))", r"\\sqrt{\1\2\3}", text)


def _join_thousands(text: str) -> str:
    """`58,500` is one number; in `(1,200)` or `3,100,2` the commas separate."""
    if re.fullmatch(r"-?[1-9]\d{0,2}(?: \d{3})+", text):
        return text.replace(" ", "")
    joined = re.sub(_DIGIT_GROUPS, lambda number: number[0].replace(",", ""), text)
    is_in_brackets = re.search(r"[(\[]|\\\{", text) and ", " not in text
    return text if is_in_brackets or re.search(r",(?! )", joined) else joined


def _repeat(pattern: str, replacement: str, text: str) -> str:
    while (changed := re.sub(pattern, replacement, text)) != text:
        text = changed
    return text
