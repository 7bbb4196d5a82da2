"""The view of a Paddle model."""
