"""The worker's side of torch and transformers."""
