"""What the tests share: tiny models, planted results, and a way to run real lm-eval."""
