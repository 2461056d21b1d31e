"""A table as CSV, Markdown or LaTeX. Whatever is in a cell stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from lm_eval_mless.printing import printable

from ..sections.blocks import Table

# A signed number, fraction or range is no formula, and must reach pandas unchanged.
_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[+-](?![\d.,/% ]*(?: to [+-]?[\d.]+)?\Z))")
_LATEX = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # After a row's end, these would be read as its options.
    **{sign: f"${sign}$" for sign in "<>|"},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "`": r"\`{}", '"': "''"},
    **{"×": r"$\times$", "≈": r"$\approx$", "–": "--", "…": r"\dots{}", "“": "``", "”": "''"},
}
_LATEX_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c\u0327", "`'^~\"vc", strict=True))


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(value) for value in row] for row in rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    return ("'" if _FORMULA.match(value) else "") + printable(value)


def as_csv(table: Table) -> str:
    return csv_text([table.headers, *([str(cell) for cell in row] for row in table.rows)])


def as_markdown(table: Table) -> str:
    rules = ["---:" if table.is_numeric(number) else "---" for number in range(len(table.columns))]
    rows: list[list[Any]] = [table.headers, rules, *table.rows]
    lines = ["| " + " | ".join(markdown_text(str(cell)) for cell in row) + " |" for row in rows]
    return "\n\n".join(filter(None, [f"### {markdown_text(table.title)}", markdown_text(table.note), "\n".join(lines)]))


def markdown_text(text: str) -> str:
    text = " ".join(printable(text).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_\[\]|$~#!]", r"\\\g<0>", text)


def as_latex(table: Table) -> str:
    """Write a table as LaTeX that needs only the booktabs package."""
    are_numeric = [table.is_numeric(number) for number in range(len(table.columns))]

    def line(texts: Iterable[str]) -> str:
        cells = [_latex_text(text) for text in texts]
        cells = [
            re.sub(r"-(?=\d)", "$-$", c) if is_number else c for c, is_number in zip(cells, are_numeric, strict=True)
        ]
        return " & ".join(cells) + r" \\"

    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering\small",
            rf"\caption{{{_latex_text(f'{table.title}. {table.note}')}}}",
            rf"\begin{{tabular}}{{{''.join('r' if is_number else 'l' for is_number in are_numeric)}}}",
            r"\toprule",
            line(table.headers),
            r"\midrule",
            *(line(map(str, row)) for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def _latex_text(text: str) -> str:
    return "".join(map(_latex_character, " ".join(printable(text).split())))


def _latex_character(character: str) -> str:
    """Escape a character. One that plain pdfLaTeX has no glyph for becomes its code point."""
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _LATEX_ACCENTS:
        return f"\\{_LATEX_ACCENTS[accents[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"
