"""Runs an experiment inside lm-eval. docs/architecture.md follows a problem through these files."""
