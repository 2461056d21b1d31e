"""Everything that touches lm-eval, apart from the `hf-mless` model itself."""
