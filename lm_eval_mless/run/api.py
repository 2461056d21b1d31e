"""`run`, which does from Python what `mless-run` does from the command line."""

import os
from dataclasses import fields
from typing import Any

from lm_eval_mless.common.activity import signs_of_life
from lm_eval_mless.report.api import Found
from lm_eval_mless.report.report import Report
from lm_eval_mless.run.command import carry_out
from lm_eval_mless.run.options import Options


def run(**flags: Any) -> Found | None:
    """Ask until the question is settled, and return what `compare` would. A dry run returns None.

    The arguments are the flags of `mless-run`, lm-eval's included, as in `run(model="hf", tasks=["gsm8k"],
    model_args="pretrained=org/new", baseline="old/")`. A ValueError says what is wrong with them.
    """
    given = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in flags.items()}
    ours = {field.name: given.pop(field.name) for field in fields(Options) if field.name in given}
    with signs_of_life():
        findings = carry_out(given, Options(**ours))
    return findings and Found(Report(findings))
