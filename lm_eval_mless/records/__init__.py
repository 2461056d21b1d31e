"""The files between evaluation and report: lm-eval's results and samples, and our record. No torch."""
