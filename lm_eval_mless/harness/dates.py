"""Keeps a chat template that inserts the date from changing an experiment's prompts overnight."""

import contextlib
import datetime
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lm_eval.api.model import LM

from lm_eval_mless.common.files import write_whole
from lm_eval_mless.common.log import logger
from lm_eval_mless.harness.patches import replacing

_DATE_FILE = "template-date.txt"
_ASKS_THE_TIME = re.compile(r"""strftime_now\(\s*(?P<quote>['"])(?P<format>.*?)(?P=quote)\s*\)""")
"""As in `strftime_now('%d %b %Y')`."""


def asks_the_date(model: LM) -> bool:
    template = getattr(getattr(model, "tokenizer", None), "chat_template", None)
    return "strftime_now" in f"{template} {getattr(model, 'hf_chat_template', '')}"


def with_the_first_date(render: Callable[..., Any], model: LM, root: Path | None) -> Callable[..., Any]:
    """Wrap a model's `apply_chat_template`, so that its template is told the time of the first run in `root`."""
    if not asks_the_date(model):
        return render
    first, tokenizer = _time_of_the_first_run(root), model.tokenizer

    def render_dated(*args: Any, **options: Any) -> Any:
        apply = tokenizer.apply_chat_template

        def apply_dated(*given: Any, chat_template: str | None = None, **own: Any) -> Any:
            template = tokenizer.get_chat_template(chat_template, own.get("tools"))
            dated = _ASKS_THE_TIME.sub(
                lambda call: json.dumps(first.strftime(call["format"]), ensure_ascii=False), template
            )
            return apply(*given, chat_template=dated, **own)

        with replacing(tokenizer, apply_chat_template=apply_dated):
            return render(*args, **options)

    return render_dated


def _time_of_the_first_run(root: Path | None) -> datetime.datetime:
    now = datetime.datetime.now()
    if root is None:
        return now
    path = root / _DATE_FILE
    with contextlib.suppress(OSError, ValueError):
        first = datetime.datetime.fromisoformat(path.read_text("ascii").strip())
        logger.info(f"The chat template is told that it is {first:%Y-%m-%d}, as {path} says.")
        return first
    write_whole(path, now.isoformat().encode())
    return now
