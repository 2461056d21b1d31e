"""Measures what the first layers do with a prompt. It never generates, so it cannot change an answer."""
