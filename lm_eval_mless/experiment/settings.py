"""The task settings in `--metadata`: checked, then expanded to conditions."""

import difflib
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lm_eval_mless.experiment.conditions import DEFAULT_LENGTH, KINDS, POSITIONS, Condition
from lm_eval_mless.experiment.fillers import FILLERS
from lm_eval_mless.experiment.templates import INSTRUCTION, parse_template
from lm_eval_mless.experiment.wordings import MAX_WORDINGS, STYLES
from lm_eval_mless.log import logger

DEFAULT_MARGIN = 2.0
DEFAULTS: dict[str, Any] = {
    "filler": ["mless", "mful", "random"],
    "filler_text": [],
    "filler_length": DEFAULT_LENGTH,
    "filler_position": "between",
    "filler_seed": 0,
    "templates": {},
    "prompt_style": "lines",
    "wordings": 1,
    "repeats": 1,
    "primary": None,
    "margin": DEFAULT_MARGIN,
    "problems": None,
    "columns": {},
    "base_task": None,
    "metric": None,
}
MAX_CONDITIONS = 200
MAX_LENGTH = 4096
MAX_TEXT_CHARACTERS = 200
MAX_REPEATS = 1024
MAX_SEED = 2**32 - 1
MAX_MARGIN = 50

_COLUMN_ROLES = ("problem", "answer", "problem_id", "subject", "level")
_NEEDS_OUR_TASK = {
    "wordings": "it has no instruction of ours to reword",
    "prompt_style": "it has no instruction of ours",
    "repeats": "its own `repeats` and filters decide how responses count",
    "problems": "it loads its own data",
    "columns": "it loads its own data",
}


@dataclass(frozen=True)
class Settings:
    conditions: list[Condition]
    """Distinct, with the baseline first."""
    seed: int
    wordings: int
    repeats: int
    primary: Condition | None
    margin: float
    """In points."""
    problems: Path | None
    columns: dict[str, list[str]]
    base_task: str | None
    metric: str | None


def parse_settings(metadata: Mapping[str, Any], wraps_a_task: bool = False) -> Settings:
    """lm-eval merges the model's arguments into `metadata`, so keys that are far from ours are ignored."""
    for key in metadata:
        _refuse_near_miss(str(key))
    given = DEFAULTS | {key: metadata[key] for key in DEFAULTS if key in metadata}
    seed = _whole_number("filler_seed", given["filler_seed"], 0, MAX_SEED)
    style = _choice("prompt_style", given["prompt_style"], list(STYLES))
    conditions = [*_filler_conditions(given, style, seed), *_template_conditions(given["templates"], style)]
    if len(conditions) > MAX_CONDITIONS:
        raise ValueError(f"{len(conditions)} conditions are over the limit of {MAX_CONDITIONS}. Split the run.")
    if wraps_a_task:
        conditions = _for_another_task(given, conditions)
    elif given["base_task"] or given["metric"]:
        logger.warning("`base_task` and `metric` apply to any_mless alone.")
    problems = _optional_text("problems", given["problems"], "the path of one file")
    return Settings(
        conditions=conditions,
        seed=seed,
        wordings=_whole_number("wordings", given["wordings"], 1, MAX_WORDINGS),
        repeats=_whole_number("repeats", given["repeats"], 1, MAX_REPEATS),
        primary=_primary(given["primary"], conditions),
        margin=checked_margin(given["margin"]),
        problems=Path(problems).expanduser() if problems else None,
        columns=_columns(given["columns"]),
        base_task=_optional_text("base_task", given["base_task"], "the name of one task or group"),
        metric=_optional_text("metric", given["metric"], "the name of one metric"),
    )


def checked_margin(value: Any) -> float:
    if type(value) not in (int, float) or not 0.01 <= value <= MAX_MARGIN:
        raise ValueError(f"`margin` is in points, from 0.01 to {MAX_MARGIN}, not {value!r}.")
    return float(value)


def _filler_conditions(given: Mapping[str, Any], style: str, seed: int) -> list[Condition]:
    fillers = [(_choice("filler", kind, ("none", *FILLERS)), "") for kind in _listed(given["filler"])]
    fillers += [("text", _unit(text)) for text in _listed(given["filler_text"])]
    lengths = [_whole_number("filler_length", n, 0, MAX_LENGTH) for n in _listed(given["filler_length"])]
    positions = [_choice("filler_position", at, POSITIONS) for at in _listed(given["filler_position"])]
    if not lengths or not positions:
        raise ValueError('`filler_length` and `filler_position` need a value; "filler": [] runs no filler.')

    conditions = {Condition(style=style): None}
    for (kind, text), length, position in itertools.product(fillers, lengths, positions):
        conditions[Condition.of(kind, length, position, seed, style, text)] = None
        if len(conditions) > MAX_CONDITIONS:
            raise ValueError(
                f"{len(fillers)} fillers x {len(lengths)} lengths x {len(positions)} positions is over the "
                f"limit of {MAX_CONDITIONS} conditions. Split the sweep; the report joins the runs."
            )
    if style == "paper" and ("newline", "") in fillers:
        logger.warning('Prompt style "paper" has no separators, so its `newline` control is the baseline.')
    return list(conditions)


