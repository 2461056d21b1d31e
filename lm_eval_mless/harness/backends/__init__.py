"""Asks any lm-eval backend so that no answer is lost, and none is mistaken for another model's or for a wrong one."""
