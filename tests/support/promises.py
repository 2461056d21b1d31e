"""Compares what a release gave with what is given today."""

import pytest


def assert_includes(now, then, place="", tolerance=1e-9):
    """Fields may be added; none may go or change."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_includes(now[key], value, f"{place}.{key}", tolerance)
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for number, pair in enumerate(zip(now, then, strict=True)):
            assert_includes(*pair, f"{place}[{number}]", tolerance)
    else:
        assert now == pytest.approx(then, abs=tolerance), place
