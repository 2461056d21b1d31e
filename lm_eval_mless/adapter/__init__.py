"""The `hf-mless` model: wires the probe, decoding and ARM into lm-eval's `hf`."""
