"""transformers, and its Trainer."""
