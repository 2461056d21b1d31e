from types import SimpleNamespace

from lm_eval_mless.harness.adapter import generation
from lm_eval_mless.model.decoding.sequence import Sequence


def test_the_time_left_is_told_once_an_answer_has_ended(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(generation, "time", clock)
    shown = generation.Progress([Sequence([1], 5000) for _ in range(4)], reused=2)
    clock.monotonic = lambda: 60
    shown.count_tokens(600)
    assert str(shown.activity) == "Generating: 2/6 answers, 10 tokens/s"
    shown.count_answer()
    clock.monotonic = lambda: 300
    shown.count_tokens(2400)
    assert str(shown.activity) == "Generating: 3/6 answers, 10 tokens/s, 15:00 left"
