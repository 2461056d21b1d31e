"""What a study asks: problems, conditions and prompts. No torch and no lm-eval."""
