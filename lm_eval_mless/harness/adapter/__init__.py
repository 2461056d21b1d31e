"""The `hf-mless` model, which adds recording, fast decoding and interventions to lm-eval's `hf`. Start at model.py."""
