"""Marks that say where a test runs."""

import shutil
import sys

import pytest

needs_kernels = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="the kernels need GCC")


def slow_except(cases, *quick):
    """Return the cases for `parametrize`, all marked as slow but those named, which stay in `make test`."""
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]
