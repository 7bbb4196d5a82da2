"""OS images: build a root, and run commands inside it."""
