"""Carries out one `mless-run`: it loads each model when it is due, and then concludes from the saved results."""

import argparse
import contextlib
import gc
import logging
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import lm_eval.evaluator
from lm_eval._cli import run as lm_eval_run
from lm_eval.api import metrics
from lm_eval.config.evaluate_config import EvaluatorConfig
from lm_eval.loggers.utils import get_commit_from_path
from lm_eval.utils import setup_logging

from lm_eval_mless.common.activity import Activity, busy_with
from lm_eval_mless.common.redaction import masked
from lm_eval_mless.comparing.findings import Findings, Inquiry, find
from lm_eval_mless.comparing.study import Untested
from lm_eval_mless.harness.backends import vllm
from lm_eval_mless.harness.backends.internals import replacing
from lm_eval_mless.harness.registration import register
from lm_eval_mless.report.output import terminal
from lm_eval_mless.report.output.page import write_page
from lm_eval_mless.report.report import Report
from lm_eval_mless.run.display import Display
from lm_eval_mless.run.lineup import LONE_MODEL, Lineup, line_up
from lm_eval_mless.run.options import Options, UnfitCommand
from lm_eval_mless.run.race import Race
from lm_eval_mless.run.runner import NothingToSave, RoundsEvaluator
from lm_eval_mless.run.stored import StoredRun
from lm_eval_mless.run.turns import STORED, Turns


@dataclass
class _Saved:
    """What the loads have left."""

    files: defaultdict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    """Each model's results files."""
    whole_tasks: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)


def carry_out(flags: dict[str, Any], options: Options) -> Findings | None:
    """Run, print the answer, and write the page. It returns None in a dry run, and in all processes but the first."""
    register()
    lineup, display, saved = line_up(flags, options), Display(sys.stdout), _Saved()
    setup_logging(next(iter(lineup.models.values())).get("verbosity") or "WARNING")
    turns = _plan_a_race(lineup, options, display)
    for name in turns.race.turns() if turns else lineup.models:
        evaluator = RoundsEvaluator(lm_eval.evaluator.evaluate, lineup, name, options, display, turns)
        try:
            _load_and_ask(evaluator)
        except Exception as error:
            # Whatever stops one model, the others go on.
            if not turns or len(lineup.models) == 1 or isinstance(error, UnfitCommand):
                raise
            turns.race.withdrawn.add(name)
            saved.failures[name] = masked(f"{type(error).__name__}: {error}")
            display.say(f"{name} failed, and is left untested. {saved.failures[name]}")
        saved.files[name] += evaluator.results_files
        saved.whole_tasks = evaluator.whole_tasks or saved.whole_tasks
        _free_the_model(evaluator)
        if options.dry_run and name not in saved.failures:
            return None
    with busy_with(Activity("Writing the report")):
        return _conclude(saved, lineup, options, display, turns) if display.is_shown else None


def _plan_a_race(lineup: Lineup, options: Options, display: Display) -> Turns | None:
    names, baseline, stored = list(lineup.models), options.baseline, None
    if baseline is None and len(names) == 1:
        return None
    if options.best:
        raise ValueError("--best chooses among the prompts of one model, so it cannot go with --baseline or --models.")
    if baseline is None and options.require:
        raise ValueError("--require needs to know which of the models the others must match. Name it with --baseline.")
    if baseline is not None and baseline not in names:
        if not (path := Path(baseline).expanduser()).exists():
            among = "" if names == [LONE_MODEL] else f", and none of the models: {', '.join(names)}"
            raise ValueError(f"--baseline {baseline} is no folder or file{among}.")
        stored, baseline = StoredRun(path, lineup.metadata.get("metric")), STORED
    elif len(names) == 1:
        raise ValueError(f"There is no model to compare with {baseline}. Name at least two.")
    return Turns(Race(names, baseline, options.require, options.precision, options.overall), options, display, stored)


