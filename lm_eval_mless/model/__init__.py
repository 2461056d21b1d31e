"""All that works on a model's tensors: decoding, recording attention and interventions. It knows no lm-eval."""
