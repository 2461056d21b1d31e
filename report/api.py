"""`compare`, which gives from Python what `mless-report` gives from the command line."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import pandas
from markupsafe import Markup

from lm_eval_mless.comparing.findings import find
from lm_eval_mless.comparing.inputs import Input, Inquiry
from lm_eval_mless.experiment.settings import checked_margin
from lm_eval_mless.statistics.judgement import Requirement

from . import exports
from .output import fields, terminal
from .report import Report

Results = str | os.PathLike[str] | Mapping[str, Any]


class Found:
    """What `compare` found. Each table is a DataFrame with the fields of the JSON's list of that name."""

    def __init__(self, report: Report) -> None:
        self._report = report
        tables = {name: pandas.DataFrame(rows) for name, rows in fields.tables(report).items()}
        self.comparisons, self.contrasts, self.neighbours = (
            pandas.DataFrame(columns=list(fields.COMPARISON_FIELDS)) if tables[name].empty else tables[name]
            for name in ("comparisons", "contrasts", "neighbours")
        )
        self.pooled, self.selection, self.mechanism = tables["pooled"], tables["selection"], tables["mechanism"]
        self.differences = pandas.DataFrame(
            tables["differences"], columns=["model", "task", "name", "baseline", "candidate", "warning"]
        )
        self.notes, self.skipped = tables["notes"], tables["skipped"]
        self.ranks = pandas.DataFrame(
            tables["ranks"], columns=["model", "task", "score", "rank", "best_rank", "worst_rank"]
        )
        self.subtasks = pandas.DataFrame(tables["subtasks"], columns=fields.SUBTASK_COLUMNS)
        self.causes = pandas.DataFrame(tables["causes"], columns=fields.CAUSE_COLUMNS)
        self.changes = pandas.DataFrame(tables["changes"], columns=fields.CHANGE_COLUMNS)
        self.untested = pandas.DataFrame(tables["untested"], columns=["model", "task", "reason"])
        self.gate = fields.gate_of(report)

    def meets(self, requirement: Requirement) -> bool:
        """Tell whether every comparison shows `helps`, or `no_worse`, as `--require` does."""
        return self._report.findings.gate_for(_checked(requirement)).passed

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the page or an export, by the file's suffix: .html, .json, .csv, .md, .tex, or .xml for JUnit."""
        target = Path(path).expanduser()
        kinds = dict.fromkeys((".html", ".htm"), "") | {
            suffix: name for name, export in exports.EXPORTS.items() for suffix in export.suffixes
        }
        if (kind := kinds.get(target.suffix.lower())) is None:
            raise ValueError(f"The suffix of {target.name} must say what to write. It can be: {', '.join(kinds)}.")
        exports.check([target])
        exports.write(self._report, {kind: target} if kind else {}, page=None if kind else target)

    def __repr__(self) -> str:
        return terminal.as_text(self._report)

    def _repr_html_(self) -> str:
        # The classes keep a notebook's MathJax from reading dollar signs in names as mathematics.
        return Markup('<pre class="tex2jax_ignore mathjax_ignore">{}</pre>').format(repr(self))


def compare(
    *results: Results | Sequence[Results],
    baseline: Results | Sequence[Results] | None = None,
    metric: str | None = None,
    margin: float | None = None,
    against: str | None = None,
    regrade: bool = False,
    tasks: str | Sequence[str] = (),
    overall: bool = False,
    allow_differences: bool = False,
    require: Requirement | None = None,
    population: bool = False,
) -> Found:
    """Compare each condition in `results` with its baseline, or with `baseline`, each run with that run.

    Results are folders, results files, or what lm-eval's `simple_evaluate` returns. The other arguments are the flags
    of `mless-report`. It writes no file, and raises a ValueError that says why if there is nothing to read.
    """
    if not results:
        raise TypeError("compare() needs a results folder, or what simple_evaluate returned.")
    inquiry = Inquiry(
        inputs=[source for given in results for source in _sources(given)],
        baseline=[] if baseline is None else _sources(baseline),
        metric=metric,
        margin=None if margin is None else checked_margin(margin),
        against=against,
        regrade=regrade,
        tasks=tasks.split(",") if isinstance(tasks, str) else tasks,
        overall=overall,
        allow_differences=allow_differences,
        require=require and _checked(require),
        population=population,
    )
    return Found(Report(find(inquiry)))


def _checked(requirement: Requirement) -> Requirement:
    if requirement not in get_args(Requirement):
        raise ValueError(f"A requirement is 'helps' or 'no_worse', not {requirement!r}.")
    return requirement


def _sources(given: Results | Sequence[Results]) -> list[Input]:
    if isinstance(given, str | os.PathLike):
        Path(given).expanduser().stat()
        return [Path(given).expanduser()]
    if isinstance(given, Mapping):
        return [given]
    if isinstance(given, list | tuple):
        return [source for one in given for source in _sources(one)]
    raise TypeError(f"compare() takes paths, or what simple_evaluate returns, not {type(given).__name__}.")
