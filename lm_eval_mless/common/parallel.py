"""Spreads work over a few cores. Workers are forked, so they share what is loaded and only results are pickled."""

import gc
import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, TypeVar

MOST_WORKERS = 4

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_worker_jobs: list[Callable[[], Any]] = []


def forked_map(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Apply `function` to each item in parallel, and return the results in the items' order.

    Outside Linux, where forking is unsafe or missing, this process does the work.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    workers = min(cores, len(items), MOST_WORKERS)
    if workers < 2:
        return [function(item) for item in items]
    jobs: list[Callable[[], Any]] = [partial(function, item) for item in items]
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (jobs,)) as pool:
        return list(pool.map(_run, range(len(jobs))))


def _start_worker(jobs: list[Callable[[], Any]]) -> None:
    gc.freeze()  # The garbage collector would walk all that was loaded, and so copy its pages.
    _worker_jobs.extend(jobs)


def _run(number: int) -> Any:
    return _worker_jobs[number]()
