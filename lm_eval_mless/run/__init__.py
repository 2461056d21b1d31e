"""`mless-run`: asks in rounds, and stops each comparison as soon as it is settled. Begin with command.py."""

import sys
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    """`lm_eval_mless.run` names both this package, which `accelerate launch -m` starts, and command.py's `run`."""

    def __call__(self, **flags: Any) -> Any:
        from lm_eval_mless.run.command import run

        return run(**flags)


sys.modules[__name__].__class__ = _CallablePackage
