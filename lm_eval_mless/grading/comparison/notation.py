"""Rewrites the many spellings of an answer as plain LaTeX, so that the parser's version cannot matter."""

import re
import unicodedata
from fractions import Fraction

from lm_eval_mless.grading.comparison.python_notation import from_python
from lm_eval_mless.grading.numerals import CURRENCY_CODE, MEASURE, NUMBER_NAME, PART, denominator_of, value_of
from lm_eval_mless.grading.rules import Rule, rewrite, rewritten, rule, words

_NUMBER = r"\d+(?:\.\d+)?"


def _fraction(spoken: re.Match[str]) -> str:
    count = 1 if spoken["count"] == "a" else value_of(spoken["count"])
    value = value_of(spoken["whole"] or "0") + Fraction(count, denominator_of(spoken["part"]))
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


_READINGS = [
    rewrite(
        # "3 quarters" are coins, and "three quarters" is a fraction.
        rf"\b(?:(?P<whole>\d+|{NUMBER_NAME}) and )?(?P<count>\d+(?! quarters)|a|{NUMBER_NAME})[ -](?P<part>{PART})"
        rf"(?= {MEASURE}\Z|\Z)",
        _fraction,
        takes="2 and a half",
        gives=r"\frac{5}{2}",
        leaves="2 halves of 8",
    ),
    rewrite(NUMBER_NAME, lambda name: str(value_of(name[0])), "twenty-one", "21", "tone"),
    rewrite(r"(?<=\d) point (?=\d)", ".", "2 point 5", "2.5", "2 points"),
    rewrite(r"(\d+)分之(\d+)", r"\\frac{\2}{\1}", "3分之2", r"\frac{2}{3}", "3分钟"),
    rewrite(rf"(?:times )?(?:[Tt]he )?{words('root')} ?({_NUMBER})", r"\\sqrt{\1}", "root 3", r"\sqrt{3}", "roots 3"),
    rewrite(
        rf"({_NUMBER}) (?:raised )?to the power(?: of)? (-?\d+)", r"\1^{\2}", "2 to the power 5", "2^{5}", "2 to 5"
    ),
    rewrite(r"(?<=\d) (squared|cubed)\Z", lambda m: "^2" if m[1] == "squared" else "^3", "5 cubed", "5^3", "5 m cubed"),
    rewrite(r"(?<=[\d}i]) over (?=\d+\Z)", "/", "3 over 4", "3/4", "3 over 4 days"),
    rewrite(rf"\A{words('negative')} ?(?=[\d$\\])", "-", "negative 4", "-4", "negative numbers"),
]
_IS_READ = rule(r"\A(?:\\[a-z]+|pi|[-\d.,/^{}$%° ])+(?: [a-z]+|[^\0-~]+)?\Z", r"-2\sqrt{3} metres", r"cube \sqrt{8}")


def from_spoken(words_and_numbers: str) -> str | None:
    """Returns a spoken value as LaTeX, with its unit if it has one. It returns None for any other text."""
    read = rewritten(words_and_numbers, _READINGS)
    return read if read != words_and_numbers and _IS_READ.match(read) else None


_SIGNS = str.maketrans(
    {
        **dict.fromkeys("−–—‐‑", "-"),
        **dict.fromkeys("×·⋅∗", r"\cdot "),
        **dict.fromkeys("°º˚", r"^\circ "),
        **dict.fromkeys("\u2009\u202f", r"\,"),
        **{
            "÷": "/",
            "₤": "£",
            "\u200b": "",
            "≈": r"\approx ",
            "∞": r"\infty ",
            "±": r"\pm ",
            "≤": r"\le ",
            "≥": r"\ge ",
        },
        **{"≠": r"\ne ", "∪": r"\cup ", "∈": r"\in ", "∅": r"\emptyset ", "∀": r"\forall "},
        **{sign: rf"\mathbb{{{letter}}}" for sign, letter in zip("ℕℤℚℝℂ", "NZQRC", strict=True)},
    }
)
_GROUP = r"\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"
_IN_BRACKETS = r"\s*\(((?:[^()]|\([^()]*\))*)\)"
_GREEK = "alpha|beta|gamma|delta|epsilon|theta|lambda|rho|sigma|tau|phi|omega"
_CHANGING_WORD = "|".join(map(words, ("not", "bound", "hedge", "negative", "root", "alters")))
_ORDINAL = "(?:st|nd|rd|th)"


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return f"\\{name.capitalize() if letter.isupper() else name.lower()} "


