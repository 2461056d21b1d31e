"""Changes a model while it runs. protocol.py says what an intervention is, and registry.py lists them."""
