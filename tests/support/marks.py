"""Keeps a few representative cases of a parametrized test in `make test`."""

import pytest


def slow_except(cases, *quick):
    """Return the cases for `parametrize`, all marked as slow but those named."""
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]
