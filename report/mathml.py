"""Shows the LaTeX in a text as MathML, which needs neither a script nor a network."""

import functools
import html
import re
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element
from markupsafe import Markup, escape

from lm_eval_mless.printing import printable

_MATH = re.compile(
    r"\$\$(?P<a>[^$]{1,1000})\$\$|\\\[(?P<b>.{1,1000}?)\\\]|\\\((?P<c>.{1,500}?)\\\)"
    r"|(?<!\\)\$(?!\s)(?P<d>(?:\\.|[^$\\\n]){1,500})\$(?!\d)"
    r"|(?P<e>\\begin\{(align\*?|[pb]matrix)\}.{1,1000}?\\end\{\6\}|\\boxed\{(?:[^{}]|\{[^{}]*\}){1,200}\})",
    re.DOTALL,
)
# The converter copies text and attributes from its input, so its output is rebuilt from these alone.
_TAGS = {
    *("mrow", "mi", "mn", "mo", "mtext", "mspace", "mfrac", "msqrt", "mroot", "mstyle", "mphantom"),
    *("msub", "msup", "msubsup", "mover", "munder", "munderover", "mtable", "mtr", "mtd", "menclose"),
}
_ATTRIBUTES = {"stretchy", "linethickness", "mathvariant", "accent", "width"}


def with_math(text: str) -> Markup:
    text, parts, position = printable(text), [], 0
    for match in _MATH.finditer(text):
        source = next(filter(None, match.group(*"abcde")))
        parts += [escape(text[position : match.start()]), _converted(source) or escape(match[0])]
        position = match.end()
    return Markup("").join([*parts, text[position:]])


def as_math(answer: str) -> Markup:
    """For an answer, which is LaTeX without delimiters, or words."""
    is_latex = re.search(r"[\\^_]", answer) and len(answer) < 500 and "$" not in answer.replace(r"\$", "")
    return (is_latex and _converted(printable(answer))) or with_math(answer)


@functools.lru_cache(maxsize=4096)
def _converted(latex: str) -> Markup | None:
    try:
        if r"\newcommand" in latex or r"\def" in latex:  # A macro can expand without end.
            return None
        return Markup(f"<math>{''.join(map(_rebuilt, convert_to_element(latex)))}</math>")
    except Exception:  # The converter has an exception class of its own for each kind of bad LaTeX.
        return None


def _rebuilt(element: Element) -> str:
    tag = element.tag if element.tag in _TAGS else "mrow"
    content = html.escape(html.unescape(element.text or "")) + "".join(map(_rebuilt, element))
    if tag == "mrow" and len(element) == 1:
        return content
    kept = {name: value for name, value in element.attrib.items() if name in _ATTRIBUTES}
    attributes = "".join(
        f' {name}="{value}"' for name, value in kept.items() if re.fullmatch(r"[a-z-]+|0|[01]?\.?\d*em", value)
    )
    return f"<{tag}{attributes}>{content}</{tag}>"
