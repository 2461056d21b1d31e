"""The Activation Redistribution Module: the paper's replacement for filler."""