def _load_and_ask(evaluator: RoundsEvaluator) -> None:
    """Run lm-eval's own command with the model's settings, and with our rounds in place of its `evaluate`."""
    settings = evaluator.lineup.models[evaluator.name]
    if evaluator.name != LONE_MODEL:
        evaluator.display.say(f"Loading {evaluator.name}.")
    with (
        contextlib.suppress(NothingToSave),
        busy_with(evaluator.activity),
        replacing(lm_eval.evaluator, evaluate=evaluator.evaluate, get_git_commit_hash=_git_commit),
        _given_settings(settings),
        _without_advice_on_sampling(),
        _without_lm_evals_table(is_wanted=bool(settings.get("show_config"))),
    ):
        lm_eval_run.Run._execute(argparse.Namespace())


def _git_commit() -> str | None:
    """Name the current folder's commit as lm-eval does, but without git's complaint outside a repository."""
    try:
        return subprocess.check_output(["git", "describe", "--always"], stderr=subprocess.DEVNULL, text=True).strip()
    except (subprocess.CalledProcessError, FileNotFoundError):
        return get_commit_from_path(Path.cwd())


@contextlib.contextmanager
def _given_settings(settings: dict[str, Any]) -> Iterator[None]:
    """Hand lm-eval its settings whole. It changes the maps among them, so it gets copies."""
    copies = {name: dict(value) if isinstance(value, dict) else value for name, value in settings.items()}
    own = vars(EvaluatorConfig)["from_cli"]
    EvaluatorConfig.from_cli = lambda _: EvaluatorConfig(**copies)._configure()
    try:
        yield
    finally:
        EvaluatorConfig.from_cli = own


@contextlib.contextmanager
def _without_advice_on_sampling() -> Iterator[None]:
    """Drop lm-eval's warning, on any `--gen_kwargs`, to set `do_sample`. Here a temperature turns sampling on."""

    def is_of_use(record: logging.LogRecord) -> bool:
        return "Ensure 'do_sample=True'" not in str(record.msg)

    with replacing(lm_eval.evaluator.eval_logger, filters=[*lm_eval.evaluator.eval_logger.filters, is_of_use]):
        yield


@contextlib.contextmanager
def _without_lm_evals_table(is_wanted: bool) -> Iterator[None]:
    """Silence lm-eval's own printing, whose table would set scores side by side that are on different problems.

    Standard output stays as it is, because vLLM logs its errors there.
    """
    with contextlib.ExitStack() as stack:
        if not is_wanted:
            for module in (lm_eval_run, metrics):
                stack.enter_context(replacing(module, print=lambda *_: None))
        yield


def _free_the_model(evaluator: RoundsEvaluator) -> None:
    if vllm.is_vllm(evaluator.lm):
        vllm.shut_down(evaluator.lm)
    evaluator.lm = None
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def _conclude(saved: _Saved, lineup: Lineup, options: Options, display: Display, turns: Turns | None) -> Findings:
    """Judge by this command's results alone. Where it tested one model's prompts, the page covers the whole folder."""
    untested = [Untested(name, "all tasks", f"It failed with {why}") for name, why in saved.failures.items()]
    if turns:
        untested += [Untested("the baseline", task, reason) for task, reason in turns.untested.items()]
    baseline = saved.files.pop(options.baseline, []) if options.baseline else []
    files = [path for own in saved.files.values() for path in own]
    if not files or (options.baseline in lineup.models and not baseline):
        reasons = "".join(f"\n  {one.task} of {one.model}: {one.reason}" for one in untested)
        raise ValueError(f"Nothing could be compared.{reasons}")
    inquiry = Inquiry(files, baseline, margin=options.margin, overall=options.overall)
    if turns and turns.stored:
        tasks = turns.subtasks + saved.whole_tasks
        inquiry = replace(inquiry, baseline=[turns.stored.path], tasks=tasks, metric=lineup.metadata.get("metric"))
    findings = find(inquiry)
    findings.untested += untested
    display.say()
    terminal.show(Report(findings, shows_attention=False))
    folder = lineup.output.parent if lineup.output.suffix == ".json" else lineup.output
    shown = findings if turns or options.overall else find(Inquiry([folder]))
    write_page(Report(shown), folder / "report.html")
    display.say(f"Wrote {folder / 'report.html'}")
    return findings
