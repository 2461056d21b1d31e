"""The two caches of keys and values: rows.py for a CPU or MPS, paged.py for CUDA."""