# Each rule is: pattern, replacement, a text that it takes, what it gives for that, and a text that it leaves.
spell_greek = rewrite("[α-ωΑ-ΡΣ-Ω]", lambda m: _greek(m[0]), "π", r"\pi ", "p")
# NFKC alone would turn 2² into 22 and 1½ into 11/2.
_BEFORE_NFKC = [
    rewrite("[⁰¹²³⁴-⁹⁻]+", r"^{\g<0>}", "2²", "2^{²}", "22"),
    rewrite("[₀-₉]+", r"_{\g<0>}", "x₁", "x_{₁}", "x1"),
    rewrite(
        "[¼-¾⅐-⅞]",
        lambda m: r"\frac{" + unicodedata.normalize("NFKC", m[0]).replace("⁄", "}{") + "}",
        "½",
        r"\frac{1}{2}",
        "1/2",
    ),
]
_CHARACTERS = [
    rewrite(r"(?![0-9])\d", lambda m: str(int(m[0])), "२७", "27", "27"),
    spell_greek,
    rewrite(r"√\s*(?:\(([^()]*)\)|\{([^{}]*)\}|(\d+|\w))", r"\\sqrt{\1\2\3}", "√12", r"\sqrt{12}", "12"),
    rewrite(r"\$,\$", "$, $", "$1$,$200$", "$1$, $200$", "$1,200$"),
    rewrite(r"(?<!\\)\$\$?([^$]*)(?<!\\)\$\$?", r"\1", "$x$", "x", r"\$3"),
    rewrite(r"^(['\"`])(.+)\1$|^[‘“](.+)[’”]$|^\*\*(.+)\*\*$", r"\2\3\4", "**7**", "7", "2**7"),
]
_JOIN_PREFIX = rewrite(r"(kilo|mega|giga|centi|milli|micro|nano)\\", r"\1", r"\kilo\gram", r"\kilogram", r"\per\gram")
_WRAPPERS = [
    # An upright letter is a variable, unless it follows a number and ends the text, as a unit does.
    rewrite(r"\\mathrm\{~?([A-Za-z])\}(?=_| ?[-+=)]|\}\{|\}\Z)", r" \1", r"\mathrm{k}+2", " k+2", r"5\mathrm{~m}"),
    rewrite(r"\{\\rm |\\unit\{", r"\\text{", r"{\rm cm}", r"\text{cm}", r"\rm"),
    rewrite(
        r"\\(?:SI|qty)\{([^{}]*)\}\{([^{}]*)\}",
        lambda m: m[1] + r" \text{" + _JOIN_PREFIX(m[2]).replace("\\", " ") + "}",
        r"\SI{5}{\metre}",
        r"5 \text{ metre}",
        "SI",
    ),
    rewrite(r"\\(?:text|up)mu", r"\\mu", r"\upmu", r"\mu", r"\mu"),
    rewrite(
        r"\\(?:boxed|fbox|mathbf|boldsymbol|bm|mathit|mathsf|underline)" + _GROUP, r" \1", r"\bm{7}", " 7", r"\bar{7}"
    ),
    rewrite(r"\\(?:text(?:bf|it|rm|normal|sf|tt|(?= ))|mbox|mathrm)\s*\{", r"\\text{", r"\mbox{m}", r"\text{m}", "{m}"),
]
_TYPOGRAPHY = [
    rewrite(r"(?<=\d)\.(?=\d{3}(?:\.\d{3})*\{,\})", "", "1.234{,}5", "1234{,}5", "1.234"),
    rewrite(r"\\\\\s*\[\s*-?[\d.]+\s*[a-z]{2}\s*\]", r"\\\\ ", r"1\\[2pt]2", r"1\\ 2", r"1\\[2]"),
    rewrite(r"(?<=\d)\{,\}(?!\d{3}(?!\d))|(?<=\b0)\{,\}", ".", "3{,}5", "3.5", "3{,}500"),
    rewrite(r"(?<=\d)(?:,\s*\\!\s*|\{,\}|\\,|\\ |\\;|~)(?=\d{3}(?!\d))", "", r"1,\!000", "1000", r"1\,00"),
    rewrite(r"(?<=[\d}])(?:\\[,; ]|~) ?(?=[JKNVWAgsL]\Z)(.)", r"\\text{ \1}", r"5\,J", r"5\text{ J}", "5J"),
    rewrite(
        r"\\(?:left|right|[Bb]igg?[lr]?|displaystyle|textstyle)(?![a-zA-Z])\.?|\\!", "", r"\left(", "(", r"\leftarrow"
    ),
    rewrite(r"(?<!\\)\\[,;: ]|\\q?quad|~", " ", r"1\,m", "1 m", r"1\\ 2"),
    rewrite(r"(?<!\\)\\[()\[\]]|\\text\{\s*\}|#\Z", "", r"\(x\)", "x", "(x)"),
    rewrite(r"\\[dtc](frac|binom)", r"\\\1", r"\dfrac", r"\frac", r"\frac"),
    rewrite(r"\\(le|ge)qslant", r"\\\1", r"\leqslant", r"\le", r"\leq"),
    rewrite(
        r"(?s)[(\[]\s*\\begin\{(?:matrix\}|array\}\{[lcr]+\})(.*?)\\end\{\w+\}\s*[)\]]",
        r"\\begin{pmatrix}\1\\end{pmatrix}",
        r"[\begin{matrix}1\end{matrix}]",
        r"\begin{pmatrix}1\end{pmatrix}",
        "[1]",
    ),
    rewrite(r"\{bmatrix\}", "{pmatrix}", "{bmatrix}", "{pmatrix}", "{vmatrix}"),
    rewrite(r"\\langle(.*?)\\rangle", r"(\1)", r"\langle1,2\rangle", "(1,2)", "<1"),
    rewrite(r"\\varnothing|^\\\{\s*\\\}$", r"\\emptyset", r"\{\}", r"\emptyset", r"\{0\}"),
    rewrite(r"\^\s*\{\s*\\circ\s*\}|\^\s*\\circ|\\(?:text)?degree", "°", r"9^\circ", "9°", r"f\circ g"),
    rewrite(r"\\%", "%", r"5\%", "5%", "5%"),
    rewrite(r"(?<=[)\]])\^\{?(?:T|\\top)\}?$", "", "(1,2)^T", "(1,2)", "2^T"),
    rewrite(r"\^\{(?:\\prime ?)+\}", lambda m: "'" * m[0].count("prime"), r"y^{\prime}", "y'", "y^p"),
]
_WORDS = [
    rewrite(rf"\A{CURRENCY_CODE} ?(?=\\?\$?\d)", "", "Rs. 750", "750", "USA"),
    rewrite(r"\A(?:\\sim |\\text\{ ?(?:[Tt]he )?(?:only|unique) solution is ?\})", "", r"\sim 7", "7", r"\sin 7"),
    rewrite(r"^\s*\\text\{\s*(?:about|approximately)", r"\\text{", r"\text{about 7}", r"\text{ 7}", r"\text{over 7}"),
    rewrite(
        rf"^\\text\{{(?!Over |Under |Above |Below |{_CHANGING_WORD})[A-Z][a-z]{{2,}} (\d+)\}}$",
        r"\1",
        r"\text{Day 12}",
        "12",
        r"\text{Not 12}",
    ),
    rewrite(
        rf"(?<=\d)(?:\^\{{\\text\{{{_ORDINAL}\}}\}}|\^?(?:\\text)?\{{{_ORDINAL}\}}|{_ORDINAL}\b)", "", "7th", "7", "7t"
    ),
    rewrite(r"\+ ?\\text\{ ?(?:an? )?[Cc]onst(?:ant|\.)? ?\}\Z", "+ C", r"x + \text{const}", "x + C", r"\text{const}"),
    rewrite(r"(\d+)[万萬](\d{4})(?!\d)", r"\1\2", "2万5000", "25000", "2万5"),
]
_PLAIN_TEXT_FORMULAS = [
    rewrite(r"\^(?:\(([^()]*)\)|(-\d+|\d\d+))", r"^{\1\2}", "2^(n+1)", "2^{n+1}", "2^n"),
    rewrite(r"(?<![\\a-zA-Z])sqrt" + _IN_BRACKETS, r"\\sqrt{\1}", "2sqrt(3)", r"2\sqrt{3}", r"\sqrt{3}"),
    rewrite(
        r"(?<![\\a-zA-Z{])(ln|log|(?:arc)?(?:sin|cos|tan)|cot|sec|csc)(?=\s*[(_^])|(?<![\\a-zA-Z])(pi)(?![a-zA-Z])",
        r"\\\1\2",
        "2sin(pi)",
        r"2\sin(\pi)",
        "2 sec, spin",
    ),
    rewrite(rf"(?<![\\a-zA-Z])({_GREEK})(?![a-zA-Z])(?=.*[\^*/+])", r"\\\1 ", "beta^2", r"\beta ^2", "beta"),
    rewrite(r"\{([^{}]+)\\choose([^{}]+)\}", r"\\binom{\1}{\2}", r"{4\choose2}", r"\binom{4}{2}", "{4}"),
    rewrite(r"\\log_(\d+)(?= \d)", r"\\log_{\1}", r"\log_5 12", r"\log_{5} 12", r"\log_5(12)"),
    rewrite(r"\\sqrt\s*(\d)", r"\\sqrt{\1}", r"\sqrt2", r"\sqrt{2}", r"\sqrt[3]{2}"),
    rewrite(r"\\frac\s*(\w)", r"\\frac{\1}", r"\frac12", r"\frac{1}2", r"\frac{1}{2}"),
    rewrite(r"(\\frac\{[^{}]*\})\s*(\w)", r"\1{\2}", r"\frac{1}2", r"\frac{1}{2}", r"\frac{1}{2}"),
    rewrite(r"(?<![\w.])(\d+) +(\d+)/(\d+)", r"\1\\frac{\2}{\3}", "1 1/2", r"1\frac{1}{2}", "11/2"),
    rewrite(
        r"(?<![\w.])(\d+\.\d+|\d(?=e\S+(?: |\Z)|E))[eE]\+?(-?\d+)(?![\w^])",
        r"\1\\cdot 10^{\2}",
        "1e6",
        r"1\cdot 10^{6}",
        "2e^6",
    ),
]
_ROWS = rule(
    r"(?s)\A\\begin\{(?P<name>aligned|align\*?|gathered|cases)\}(?P<rows>(?:[^&]|&(?=\s*=))*)\\end\{(?P=name)\}\Z",
    takes=r"\begin{cases} x &= 3 \end{cases}",
    leaves=r"\begin{cases} 1 & x > 0 \end{cases}",
)
_UNWRAP_TEXT = rewrite(r"\\text" + _GROUP, r" \1 ", r"\text{m}", " m ", "{m}")
_UNWRAP_WHOLE = rewrite("^" + _GROUP + "$", r"\1", "{7}", "7", "{7}{8}")
_JOIN_GROUPS = rewrite(
    r"(?<![\d.])[1-9]\d{0,2}(?:(?:,\d\d)*(?:,\d{3})+|(?: \d{3})+)(?!\d)",
    lambda m: m[0].replace(",", "").replace(" ", ""),
    "58,500",
    "58500",
    "58,50",
)
_COMMA_SEPARATES = rule(r",(?! )|\A(?!.*, ).*(?:[(\[]|\\\{)", "(1200)", "1200, 5")
_IDLE_SPACE = rule(r"(?<!\d) | (?!\d)", "2 x", "2 3")


