"""Holds the two caches of keys and values: rows.py for a CPU or MPS, and paged.py for CUDA."""
