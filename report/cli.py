"""The `mless-report` command."""

import argparse
import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from lm_eval_mless.common.text import printable

if TYPE_CHECKING:
    from lm_eval_mless.comparing.findings import Findings
    from lm_eval_mless.statistics.judgement import Requirement


def _heads(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) >= 1 for part in parts):
        raise argparse.ArgumentTypeError(f"expected heads counted from 1, as in 12,13,14, not {text!r}")
    return list(dict.fromkeys(map(int, parts)))


def _ids(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _margin(text: str) -> float:
    from lm_eval_mless.experiment.settings import checked_margin

    try:
        return checked_margin(float(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mless-report",
        description="Turn lm_eval results into one offline page, and print the findings.",
    )
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="results folders or files")
    add("-o", "--output", type=Path, metavar="FILE", help="the page (default: report.html in the first folder)")
    add("--baseline", type=Path, metavar="PATH", help="compare each run with this one, of any lm-eval task")
    add("--metric", metavar="NAME[,FILTER]", help="the metric to compare (default: each task's first)")
    add("--tasks", type=_ids, default=[], metavar="TASK,TASK", help="compare only these tasks (default: all)")
    add("--overall", action="store_true", help="also test the mean over the tasks, which --require then judges")
    add("--require", choices=("helps", "no_worse"), help="exit with status 3 unless every comparison shows this")
    add("--allow_differences", action="store_true", help="let --require pass models that were not asked alike")
    add("--regrade", action="store_true", help="grade the stored responses with today's grader; changes no file")
    add("--against", metavar="CONDITION", help="also compare the other conditions with this one, as in random55")
    add("--margin", type=_margin, metavar="POINTS", help="the smallest effect that matters, in the metric's units")
    add("--json", type=Path, metavar="FILE", help="also write comparisons and mechanism as JSON")
    add("--csv", type=Path, metavar="FILE", help="also write the comparisons as CSV")
    add("--outcomes", type=Path, metavar="FILE", help="also write a row for each response as CSV")
    add("--markdown", type=Path, metavar="FILE", help="also write the findings and tables as Markdown")
    add("--latex", type=Path, metavar="FILE", help="also write the tables as LaTeX, for booktabs")
    add("--figures", type=Path, metavar="DIR", help="also write each chart as PDF and PNG")
    add("--heads", type=_heads, metavar="12,13,14", help="heads to draw (default: the three most changed)")
    add("--problem", metavar="ID", help="the problem whose curves are drawn (default: the first)")
    add(
        "--explore",
        type=_ids,
        default=[],
        metavar="ID,ID|all",
        help="problems for the explorer (default: flipped ones)",
    )
    return parser


def main(argv: list[str] | None = None) -> int:
    """Write the report and print its findings. Return 0, or 1 after an error, or 3 if `--require` is not met."""
    given = _parser().parse_args(argv)
    # Results are millions of small objects without cycles, and collecting as often as usual takes a fifth of the time.
    gc.set_threshold(100_000)
    # Imported late, so that --help answers at once.
    from lm_eval_mless.common.files import write_whole
    from lm_eval_mless.comparing.findings import find
    from lm_eval_mless.comparing.inputs import Inquiry

    from .output import documents, fields, terminal
    from .output.page import render_page
    from .report import Report
    from .sections import build_sections

    first = next((path for path in given.paths if path.exists()), given.paths[0])
    page = given.output or (first if first.is_dir() else first.parent) / "report.html"
    inquiry = Inquiry(
        given.paths,
        [given.baseline] if given.baseline else [],
        given.metric,
        given.margin,
        given.against,
        given.regrade,
        given.tasks,
        given.overall,
        given.allow_differences,
    )
    try:
        findings = find(inquiry)
        report = Report(findings, given.problem, given.heads, given.explore)
        sections = build_sections(report)
        asked = [
            (page, lambda: render_page(sections, given.figures)),
            (given.json, lambda: fields.to_json(report)),
            (given.csv, lambda: fields.to_csv(report)),
            (given.outcomes, lambda: fields.to_outcomes(report)),
            (given.markdown, lambda: documents.to_markdown(sections)),
            (given.latex, lambda: documents.to_latex(sections)),
        ]
        outputs = [(path, render) for path, render in asked if path]
        targets = {path.resolve() for path, _ in outputs}
        if len(targets) < len(outputs) or any(run.path.resolve() in targets for run in findings.runs):
            raise ValueError("Each output needs a file of its own, and none may be one of the results files.")
        if given.figures:
            given.figures.mkdir(parents=True, exist_ok=True)
        for path, render in outputs:
            content = render().encode(errors="replace")
            if path is page and not given.output:  # The folder may be someone else's, with a link of this name in it.
                write_whole(path, content)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
    except (ValueError, OSError) as error:
        print(printable(f"mless-report: {error}"), file=sys.stderr)
        return 1
    terminal.show(report)
    print(printable(f"Wrote {page}"))
    return exit_status(findings, given.require, "mless-report")


def exit_status(findings: "Findings", requirement: "Requirement | None", program: str) -> int:
    """Give 3, and say why, if the findings do not meet the requirement. Otherwise give 0."""
    from .sections.wording import why_not_met

    if requirement is None or findings.meets(requirement):
        return 0
    reasons = "".join(f"\n  {reason}" for reason in why_not_met(findings, requirement))
    print(printable(f"{program}: --require {requirement} is not met.{reasons}"), file=sys.stderr)
    return 3
