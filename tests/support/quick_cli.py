"""lm-eval's command line, without the index of its own tasks and the `pip list` that take most of a tiny run."""

import functools

import torch.utils.collect_env
from lm_eval.__main__ import cli_evaluate
from lm_eval.tasks import TaskManager

if __name__ == "__main__":
    torch.utils.collect_env.get_pretty_env_info = str
    TaskManager.__init__ = functools.partialmethod(TaskManager.__init__, include_defaults=False)
    cli_evaluate()
