"""A run without a progress bar says what it is busy with, and a run with one leaves the bar alone."""

import re
import time

import pytest

from lm_eval_mless.common import activity
from lm_eval_mless.common.activity import Activity, busy_with, signs_of_life


@pytest.fixture(autouse=True)
def quick_lines(monkeypatch):
    monkeypatch.setattr(activity, "_SECONDS_BEFORE_THE_FIRST_LINE", 0.01)
    monkeypatch.setattr(activity, "_SECONDS_BETWEEN_LINES", 0.01)


def wait_for(text, capsys):
    written, deadline = "", time.monotonic() + 30
    while text not in written and time.monotonic() < deadline:
        time.sleep(0.01)
        written += capsys.readouterr().err
    return written


def test_lines_follow_the_innermost_activity_while_the_work_says_nothing(capsys):
    with signs_of_life(), busy_with(Activity("Loading")):
        with busy_with(Activity("Asking", 1200, "requests")) as asking:
            asking.advance(3)
            asking.explain("5 tokens/s")
            assert re.search(r"^\[00:\d\d] Asking: 3/1,200 requests, 5 tokens/s$", wait_for("/s", capsys), re.M)
        assert "] Loading\n" in wait_for("Loading", capsys)


def test_no_line_breaks_a_bar(capsys):
    with busy_with(Activity("Asking", 4, "requests"), draws_bar=True) as asking, signs_of_life():
        asking.advance(4)
        time.sleep(0.1)
    written = capsys.readouterr().err
    assert "| 4/4 requests [" in written and "] Asking" not in written


def test_only_the_first_process_writes_lines(capsys, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    with signs_of_life(), busy_with(Activity("Loading")):
        time.sleep(0.1)
    assert capsys.readouterr().err == ""
