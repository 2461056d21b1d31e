"""The task settings in `--metadata`: checked, then expanded to conditions."""

import difflib
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lm_eval_mless.log import logger
from lm_eval_mless.study.conditions import DEFAULT_LENGTH, FILLERS, POSITIONS, STYLES, Condition

DEFAULTS: dict[str, Any] = {
    "filler": ["mless", "mful", "random"],
    "filler_text": [],
    "filler_length": DEFAULT_LENGTH,
    "filler_position": "between",
    "filler_seed": 0,
    "prompt_style": "lines",
    "problems": None,
    "repeats": 1,
}
MAX_CONDITIONS = 200
MAX_LENGTH = 4096
MAX_TEXT_CHARACTERS = 200
MAX_REPEATS = 1024
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class Settings:
    conditions: list[Condition]
    """Distinct, with the baseline first."""
    problems: Path | None
    repeats: int


def parse_settings(metadata: Mapping[str, Any]) -> Settings:
    """lm-eval merges the model's arguments into `metadata`, so keys that are far from ours are ignored."""
    for key in metadata:
        _refuse_near_miss(str(key))
    given = DEFAULTS | {key: metadata[key] for key in DEFAULTS if key in metadata}
    problems = given["problems"]
    if problems is not None and not (problems and isinstance(problems, str | os.PathLike)):
        raise ValueError(f"`problems` must be the path of one file, not {problems!r}.")
    return Settings(
        conditions=_expand(given),
        problems=Path(problems).expanduser() if problems else None,
        repeats=_whole_number("repeats", given["repeats"], 1, MAX_REPEATS),
    )


def _expand(given: Mapping[str, Any]) -> list[Condition]:
    style = _choice("prompt_style", given["prompt_style"], STYLES)
    seed = _whole_number("filler_seed", given["filler_seed"], 0, MAX_SEED)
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


def _refuse_near_miss(key: str) -> None:
    if key in DEFAULTS:
        return
    spelling = key.strip().lower()
    meant = difflib.get_close_matches(spelling, DEFAULTS, n=1, cutoff=0.8)
    if spelling.removesuffix("s") in ("length", "position", "style"):
        meant = [name for name in DEFAULTS if name.endswith(spelling.removesuffix("s"))]
    if meant or spelling.startswith(("filler", "problem")):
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
