import functools
import gc
import json
import logging
import os
from pathlib import Path

import hypothesis
import pytest

# Tiny models gain nothing from threads, and the test processes already fill the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
if not Path("/dev/nvidiactl").exists():
    os.environ.setdefault("TRITON_INTERPRET", "1")

# torch and transformers bring a million objects, which each full collection would walk.
gc.set_threshold(100_000)

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # Or Triton reports its frozen objects as leaks.


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Freezes what earlier modules have imported or cached, since each load of a model collects garbage."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def forks_only_in_slow_tests(request, monkeypatch):
    """To fork a process that holds torch takes longer than most quick tests."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("lm_eval_mless.common.parallel.MOST_WORKERS", 1)


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """A function from a family's name to the folder of its tiny checkpoint."""
    from support import tiny

    return functools.cache(lambda family: tiny.save(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def llama(checkpoints):
    return checkpoints("llama")


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("MLESS_TEST_DATA"):
        pytest.skip("MLESS_TEST_DATA does not name a folder with math500.jsonl and qwen_responses.jsonl")
    return Path(os.environ["MLESS_TEST_DATA"])


@pytest.fixture(scope="session")
def math500(public_data):
    return [json.loads(line) for line in (public_data / "math500.jsonl").read_text("utf-8").splitlines()]


@pytest.fixture
def log(caplog):
    """The plugin's log. lm-eval stops its loggers from reaching the root, where caplog listens."""
    logger = logging.getLogger("lm_eval.mless")
    caplog.set_level(logging.INFO, logger.name)
    logger.addHandler(caplog.handler)
    logger.propagate = False
    yield caplog
    logger.propagate = True
    logger.removeHandler(caplog.handler)


@pytest.fixture(autouse=True)
def no_environment_report(monkeypatch):
    """lm-eval spends seconds of every run on `pip list` and the like, for a field that nothing here reads."""
    monkeypatch.setattr("torch.utils.collect_env.get_pretty_env_info", lambda: "")


@pytest.fixture
def server():
    from support.scripted import serving

    with serving() as running:
        yield running


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    from support.sent import plant_sent_folder

    return plant_sent_folder(tmp_path_factory.mktemp("results"))


@pytest.fixture(scope="session")
def other_tasks(tmp_path_factory):
    from support.other_tasks import write_tasks

    return write_tasks(tmp_path_factory.mktemp("tasks"))


@pytest.fixture(autouse=True)
def no_waiting_between_retries(monkeypatch):
    monkeypatch.setattr("lm_eval_mless.harness.backends.server.growing_waits.max", 0)


@pytest.fixture
def quick_commands(monkeypatch):
    """Spares a command the index of lm-eval's own tasks and the drawing of charts, which take most of a tiny run."""
    from lm_eval.tasks import TaskManager

    monkeypatch.setattr(TaskManager, "__init__", functools.partialmethod(TaskManager.__init__, include_defaults=False))
    monkeypatch.setattr("lm_eval_mless.report.output.gallery.draw", lambda groups, _: [[] for _ in groups])


@pytest.fixture
def run_any(other_tasks):
    """Runs any_mless on one of the small tasks, by default with two slashes and a scripted model."""
    from lm_eval_mless.common.digest import seed_from
    from support.running import evaluate
    from support.scripted import Scripted

    def run(base, settings=None, model=None, task="any_mless", **options):
        settings = {"base_task": base, "filler": "mless", "filler_length": 2} | (settings or {})
        model = model or Scripted(
            lambda _, request: "#### " + ["0", "1", "10", "100", "1000"][seed_from(request.args[0]) % 5]
        )
        return evaluate(
            model, task=task, settings=settings, include_path=other_tasks, **{"limit": None, "tokens": None} | options
        )

    return run