def clean(text: str) -> str:
    r"""Drops what is only typography. Words stay in `\text{}`, degrees become `°`, and percent becomes `%`."""
    text = unicodedata.normalize("NFKC", rewritten(text, _BEFORE_NFKC).translate(_SIGNS)).translate(_SIGNS)
    text = from_python(rewritten(text.strip(), _CHARACTERS).strip())
    text = _rows_as_a_list(_until_stable(_WRAPPERS, text).strip())
    text = rewritten(text, [*_TYPOGRAPHY, *_WORDS, *_PLAIN_TEXT_FORMULAS])
    text = from_spoken(unwrap_text(text)) or text
    return " ".join(_until_stable([_UNWRAP_WHOLE], text.strip().rstrip(". ")).split())


def unwrap_text(text: str) -> str:
    r"""Returns the text with the words of each `\text{}` standing bare."""
    return " ".join(_until_stable([_UNWRAP_TEXT], text).split())


def squeezed(text: str) -> str:
    """Returns the text without the spaces that carry no meaning."""
    return _IDLE_SPACE.sub("", unwrap_text(text))


def join_thousands(text: str) -> str:
    """Writes `58,500` as one number. In `(1,200)` and in `3,100,2`, the commas separate."""
    joined = _JOIN_GROUPS(text)
    return text if "," in text and _COMMA_SEPARATES.search(joined) else joined


def _rows_as_a_list(text: str) -> str:
    """A row that opens with `=` goes on from the one before."""
    environment = _ROWS.match(text)
    if not environment:
        return text
    rows = (row.strip(" \n,.") for row in environment["rows"].replace("&", "").split("\\\\"))
    return ", ".join(filter(None, rows)).replace(", =", " =")


def _until_stable(rewrites: list[Rule], text: str) -> str:
    while (changed := rewritten(text, rewrites)) != text:
        text = changed
    return text
