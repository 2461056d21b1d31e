"""Tests and intervals. They take arrays and return numbers, so `mless-run` and the report can share them."""
