"""Changes to a model while it runs. protocol.py says what one is, and registry.py lists them."""
