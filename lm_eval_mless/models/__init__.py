"""Hides what differs between models, tokenizers and devices."""
