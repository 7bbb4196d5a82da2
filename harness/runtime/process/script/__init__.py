"""Runs a user's unmodified training script as a cell."""
