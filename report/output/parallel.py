"""Spreads work over a few cores. Workers are forked, so they share what is loaded and only results are pickled."""

import contextlib
import gc
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, TypeVar

MOST_WORKERS = 4

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_worker_jobs: list[Callable[[], Any]] = []


def forked_map(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """In order. Outside Linux, where forking is unsafe or missing, this process does the work."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    workers = min(cores, len(items), MOST_WORKERS)
    jobs = [partial(function, item) for item in items]
    with _old_objects_set_aside():
        if workers < 2:
            return [job() for job in jobs]
        with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _worker_jobs.extend, (jobs,)) as pool:
            return list(pool.map(_run, range(len(jobs))))


def _run(number: int) -> Any:
    return _worker_jobs[number]()


@contextlib.contextmanager
def _old_objects_set_aside() -> Iterator[None]:
    """The garbage collector would walk them again and again, and in a worker that copies their pages."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
