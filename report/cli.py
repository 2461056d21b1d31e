"""`mless-report`."""

import argparse
import sys
from pathlib import Path

from lm_eval_mless.printing import printable


def _heads(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) >= 1 for part in parts):
        raise argparse.ArgumentTypeError(f"expected heads counted from 1, as in 12,13,14, not {text!r}")
    return list(dict.fromkeys(map(int, parts)))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mless-report",
        description="Turn lm_eval results of the *_mless tasks into one offline page, and print the leaderboard.",
    )
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="results folders or files")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="the page (default: report.html in the first folder)",
    )
    add("--json", type=Path, metavar="FILE", help="also write comparisons and mechanism as JSON")
    add("--csv", type=Path, metavar="FILE", help="also write the comparisons as CSV")
    add("--markdown", type=Path, metavar="FILE", help="also write the tables as Markdown")
    add("--figures", type=Path, metavar="DIR", help="also write each chart as PDF and PNG")
    add("--heads", type=_heads, metavar="12,13,14", help="heads to draw (default: the three most changed)")
    add("--problem", metavar="ID", help="the problem whose curves are drawn (default: the first)")
    return parser


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # Imported late, so that --help answers at once.
    from . import exports, terminal
    from .analysis import ReportError, analyse
    from .page import render_page

    first = next((path for path in arguments.paths if path.exists()), arguments.paths[0])
    page = arguments.output or (first if first.is_dir() else first.parent) / "report.html"
    asked = [
        (page, lambda analysis: render_page(analysis, arguments.heads, arguments.figures)),
        (arguments.json, exports.to_json),
        (arguments.csv, exports.to_csv),
        (arguments.markdown, exports.to_markdown),
    ]
    outputs = [(path, render) for path, render in asked if path]
    try:
        analysis = analyse(arguments.paths, arguments.problem, arguments.heads)
        targets = [path.resolve() for path, _ in outputs]
        if len(set(targets)) < len(targets) or analysis.inputs.intersection(targets):
            raise ReportError("Each output needs a file of its own, and none may be one of the results files.")
        if arguments.figures:
            arguments.figures.mkdir(parents=True, exist_ok=True)
        for path, render in outputs:
            content = render(analysis).encode()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except (ReportError, OSError) as error:
        print(printable(f"mless-report: {error}"), file=sys.stderr)
        return 1
    terminal.show(analysis)
    print(printable(f"Wrote {page}"))
    return 0
