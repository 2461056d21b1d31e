"""Generates with continuous batching over transformers' own model classes. Start at engine.py."""
