"""Keeps a chat template that inserts the date from changing an experiment's prompts overnight."""

import contextlib
import datetime
import json
import re
from pathlib import Path

from lm_eval_mless.common.files import write_whole
from lm_eval_mless.common.log import logger

_DATE_FILE = "template-date.txt"
# strftime_now('%d %b %Y')
_ASKS_THE_TIME = re.compile(r"""strftime_now\(\s*(?P<quote>['"])(?P<format>.*?)(?P=quote)\s*\)""")


def template_date(root: Path | None) -> datetime.datetime:
    """Return the time of the folder's first run, so that a chat template gives later runs the same prompts."""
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


def with_fixed_date(template: str, date: datetime.datetime) -> str:
    """Replace each of the template's calls for the time with the text that it would give at `date`."""
    return _ASKS_THE_TIME.sub(lambda call: json.dumps(date.strftime(call["format"]), ensure_ascii=False), template)
