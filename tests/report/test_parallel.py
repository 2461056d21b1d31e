import os

from lm_eval_mless.report.analysis.parallel import forked_map


def test_shared_objects_come_back_as_themselves(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    shared, other = [[1], [2], [3]], [4]
    results = forked_map(lambda item: (item, other, item[0] ** 2), shared, shared)
    assert results == [([1], [4], 1), ([2], [4], 4), ([3], [4], 9)]
    assert [id(result[0]) for result in results] == list(map(id, shared))
