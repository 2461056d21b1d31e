"""What an experiment asks: its problems, conditions and prompts. Nothing here imports torch or lm-eval."""