def _template_conditions(templates: Any, style: str) -> list[Condition]:
    if not isinstance(templates, Mapping) or not all(isinstance(text, str) for text in templates.values()):
        raise ValueError('`templates` must give each name its text, as in {"twice": "{problem}\\n{problem}"}.')
    for name, text in templates.items():
        if not re.fullmatch(r"[A-Za-z][\w-]{0,39}", name, re.ASCII) or name.rstrip("0123456789") in KINDS:
            raise ValueError(f"A template's name is up to 40 letters, digits, _ and -, and no filler's; not {name!r}.")
        try:
            parse_template(text)
        except ValueError as error:
            raise ValueError(f"The template `{name}` {error}.") from None
    return [Condition("template", style=style, text=text, template_name=name) for name, text in templates.items()]


def _for_another_task(given: Mapping[str, Any], conditions: list[Condition]) -> list[Condition]:
    if not given["base_task"]:
        raise ValueError("""any_mless needs a task to run: --metadata '{"base_task": "arc_easy"}'.""")
    for key, reason in _NEEDS_OUR_TASK.items():
        if given[key] != DEFAULTS[key]:
            raise ValueError(f"`{key}` has no meaning for {given['base_task']}: {reason}.")
    for condition in conditions:
        if condition.template_name and INSTRUCTION in parse_template(condition.text):
            raise ValueError(
                f"The template `{condition.template_name}` has {INSTRUCTION}, but {given['base_task']} has no "
                "instruction of ours. There, {problem} is the task's whole question."
            )
    # With no instruction to stand before, `start` is the same place as `between`.
    return [c for c in conditions if c.position != "start" or replace(c, position="between") not in conditions]


def _primary(name: Any, conditions: list[Condition]) -> Condition | None:
    if name is None:
        return None
    for condition in conditions:
        if isinstance(name, str) and condition.is_called(name):
            return condition
    names = ", ".join(condition.template_name or condition.name for condition in conditions[1:])
    raise ValueError(f"`primary` must name one condition of this run, not {name!r}. It has: {names}.")


def _columns(columns: Any) -> dict[str, list[str]]:
    if not isinstance(columns, Mapping):
        raise ValueError(f'`columns` must be as in {{"problem": "prompt", "answer": "gold"}}, not {columns!r}.')
    chosen = {"problem_id" if role == "id" else role: _listed(names) for role, names in columns.items()}
    for role, names in chosen.items():
        _choice("columns", role, _COLUMN_ROLES)
        if not all(isinstance(name, str) for name in names) or not names or (len(names) > 1 and role != "problem"):
            raise ValueError(f"In `columns`, `{role}` must name a column; only `problem` can join several.")
    return chosen


def _optional_text(key: str, value: Any, meaning: str) -> str | None:
    if value is not None and not (value and isinstance(value, str | os.PathLike)):
        raise ValueError(f"`{key}` must be {meaning}, not {value!r}.")
    return None if value is None else str(value)


def _refuse_near_miss(key: str) -> None:
    if key in DEFAULTS:
        return
    spelling = key.strip().lower()
    meant = difflib.get_close_matches(spelling, DEFAULTS, n=1, cutoff=0.8)
    if spelling.removesuffix("s") in ("length", "position", "style"):
        meant = [name for name in DEFAULTS if name.endswith(spelling.removesuffix("s"))]
    if meant or spelling.startswith(("filler", "problem", "wording")):
        hint = f" Did you mean `{meant[0]}`?" if meant else ""
        raise ValueError(f"Unknown task setting `{key}`.{hint} The settings are: {', '.join(DEFAULTS)}.")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _choice(key: str, value: Any, choices: Sequence[str]) -> str:
    if value not in choices:
        raise ValueError(f"`{key}` cannot be {value!r}. The choices are: {', '.join(choices)}.")
    return value


def _whole_number(key: str, value: Any, lowest: int, highest: int) -> int:
    if type(value) is not int or not lowest <= value <= highest:
        raise ValueError(f"`{key}` must be a whole number from {lowest} to {highest}, not {value!r}.")
    return value


def _unit(text: Any) -> str:
    if not isinstance(text, str) or not text.strip() or len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(
            f"`filler_text` must be text of 1 to {MAX_TEXT_CHARACTERS} characters that is not all white "
            f"space, or a list of such texts, not {text!r}."
        )
    return text
