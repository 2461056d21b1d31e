import os

from lm_eval_mless.common.parallel import forked_map


def test_results_come_from_other_processes_in_the_items_order(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr("lm_eval_mless.common.parallel.MOST_WORKERS", 2)
    squares, processes = zip(*forked_map(lambda item: (item**2, os.getpid()), [1, 2, 3]), strict=True)
    assert squares == (1, 4, 9)
    assert os.getpid() not in processes
