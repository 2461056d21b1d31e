"""Spreads work over a few cores. Workers are forked, so they share what is loaded and only results are pickled."""

import contextlib
import gc
import io
import multiprocessing
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import TypeVar

MOST_WORKERS = 4

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_worker_jobs: list[Callable[[], bytes]] = []


def forked_map(
    function: Callable[[_Item], _Result], items: Sequence[_Item], shared: Iterable[object] = ()
) -> list[_Result]:
    """In order. A result that refers to one of `shared` comes back with that very object, not a copy.

    Outside Linux, where forking is unsafe or missing, this process does the work.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    workers = min(cores, len(items), MOST_WORKERS)
    with _old_objects_set_aside():
        if workers < 2:
            return [function(item) for item in items]
        by_address = {id(thing): thing for thing in shared}  # A fork keeps every address.
        jobs = [partial(_pickled_result, function, item, by_address) for item in items]
        with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _worker_jobs.extend, (jobs,)) as pool:
            return [_Unpickler(result, by_address).load() for result in pool.map(_run, range(len(jobs)))]


def _run(number: int) -> bytes:
    return _worker_jobs[number]()


def _pickled_result(function: Callable[[_Item], object], item: _Item, shared: dict[int, object]) -> bytes:
    class Pickler(pickle.Pickler):
        def persistent_id(self, thing: object) -> int | None:
            return id(thing) if id(thing) in shared else None

    Pickler(buffer := io.BytesIO()).dump(function(item))
    return buffer.getvalue()


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, shared: dict[int, object]) -> None:
        super().__init__(io.BytesIO(content))
        self.shared = shared

    def persistent_load(self, address: int) -> object:
        return self.shared[address]


@contextlib.contextmanager
def _old_objects_set_aside() -> Iterator[None]:
    """The garbage collector would walk them again and again, and in a worker that copies their pages."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
