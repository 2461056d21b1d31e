"""Where an experiment's problems come from, and how its replies are scored: our own sets, or any lm-eval task."""
