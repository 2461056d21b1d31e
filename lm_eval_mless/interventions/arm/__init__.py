"""Implements the Activation Redistribution Module (ARM), the paper's replacement for filler."""
