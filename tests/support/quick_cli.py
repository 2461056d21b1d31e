"""Runs `lm_eval`, or `mless-run` if that is the first argument.

It leaves out the index of lm-eval's own tasks and the `pip list`, which take most of a tiny run.
"""

import functools
import sys

import torch.utils.collect_env
from lm_eval.__main__ import cli_evaluate
from lm_eval.tasks import TaskManager

from lm_eval_mless.run.cli import main as mless_run

if __name__ == "__main__":
    torch.utils.collect_env.get_pretty_env_info = str
    TaskManager.__init__ = functools.partialmethod(TaskManager.__init__, include_defaults=False)
    sys.exit(mless_run(sys.argv[2:]) if sys.argv[1] == "mless-run" else cli_evaluate())
