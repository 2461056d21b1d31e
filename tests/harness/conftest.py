import pytest

from lm_eval_mless.digest import seed_from
from support.running import evaluate
from support.scripted import Scripted


@pytest.fixture
def run_any(other_tasks):
    """Runs any_mless on one of the small tasks, by default with two slashes and a scripted model."""

    def run(base, settings=None, model=None, task="any_mless", **options):
        settings = {"base_task": base, "filler": "mless", "filler_length": 2} | (settings or {})
        model = model or Scripted(
            lambda _, request: "#### " + ["0", "1", "10", "100", "1000"][seed_from(request.args[0]) % 5]
        )
        return evaluate(
            model, task=task, settings=settings, include_path=other_tasks, **{"limit": None, "tokens": None} | options
        )

    return run
