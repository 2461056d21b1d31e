"""What differs between models, tokenizers and devices."""
